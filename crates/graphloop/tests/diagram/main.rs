//! What a graph's diagram says in each format. The DOT also goes through Graphviz, if it is there.

mod content;
mod limits;
mod read;

use std::process::ExitCode;

use graphloop::{Buffer, Device, Diagram, Graph, Lowering, Options, Profile, Stream};
use libtest_mimic::{Arguments, Completion, Trial};

/// A test's name, and the test.
type Test = (&'static str, fn() -> anyhow::Result<()>);

/// A stream of the cpu backend, and a condition that does not hold.
fn rig() -> graphloop::Result<(Stream, Buffer<u32>)> {
    let stream = Device::cpu(Profile::Cuda12_8).stream()?;
    let flag = stream.zeros(1)?;
    Ok((stream, flag))
}

fn native() -> Options {
    Options::new().lowering(Lowering::Native)
}

fn after_launch(graph: &Graph, stream: &Stream) -> graphloop::Result<Diagram> {
    graph.launch(stream)?.wait()?;
    Ok(graph.diagram())
}

fn main() -> ExitCode {
    let run = |test: fn() -> anyhow::Result<()>| test().map_err(|error| format!("{error:#}"));
    let plain = [content::TESTS, limits::TESTS].concat().into_iter();
    let plain = plain.map(|(name, test)| Trial::test(name, move || Ok(run(test)?)));
    let drawn = limits::WITH_GRAPHVIZ.iter().map(|&(name, test)| {
        Trial::ignorable_test(name, move || {
            if !read::has_graphviz() {
                return Ok(Completion::ignored_with("Graphviz's `dot` is not on the PATH"));
            }
            Ok(run(test).map(|()| Completion::Completed)?)
        })
    });
    // Snapshots are compared with insta::assert_snapshot, which needs the source tree.
    libtest_mimic::run(&Arguments::from_args(), plain.chain(drawn).collect()).exit_code()
}

/// Lists tests under their own names.
#[macro_export]
macro_rules! tests {
    ($list:ident: $($test:ident)+) => {
        pub const $list: &[$crate::Test] = &[$((stringify!($test), $test)),+];
    };
}
