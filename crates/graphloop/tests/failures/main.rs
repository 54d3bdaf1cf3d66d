//! Every failure names its cause, leaks nothing and leaves the stream usable.

#[path = "../support/mod.rs"]
mod support;

mod breakage;
mod cancelling;
mod checking;
mod conditions;
mod events;
mod expect;
mod extremes;
mod fatal;
mod footprint;
mod heap;
mod injection;
mod lifetimes;
mod loading;
mod nodes;
mod recovery;
mod soak;
mod streams;
mod sweep;
mod threads;
mod updates;
mod waits;
mod warnings;

fn main() -> std::process::ExitCode {
    support::main(&[
        breakage::TESTS,
        nodes::TESTS,
        streams::TESTS,
        conditions::TESTS,
        warnings::TESTS,
        checking::TESTS,
        events::TESTS,
        extremes::TESTS,
        loading::TESTS,
        recovery::TESTS,
        updates::TESTS,
        injection::TESTS,
        lifetimes::TESTS,
        cancelling::TESTS,
        waits::TESTS,
        threads::TESTS,
        fatal::TESTS,
        footprint::TESTS,
        sweep::TESTS,
        soak::TESTS,
    ])
}
