//! One suite for every backend, profile and lowering. `CONTRIBUTING.md` says how to run it.
//!
//! Cancels, lifetimes, memory use and failures are in `tests/failures`, on the same targets.

#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod allocations;
mod batches;
mod blocker;
mod bodies;
mod branches;
mod conditions;
mod dataflow;
mod direct;
mod edges;
mod fallback;
mod footprints;
mod foreign;
mod guards;
mod joined;
mod launches;
mod loops;
mod plans;
mod random;
mod reports;
mod reuse;
mod scene;
mod sources;
mod spans;
mod tuning;
mod updates;

use graphloop::Profile;

fn main() -> std::process::ExitCode {
    spans::listen();
    let in_any_order = [Profile::Cuda12_2, Profile::Cuda12_4, Profile::Cuda12_8];
    support::main_with(
        &in_any_order,
        &[
            conditions::TESTS,
            joined::TESTS,
            branches::TESTS,
            loops::TESTS,
            reports::TESTS,
            direct::TESTS,
            batches::TESTS,
            bodies::TESTS,
            allocations::TESTS,
            guards::TESTS,
            adoption::TESTS,
            reuse::TESTS,
            launches::TESTS,
            updates::TESTS,
            plans::TESTS,
            edges::TESTS,
            fallback::TESTS,
            foreign::TESTS,
            dataflow::TESTS,
            tuning::TESTS,
            spans::TESTS,
            sources::TESTS,
            footprints::reasons::TESTS,
            footprints::detours::TESTS,
            footprints::TESTS,
            random::TESTS,
        ],
    )
}
