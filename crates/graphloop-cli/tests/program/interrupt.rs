//! Ctrl-C.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::{ended, graphloop};

/// Interrupts a command once its log has `sign`.
fn interrupt(line: &str, sign: &str) {
    let mut command = graphloop(line);
    command.env("GRAPHLOOP_LOG", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains(sign)), "it ended before {sign:?}");

    let kill = Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status();
    assert!(kill.unwrap().success());
    assert_eq!(log.last().as_deref(), Some("interrupted"));
    assert_eq!(ended(child.wait_with_output().unwrap(), 130).out, "");
}

#[test]
fn solve_ends_with_130_and_no_result() {
    interrupt("jacobi --size 500000 --json", "build");
}

#[test]
fn benchmark_ends_with_130_and_no_result() {
    // Its log is far longer than a pipe holds, so it cannot finish first.
    interrupt("bench --sweep", "launch");
}
