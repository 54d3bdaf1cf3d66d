//! Runs the tests that need no GPU, in two parts: the quick ones, and the matrix of profiles and
//! toolchains. A new kind of test is a file and a line in one of the two lists.

use anyhow::Result;

use crate::tools::{self, PYTHON, Tool, Tools};
use crate::workspace::{FEATURES, Run, Step, cargo, pick, run_steps};
use crate::{ptx, verdict};

/// What the names of the tests on the newest cpu profile hold, and those on the others.
const NEWEST_PROFILE: &[&str] = &["cuda-12.8::"];
const OTHER_PROFILES: &[&str] = &["cuda-12.2::", "cuda-12.4::", "cpu::hip::"];

const QUICK: &[Step<Tools>] = &[
    ("rust", |tools| rust(tools, OTHER_PROFILES)),
    ("examples", examples),
    ("header", |_| crate::header::run(true)),
    ("c", crate::c::test),
    ("python", crate::python::test),
    ("jit", crate::python::test_jit),
];

const MATRIX: &[Step<Tools>] = &[
    // The Rust tests load the checked-in PTX, so they say nothing of its source unless it is fresh.
    ("ptx", |_| ptx::run(true)),
    ("rust", |tools| rust(tools, NEWEST_PROFILE)),
    ("c", crate::c::test),
    ("candle", crate::candle::lint),
    ("torch", crate::python::test_with_torch),
    ("libraries", crate::python::test_with_libraries),
    ("oldest-rust", |_| crate::cross::check_oldest_rust()),
    ("aarch64", |_| crate::cross::test_aarch64()),
];

/// Runs the quick steps in `only`, or all if it is empty.
pub fn quick(only: &[String], verbose: bool) -> Result<()> {
    let left = "Left to `cargo xtask matrix`, which downloads about 6 GB more: the older cpu profiles, \
                the tests that need a CUDA or HIP toolchain, CuPy, Warp or other people's libraries, \
                the oldest Rust, and aarch64.";
    run("test", pick(QUICK, only)?, &[PYTHON], (!verbose).then_some(left))
}

/// The same for the matrix.
pub fn matrix(only: &[String], verbose: bool) -> Result<()> {
    let left = "Left to `cargo xtask test`: the newest cpu profile, the examples, the generated \
                header, the Python package without a framework, and gl.jit.";
    run("matrix", pick(MATRIX, only)?, tools::ALL, (!verbose).then_some(left))
}

/// With `left`, the output is a summary that ends in it.
fn run(task: &str, steps: Vec<&Step<Tools>>, needs: &[Tool], left: Option<&str>) -> Result<()> {
    let tools = Tools::fetch(needs)?;
    match left {
        Some(left) => verdict::run(task, &Vec::from_iter(steps.iter().map(|step| step.0)), left),
        None => run_steps(steps, &tools),
    }
}

fn rust(tools: &Tools, skipped: &[&str]) -> Result<()> {
    let mut test =
        tools.expose(cargo(&format!("test --workspace {FEATURES} --no-fail-fast --")))?;
    test.args(skipped.iter().flat_map(|name| ["--skip", name])).run()
}

/// Runs the examples, which check their own results: on the cpu backend, but for `cublas`, which
/// says that it is skipped where there is no GPU.
fn examples(tools: &Tools) -> Result<()> {
    ["jacobi", "particles", "cublas"].into_iter().try_for_each(|name| {
        let mut run =
            tools.expose(cargo(&format!("run --package graphloop {FEATURES} --example")))?;
        run.arg(name).env("GRAPHLOOP_BACKEND", "cpu").env_remove("GRAPHLOOP_REQUIRE_GPU").run()
    })
}
