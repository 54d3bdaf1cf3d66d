//! The `graphloop` program as a function, so that the Python package can offer it too.

mod args;
mod baseline;
mod bench;
mod doctor;
mod interrupt;
mod jacobi;
mod output;
mod timing;
mod work;

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;

use args::{Args, Command};

/// Runs the program and returns its exit code. The first of `args` is the program's name.
///
/// The code is 0 for success, 1 for a failure, 2 for bad arguments and 130 after Ctrl-C. Ctrl-C is
/// handled from then on, for as long as the process lives.
pub fn run(args: impl IntoIterator<Item = OsString>) -> i32 {
    let args = match Args::try_parse_from(args).and_then(Args::checked) {
        Ok(args) => args,
        Err(error) => {
            _ = error.print();
            return error.exit_code();
        }
    };
    output::start_log();
    match execute(&args) {
        _ if interrupt::check().is_err() => {
            output::note("interrupted");
            interrupt::EXIT_CODE
        }
        Ok(()) => 0,
        Err(error) => {
            output::note(&format!("error: {}", output::describe(&error)));
            1
        }
    }
}

fn execute(args: &Args) -> Result<()> {
    interrupt::listen()?;
    match &args.command {
        Command::Jacobi { size } => jacobi::run(&args.common, *size),
        Command::Bench(bench) => bench::run(&args.common, bench),
        Command::Doctor => doctor::run(&args.common),
    }
}
