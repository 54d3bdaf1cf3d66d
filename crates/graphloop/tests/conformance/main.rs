//! One suite for every backend, profile and lowering. `docs/drivers.md` says how to run it.
//!
//! Cancels, lifetimes, memory use and failures are in `tests/failures`, on the same targets.

#[path = "../support/mod.rs"]
mod support;

mod blocker;
mod bodies;
mod branches;
mod conditions;
mod direct;
mod fallback;
mod guards;
mod launches;
mod loops;
mod plans;
mod random;
mod reports;
mod reuse;
mod scene;
mod spans;
mod tuning;
mod updates;

fn main() -> std::process::ExitCode {
    spans::listen();
    support::main(&[
        conditions::TESTS,
        branches::TESTS,
        loops::TESTS,
        reports::TESTS,
        direct::TESTS,
        bodies::TESTS,
        guards::TESTS,
        reuse::TESTS,
        launches::TESTS,
        updates::TESTS,
        plans::TESTS,
        fallback::TESTS,
        tuning::TESTS,
        spans::TESTS,
        random::TESTS,
    ])
}
