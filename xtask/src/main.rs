//! Development tasks, run as `cargo xtask TASK`. Each has a file of its own.

mod c;
mod candle;
mod cross;
mod dist;
mod header;
mod install;
mod kit;
mod lint;
mod package;
mod promise;
mod ptx;
mod python;
mod test;
mod tools;
mod verdict;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks of graphloop.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Fetch the compilers and headers that the matrix uses, into .tools/ or $GRAPHLOOP_TOOLS
    Tools {
        /// Print the variables that name them, for `eval`
        #[arg(long)]
        env: bool,
    },
    /// Regenerate the checked-in PTX from its CUDA source
    Ptx {
        /// Change nothing, and fail if any is out of date
        #[arg(long)]
        check: bool,
    },
    /// Regenerate graphloop.h from the Rust source
    Header {
        /// Change nothing, and fail if it is out of date
        #[arg(long)]
        check: bool,
    },
    /// Install libgraphloop, its headers, a CMake package and a pkg-config file
    Install {
        /// The folder that gets lib/ and include/
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        /// Build without optimisation
        #[arg(long)]
        debug: bool,
    },
    /// Check formatting, lints, documentation, types and licences
    Lint,
    /// Test the library and its bindings, `gl.jit` among them
    Test {
        /// Run only these steps
        steps: Vec<String>,
        /// Show all output as it comes, in place of a summary
        #[arg(long)]
        verbose: bool,
    },
    /// Test the older profiles, the toolchains, PyTorch and aarch64, which takes gigabytes
    Matrix {
        /// Run only these steps
        steps: Vec<String>,
        /// Show all output as it comes, in place of a summary
        #[arg(long)]
        verbose: bool,
    },
    /// Build and check the wheels, the sdist and the aarch64 library, into dist/
    Dist {
        /// Run only these steps
        steps: Vec<String>,
    },
    /// Check that programs written against the last release keep working
    Promise {
        /// Run only these steps
        steps: Vec<String>,
    },
    /// Package the crates, and install and run the program from git
    Package,
    /// Build a folder that runs the tests and the benchmark on a GPU machine without Rust
    GpuKit {
        /// The folder [default: gpu-kit]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Build without optimisation, which spoils the benchmark
        #[arg(long)]
        debug: bool,
    },
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Tools { env } => tools::run(env),
        Task::Ptx { check } => ptx::run(check),
        Task::Header { check } => header::run(check),
        Task::Install { prefix, debug } => install::run(&prefix, debug),
        Task::Lint => lint::run(),
        Task::Test { steps, verbose } => test::quick(&steps, verbose),
        Task::Matrix { steps, verbose } => test::matrix(&steps, verbose),
        Task::Dist { steps } => dist::run(&steps),
        Task::Promise { steps } => promise::run(&steps),
        Task::Package => package::run(),
        Task::GpuKit { out, debug } => kit::run(out, debug),
    }
}
