//! Runs a task's steps with their output in files, and sums that up in a few lines.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::Instant;
use std::{env, fmt};

use anyhow::{Result, ensure};

use crate::workspace::{Metadata, command};

/// Rarer reasons for skipping share one line.
const MOST_REASONS: usize = 12;

/// Runs each step as `cargo xtask TASK --verbose STEP`. `left` says what the task does not cover.
pub fn run(task: &str, steps: &[&str], left: &str) -> Result<()> {
    let (logs, mut all, mut failed) =
        (Metadata::read()?.scratch("logs")?, String::new(), Vec::new());
    eprintln!("Each step's output goes to {}", logs.display());
    for &step in steps {
        eprint!("{step:<12}");
        let (path, start) = (logs.join(format!("{task}-{step}.log")), Instant::now());
        let log = File::create(&path)?;
        let mut own = command(env::current_exe()?);
        own.args([task, "--verbose", step]).env("CARGO_TERM_COLOR", "never");
        let has_passed = own.stdout(log.try_clone()?).stderr(log).status()?.success();
        let output = String::from_utf8_lossy(&fs::read(path)?).into_owned();
        let (word, seconds) = (if has_passed { "ok" } else { "FAILED" }, start.elapsed().as_secs());
        eprintln!("{word:<8}{seconds:>5} s   {}", Counts::of(&output));
        if !has_passed {
            let is_routine = |line: &str| line.ends_with("... ok") || skip_in(line).is_some();
            output
                .lines()
                .filter(|line| !is_routine(line))
                .for_each(|line| eprintln!("    {line}"));
            failed.push(step);
        }
        all += &output;
    }
    let counts = Counts::of(&all);
    eprint!("{}", counts.reasons());
    eprintln!("\n{left}\n");
    ensure!(failed.is_empty(), "FAILED in {}: {counts}", failed.join(", "));
    eprintln!("PASSED: {counts}");
    Ok(())
}

/// What cargo, pytest and this program have said of their tests.
#[derive(Default)]
struct Counts<'a> {
    passed: usize,
    failed: usize,
    skipped: BTreeMap<&'a str, usize>,
}

impl<'a> Counts<'a> {
    fn of(output: &'a str) -> Self {
        let mut counts = Self::default();
        for line in output.lines() {
            let is_pytests =
                line.starts_with(|first: char| first.is_ascii_digit()) && line.contains(" in ");
            if let Some((reason, count)) = skip_in(line) {
                *counts.skipped.entry(reason).or_default() += count;
            } else if is_pytests || line.starts_with("test result: ") {
                let words: Vec<_> = line.split([' ', ',', ';']).collect();
                let before = |word| words.windows(2).find(|two| two[1] == word)?[0].parse().ok();
                counts.passed += before("passed").unwrap_or(0);
                counts.failed +=
                    ["failed", "error", "errors"].into_iter().filter_map(before).sum::<usize>();
            }
        }
        counts
    }

    fn reasons(&self) -> String {
        let mut reasons: Vec<_> =
            self.skipped.iter().map(|(&why, &count)| (count, why.to_owned())).collect();
        reasons.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
        let rare = reasons.split_off(reasons.len().min(MOST_REASONS));
        if !rare.is_empty() {
            let count = rare.iter().map(|(count, _)| count).sum();
            reasons.push((count, format!("for {} other reasons, which the logs give", rare.len())));
        }
        let heading = (!reasons.is_empty()).then(|| "\nSkipped:\n".to_owned());
        heading
            .into_iter()
            .chain(reasons.iter().map(|(count, why)| format!("{count:>7}  {why}\n")))
            .collect()
    }
}

impl fmt::Display for Counts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped: usize = self.skipped.values().sum();
        match (self.passed, self.failed, skipped) {
            (0, 0, 0) => Ok(()),
            (passed, 0, _) => write!(f, "{passed} passed, {skipped} skipped"),
            (passed, failed, _) => write!(f, "{failed} failed, {passed} passed, {skipped} skipped"),
        }
    }
}

/// The reason and the count, if a line tells of skipped tests.
fn skip_in(line: &str) -> Option<(&str, usize)> {
    let (reason, count) = if let Some(rest) = line.strip_prefix("SKIPPED [") {
        let (count, place_and_reason) = rest.split_once("] ")?;
        (place_and_reason.split_once(": ")?.1, count.parse().ok()?)
    } else if let Some((name, rest)) =
        line.strip_prefix("test ").and_then(|it| it.split_once("... ignored"))
    {
        let kind = || Some(name.strip_prefix('[')?.rsplit_once(']')?.0);
        let given = rest.strip_prefix(", ").or_else(|| rest.strip_prefix(" (")?.strip_suffix(')'));
        (given.or_else(kind).unwrap_or("it is marked as ignored"), 1)
    } else {
        (line.strip_prefix("skipped: ")?, 1)
    };
    // What follows a colon is the detail of one case.
    Some((reason.split(": ").next()?, count))
}

#[test]
fn each_runners_results_are_counted_and_its_skips_grouped() {
    let output = "\
test a ... ok
test cuda::every_test ... ignored (no GPU: dlopen failed)
test hip::every_test  ... ignored (no GPU: no such device)
test b ... ignored, it is slow
test [needs nvcc] c ... ignored
test result: FAILED. 1 passed; 2 failed; 4 ignored; 0 measured; 9 filtered out; finished in 0.1s
SKIPPED [5] tests/gpu/conftest.py:12: no GPU
1 failed, 30 passed, 5 skipped, 1 error in 2.51s
skipped: it is slow";
    let counts = Counts::of(output);
    assert_eq!(counts.to_string(), "4 failed, 31 passed, 10 skipped");
    assert_eq!(
        counts.reasons(),
        "\nSkipped:\n      7  no GPU\n      2  it is slow\n      1  needs nvcc\n"
    );
}
