//! Hostile labels, and programs that are long, deep or wide.

use anyhow::Result;
use graphloop::internal::with_location;
use graphloop::{Buffer, Diagram, Grid, Loop, Source, Stream};

use crate::{after_launch, content, native, read, rig};

crate::tests! { TESTS:
    labels_stay_plain_text_in_text_and_svg
    long_label_is_whole_in_text_and_cut_in_pictures
    long_segment_is_whole_in_text_and_abridged_in_pictures
    deepest_program_fits_its_picture
    thousands_of_constructs_end_the_picture_with_their_count
    wide_switch_shows_its_empty_cases_as_one
}

crate::tests! { WITH_GRAPHVIZ:
    labels_stay_plain_text_in_graphviz
    graphviz_draws_every_kind_of_construct
    graphviz_draws_long_deep_and_large_programs
}

/// Each label, and how it must look.
const HOSTILE: &[(&str, &str)] = &[
    (r#"a "b" 'c'"#, r#"a "b" 'c'"#),
    (r#""]; evil [label="x"#, r#""]; evil [label="x"#),
    (r"\N \G \l \n \\ end\", r"\N \G \l \n \\ end\"),
    ("</text><script>alert(1)</script>", "</text><script>alert(1)</script>"),
    ("&amp; &#65; & ]]> <!-- {a|b}", "&amp; &#65; & ]]> <!-- {a|b}"),
    ("two\nlines\r\tand  spaces", r"two\nlines\r\tand  spaces"),
    ("\0\x1b[31m\x7f\u{85}", r"\u{0}\u{1b}[31m\u{7f}\u{85}"),
    ("\u{202e}\u{2028}\u{ffff}", r"\u{202e}\u{2028}\u{ffff}"),
    ("ω é 収束 हिन्दी 🚀", "ω é 収束 हिन्दी 🚀"),
];

/// Checks a label as that of a construct, and as the name of a source file and of a kernel.
fn check_labels(lines_of: impl Fn(&Diagram) -> Result<Vec<String>>) -> Result<()> {
    let (stream, flag) = rig()?;
    for (label, shown) in HOSTILE {
        let kernel = stream.device().load(&Source::new().host(label, |_| Ok(())))?.kernel(label)?;
        // SAFETY: the kernel takes nothing and does nothing.
        let body = |s: &Stream| unsafe { s.launch(&kernel, Grid::new(1, 1), &[]) };
        let record = |s: &Stream| with_location(label, 7, || s.if_then(label, &flag, body));
        let lines = lines_of(&stream.capture_with(&native(), record)?.diagram())?;
        for line in
            [format!("if \"{shown}\""), format!("source: {shown}:7"), format!("kernel {shown}")]
        {
            assert!(lines.contains(&line), "{line} is not in {lines:#?}");
        }
    }
    Ok(())
}

fn labels_stay_plain_text_in_text_and_svg() -> Result<()> {
    check_labels(|diagram| {
        Ok(diagram.text().lines().map(|line| line.trim_start_matches([' ', '|']).into()).collect())
    })?;
    check_labels(|diagram| read::size(&diagram.svg()).and_then(|_| read::lines(&diagram.svg())))
}

fn labels_stay_plain_text_in_graphviz() -> Result<()> {
    check_labels(|diagram| read::drawn(&diagram.dot()))
}

fn labelled(label: &str) -> Result<Diagram> {
    let (stream, flag) = rig()?;
    Ok(stream.capture(|s| s.if_then(label, &flag, |s| s.fill(&flag, 0)))?.diagram())
}

fn long_label_is_whole_in_text_and_cut_in_pictures() -> Result<()> {
    for piece in ["x", "word ", "収", "\u{301}", "&"] {
        let label = piece.repeat(100_000);
        let diagram = labelled(&label)?;
        assert!(diagram.text().contains(&label));
        let (width, height) = read::size(&diagram.svg())?;
        assert!(width < 700.0 && height < 400.0, "{width} by {height}");
        for picture in [diagram.svg(), diagram.dot()] {
            assert!(picture.contains('…') && picture.len() < 5000, "{picture}");
        }
    }
    Ok(())
}

fn long_segment_is_whole_in_text_and_abridged_in_pictures() -> Result<()> {
    let (stream, flag) = rig()?;
    let other = stream.zeros(1)?;
    let pair = |s: &Stream| s.fill(&flag, 1).and_then(|()| s.copy(&other, &flag));
    let diagram = stream.capture(|s| (0..500).try_for_each(|_| pair(s)))?.diagram();
    assert_eq!(diagram.text().lines().count(), 1001);
    let lines = read::lines(&diagram.svg())?;
    assert_eq!((lines.len(), &*lines[0]), (13, "segment of 1000 nodes"));
    assert_eq!(lines[10..], ["… 989 more lines", "a fill", "a copy"]);
    assert!(diagram.dot().contains("… 989 more lines"));
    Ok(())
}

fn deepest() -> Result<Diagram> {
    fn nest(s: &Stream, flag: &Buffer<u32>, depth: usize) -> graphloop::Result<()> {
        let (label, body) = (format!("level {depth}"), |s: &Stream| nest(s, flag, depth + 1));
        match depth {
            65 => s.fill(flag, 0),
            _ if depth.is_multiple_of(2) => s.if_then(&label, flag, body),
            _ => s.do_while(&label, flag, Loop::capped(2), body).map(drop),
        }
    }
    let (stream, flag) = rig()?;
    Ok(after_launch(&stream.capture_with(&native(), |s| nest(s, &flag, 1))?, &stream)?)
}

fn deepest_program_fits_its_picture() -> Result<()> {
    let svg = deepest()?.svg();
    assert!(read::size(&svg)?.0 < 2200.0);
    assert!(read::lines(&svg)?.contains(&"if \"level 64\"".into()));
    Ok(())
}

fn branches(count: usize) -> Result<Diagram> {
    let (stream, flag) = rig()?;
    let branch = |s: &Stream, n| s.if_then(&format!("b{n}"), &flag, |s| s.fill(&flag, 0));
    Ok(stream.capture_with(&native(), |s| (0..count).try_for_each(|n| branch(s, n)))?.diagram())
}

fn thousands_of_constructs_end_the_picture_with_their_count() -> Result<()> {
    let diagram = branches(3000)?;
    for whole in [diagram.text(), diagram.dot()] {
        assert_eq!(whole.matches("condition: ").count(), 3000);
    }
    assert!(read::size(&diagram.svg())?.1 < 32_767.0);
    let lines = read::lines(&diagram.svg())?;
    let drawn = lines.iter().filter(|line| line.starts_with("if \"b")).count();
    assert!(drawn > 100);
    assert_eq!(lines.last(), Some(&format!("… {} more steps: see the text form", 3000 - drawn)));
    Ok(())
}

fn wide_switch_shows_its_empty_cases_as_one() -> Result<()> {
    let (stream, index) = rig()?;
    let case = |s: &Stream, case| if case == Some(7) { s.fill(&index, 0) } else { Ok(()) };
    let graph = stream.capture_with(&native(), |s| s.switch("", &index, 1000, case))?;
    let text = after_launch(&graph, &stream)?.text();
    let arms: Vec<_> = text.lines().filter(|line| line.contains(", taken")).collect();
    assert_eq!(arms, ["  case 7, taken 0 times", "  any other index, taken 1 time"]);
    Ok(())
}

fn graphviz_draws_every_kind_of_construct() -> Result<()> {
    let (stream, graph) = content::solver(&native())?;
    let diagram = after_launch(&graph, &stream)?;
    let drawn = read::drawn(&diagram.dot())?;
    for line in diagram.text().lines().map(|line| line.trim_start_matches([' ', '|'])) {
        assert!(drawn.iter().any(|drawn| drawn.trim_start() == line), "{line} is not drawn");
    }
    Ok(())
}

fn graphviz_draws_long_deep_and_large_programs() -> Result<()> {
    for (diagram, constructs) in
        [(labelled(&"&\\\"".repeat(50_000))?, 1), (deepest()?, 64), (branches(100)?, 100)]
    {
        let drawn = read::drawn(&diagram.dot())?;
        assert_eq!(drawn.iter().filter(|line| line.starts_with("condition: ")).count(), constructs);
    }
    Ok(())
}
