//! A diagram holds the program, the plan and the last report.

use anyhow::Result;
use graphloop::internal::with_location;
use graphloop::{Graph, Grid, Loop, Options, Source, Stream};

use crate::{after_launch, native, read, rig};

crate::tests! { TESTS:
    formats_match_their_snapshots
    graph_that_never_ran_shows_no_report
    diagram_is_a_snapshot
    profiling_adds_each_constructs_time
    plain_and_empty_programs_are_shown
    fork_is_told_from_a_chain
    reused_graph_has_its_own_counts_in_each_place
    report_of_the_program_before_an_update_is_left_out
}

/// Every kind of construct: a loop of 3 passes around one that is capped, and two branches.
pub fn solver(options: &Options) -> Result<(Stream, Graph)> {
    let (stream, step) = rig()?;
    let source = Source::new().host("relax", |_| Ok(())).host("advance", |launch| {
        let step = &launch.slice::<u32>(0)?[0];
        step.set(step.get() + 1);
        Ok(())
    });
    let module = stream.device().load(&source)?;
    let (residual, saved) = (stream.upload(&[1.0f32])?, stream.zeros(1)?);
    let launch = |s: &Stream, name| {
        // SAFETY: `advance` takes a pointer to one `u32`, and `relax` ignores it.
        unsafe { s.launch(&module.kernel(name)?, Grid::new(1, 1), &[&step]) }
    };
    let pass = |s: &Stream| {
        with_location("src/step.rs", 21, || {
            let relax = |s: &Stream| (0..3).try_for_each(|_| launch(s, "relax"));
            s.do_while("cg", residual.greater(1e-5), Loop::capped(4), relax)
        })?;
        with_location("src/step.rs", 34, || {
            s.if_then("contacts", step.equal(1), |s| s.copy(&saved, &residual))
        })?;
        with_location("src/step.rs", 55, || {
            s.switch("", &step, 4, |s, case| match case {
                Some(2) => launch(s, "relax"),
                _ => Ok(()),
            })
        })?;
        launch(s, "advance")
    };
    let graph = stream.capture_with(options, |s| {
        s.fill(&step, 0)?;
        with_location("src/step.rs", 13, || {
            s.while_loop("newton", step.less(3), Loop::unbounded(), pass).map(drop)
        })
    })?;
    Ok((stream, graph))
}

fn formats_match_their_snapshots() -> Result<()> {
    let (stream, graph) = solver(&native())?;
    let diagram = after_launch(&graph, &stream)?;
    insta::assert_snapshot!("text", diagram.text());
    insta::assert_snapshot!("dot", diagram.dot());
    insta::assert_snapshot!("svg", diagram.svg());
    assert_eq!(diagram.to_string(), diagram.text());
    Ok(())
}

fn graph_that_never_ran_shows_no_report() -> Result<()> {
    let (_, graph) = solver(&Options::new())?;
    let text = graph.diagram().text();
    assert!(!text.contains("last launch") && !text.contains(", taken"), "{text}");
    let plans: Vec<_> = text.lines().filter_map(|line| line.split_once("| plan: ")).collect();
    let entries = graph.explain().entries;
    assert_eq!(plans.len(), 4);
    for ((_, shown), entry) in plans.into_iter().zip(entries) {
        assert_eq!(shown, format!("{} ({})", entry.form(), entry.reason));
    }
    Ok(())
}

fn diagram_is_a_snapshot() -> Result<()> {
    let (stream, graph) = solver(&native())?;
    let before = graph.diagram();
    assert!(after_launch(&graph, &stream)?.text().contains("3 passes"));
    drop((graph, stream));
    assert!(before.text().contains("newton") && !before.text().contains("3 passes"));
    Ok(())
}

fn profiling_adds_each_constructs_time() -> Result<()> {
    let (stream, graph) = solver(&native().profiling(true))?;
    let report = graph.launch(&stream)?.wait()?;
    let loops = report.loops.iter().map(|ran| ran.time);
    let times: Vec<_> = loops.chain(report.branches.iter().map(|ran| ran.time)).flatten().collect();
    let lines = read::lines(&graph.diagram().svg())?;
    let shown: Vec<_> = lines.iter().filter(|line| line.starts_with("last launch")).collect();
    assert_eq!((shown.len(), times.len()), (4, 4));
    for (line, time) in shown.into_iter().zip(times) {
        assert!(line.ends_with(&format!(", {time:.1?}")), "{line} lacks {time:?}");
    }
    Ok(())
}

fn plain_and_empty_programs_are_shown() -> Result<()> {
    let (stream, flag) = rig()?;
    let plain = after_launch(&stream.capture(|s| s.fill(&flag, 1))?, &stream)?;
    assert_eq!(plain.text(), "segment of 1 node\n  a fill");
    let empty = stream.capture(|_| Ok(()))?.diagram();
    assert_eq!(empty.text(), "no work");
    assert_eq!(read::lines(&empty.svg())?, ["no work"]);
    Ok(())
}

fn fork_is_told_from_a_chain() -> Result<()> {
    let (stream, flag) = rig()?;
    let (side, other) = (stream.device().stream()?, stream.zeros::<u32>(1)?);
    let graph = stream.capture(|s| {
        side.wait_for(s)?;
        side.fill(&other, 1)?;
        s.fill(&flag, 1)?;
        s.wait_for(&side)
    })?;
    assert_eq!(graph.diagram().text(), "segment of 2 nodes, some side by side\n  a fill, 2 times");
    Ok(())
}

fn reused_graph_has_its_own_counts_in_each_place() -> Result<()> {
    let (stream, flag) = rig()?;
    let inner = stream.capture(|s| {
        s.while_loop("once", flag.equal(0), Loop::capped(9), |s| s.fill(&flag, 1)).map(drop)
    })?;
    let outer = stream.capture(|s| {
        s.if_else("", &flag, |s| s.insert(&inner), |s| s.insert(&inner))?;
        s.insert(&inner)
    })?;
    let text = after_launch(&outer, &stream)?.text();
    let ran: Vec<_> = text.lines().filter_map(|line| line.split("last launch: ").nth(1)).collect();
    let stopped = ["1 pass, stop: condition", "0 passes, stop: condition"];
    assert_eq!(ran, ["1 entry", "not reached", stopped[0], stopped[1]]);
    Ok(())
}

fn report_of_the_program_before_an_update_is_left_out() -> Result<()> {
    let (stream, flag) = rig()?;
    let graph = stream.capture(|s| s.if_then("old", &flag, |s| s.fill(&flag, 0)))?;
    let run = graph.launch(&stream)?;
    graph.update(&stream, |s| s.switch("new", &flag, 3, |s, _| s.fill(&flag, 0)))?;
    run.wait()?;
    let text = graph.diagram().text();
    assert!(text.starts_with("switch \"new\"") && !text.contains("last launch"), "{text}");
    Ok(())
}
