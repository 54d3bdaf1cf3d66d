//! Rewrites modules with seeded damage.

use std::cell::Cell;

use graphloop_ptx::{Accesses, Options, decode, rewrite};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::common::{EARLY, PLAIN, runner};
use crate::toolkit::ptxas;

const SEEDS: [&str; 2] =
    [include_str!("../fixtures/awkward.ptx"), include_str!("../fixtures/triton_row_sum.ptx")];

const SNIPPETS: &[&str] = &[
    "{",
    "}",
    "{}",
    "(",
    ")",
    "[",
    ";",
    ",",
    ":",
    "\"",
    "/*",
    "*/",
    "//",
    "\n",
    "\r\n",
    " ",
    "\0",
    "é",
    "@",
    "::",
    ".",
    "=",
    "0x",
    ".entry",
    ".func",
    ".nc",
    ".pragma \"nounroll\";",
    "ret;",
    "exit;",
    "{ ret; }",
    "again:",
    "bar.sync 0;",
    "/* } ret; */",
    "// .entry x() {\n",
    ".loc 1 2 3\n",
    ".reg .b32 %word;",
    ".maxnreg 32 ",
    ".entry extra {}",
    "99999999999999999999",
];

#[derive(Clone, Debug)]
enum Edit {
    Insert(Index, &'static str),
    /// Between two words, where more insertions are legal.
    InsertAtSpace(Index, &'static str),
    Remove(Index, usize),
    RemoveLine(Index),
    CopyLine(Index, Index),
    Cut(Index),
}

impl Edit {
    fn apply(&self, text: &[u8]) -> Vec<u8> {
        let splice = |at: usize, removed: usize, new: &[u8]| {
            [&text[..at], new, &text[(at + removed).min(text.len())..]].concat()
        };
        let anywhere = |at: &Index| at.index(text.len() + 1);
        let next = |from: usize, ends: &[u8]| {
            from + text[from..].iter().take_while(|byte| !ends.contains(byte)).count()
        };
        let line = |at: &Index| {
            let start = next(anywhere(at), b"\n");
            start..next((start + 1).min(text.len()), b"\n")
        };
        match self {
            Self::Insert(at, new) => splice(anywhere(at), 0, new.as_bytes()),
            Self::InsertAtSpace(at, new) => splice(next(anywhere(at), b" \n"), 0, new.as_bytes()),
            Self::Remove(at, bytes) => splice(anywhere(at), *bytes, b""),
            Self::RemoveLine(at) => splice(line(at).start, line(at).len(), b""),
            Self::CopyLine(from, to) => splice(line(to).start, 0, &text[line(from)]),
            Self::Cut(at) => text[..anywhere(at)].into(),
        }
    }
}

fn mutants(most_edits: usize) -> impl Strategy<Value = (Vec<u8>, Options)> {
    let at = any::<Index>;
    let edit = prop_oneof![
        2 => (at(), select(SNIPPETS)).prop_map(|(at, new)| Edit::Insert(at, new)),
        4 => (at(), select(SNIPPETS)).prop_map(|(at, new)| Edit::InsertAtSpace(at, new)),
        2 => (at(), 1..9_usize).prop_map(|(at, bytes)| Edit::Remove(at, bytes)),
        3 => at().prop_map(Edit::RemoveLine),
        3 => (at(), at()).prop_map(|(from, to)| Edit::CopyLine(from, to)),
        1 => at().prop_map(Edit::Cut),
    ];
    let options = select(&[PLAIN, EARLY, Options { foreign: true, fmad: false, ..EARLY }]);
    let edits = prop::collection::vec(edit, 1..=most_edits);
    (select(&SEEDS), edits, options).prop_map(|(seed, edits, options)| {
        (edits.iter().fold(seed.into(), |text: Vec<u8>, edit| edit.apply(&text)), options)
    })
}

/// `PROPTEST_CASES` asks for a longer run.
fn cases(usual: u32) -> u32 {
    std::env::var("PROPTEST_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

pub fn damage_causes_no_panic() {
    let result = runner(cases(1500)).run(&mutants(6), |(bytes, options)| {
        let _ = rewrite(&String::from_utf8_lossy(&bytes), &options);
        if let Ok(text) = decode(&bytes) {
            prop_assert!(rewrite(&text, &options).is_ok() && Accesses::of(&text).is_ok());
            for kernel in graphloop_ptx::validate(&text).into_iter().flatten() {
                graphloop_ptx::argument_bytes(&text, &kernel.name);
                let sizes =
                    kernel.parameters.unwrap_or_default().into_iter().map(|size| size.min(64));
                let [one, other] = [0, 0xff]
                    .map(|byte| Vec::from_iter(sizes.clone().map(|size| vec![byte; size])));
                let launches = graphloop_ptx::Launches {
                    arguments: [&one, &other],
                    grid: [1; 3],
                    block: [32, 1, 1],
                };
                graphloop_ptx::used_difference(&text, &kernel.name, launches);
            }
        }
        Ok(())
    });
    result.unwrap();
}

pub fn ptxas_accepts_the_output_if_it_accepted_the_input() {
    let (flags, total, with_twins) = ("-arch=sm_90 -O0", cases(300), Cell::new(0));
    let result = runner(total).run(&mutants(2).no_shrink(), |(bytes, options)| {
        let input = String::from_utf8_lossy(&bytes);
        // ptxas stops reading at a NUL, and `decode` will not lose the rest in silence.
        if input.contains('\0') || ptxas(&input, flags).is_err() {
            return Ok(());
        }
        let output = decode(&bytes).and_then(|text| rewrite(&text, &options));
        let output = output.unwrap_or_else(|error| panic!("{error}:\n{input}"));
        let verdict = decode(&bytes).and_then(|text| graphloop_ptx::validate(&text));
        assert!(verdict.is_ok(), "{verdict:?}:\n{input}");
        let errors = ptxas(&output.text, flags).err();
        assert!(errors.is_none(), "{errors:?}:\n{}", output.text);
        with_twins.set(with_twins.get() + u32::from(output.text.contains("__graphloop_twin")));
        Ok(())
    });
    assert!(result.is_ok(), "the panic above has the module");
    assert!(with_twins.get() > total / 5, "only {with_twins:?} mutants got twins");
}
