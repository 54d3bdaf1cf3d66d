//! One suite for every backend, profile and lowering. `docs/drivers.md` says how to run it.

#[path = "../support/mod.rs"]
mod support;

mod random;

fn main() -> std::process::ExitCode {
    support::main(&[random::TESTS])
}
