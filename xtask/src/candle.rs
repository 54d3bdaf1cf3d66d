//! Builds the feature `candle` apart from all others. Its build needs nvcc, and makes cudarc link to
//! CUDA's libraries, so no program with it starts on a machine without them.

use std::process::Command;

use anyhow::{Context, Result};

use crate::kit::Kit;
use crate::tools::{CUDA, Tools};
use crate::workspace::{Metadata, Run, cargo, command, root};

/// The libraries that its programs link to, with their versions in CUDA 13.
const LIBRARIES: [(&str, u32); 6] =
    [("cuda", 1), ("cudart", 13), ("cublas", 13), ("cublasLt", 13), ("curand", 10), ("nvrtc", 13)];

fn with_candle(tools: &Tools, task: &str) -> Result<Command> {
    let task = format!("{task} --package graphloop --features candle --profile candle");
    let mut cargo = tools.expose(cargo(&task))?;
    cargo.env("NVCC", root().join("xtask/candle/nvcc"));
    cargo.env("CUDA_COMPUTE_CAP", "80").env("CUDARC_CUDA_VERSION", "13000");
    Ok(cargo)
}

/// Compiles and lints the feature with its example, its tests and its documentation.
pub fn lint(tools: &Tools) -> Result<()> {
    let mut clippy = with_candle(tools, "clippy --lib --example candle --test candle")?;
    clippy.args(["--", "-D", "warnings"]).run()?;
    with_candle(tools, "doc --no-deps")?.env("RUSTDOCFLAGS", "-D warnings").run()
}

/// Adds the example and the tests. They link to empty libraries, and find the real ones there.
pub fn kit(kit: &Kit) -> Result<()> {
    let (tools, stubs) = (Tools::fetch(&[CUDA])?, Metadata::read()?.scratch("candle-stubs")?);
    let mut link = vec!["--unresolved-symbols=ignore-all".to_owned(), "--no-as-needed".into()];
    for (name, version) in LIBRARIES {
        let mut cc = command("cc");
        cc.args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(stubs.join(format!("lib{name}.so")));
        cc.arg(format!("-Wl,-soname,lib{name}.so.{version}")).read()?;
        link.push(format!("-l{name}"));
    }
    for (kind, to) in [("example", "candle/example"), ("test", "candle/tests")] {
        let task = format!("rustc --message-format=json-render-diagnostics --{kind} candle");
        let mut build = with_candle(&tools, &task)?;
        build.args(["--", "-L"]).arg(&stubs).arg(format!("-Clink-arg=-Wl,{}", link.join(",")));
        let program = |line| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            message["executable"].as_str().map(std::path::PathBuf::from)
        };
        let messages = build.read()?;
        kit.add_stripped(&messages.lines().find_map(program).context("cargo built nothing")?, to)?;
    }
    // Both hold all of candle and its PTX, which would take the kit over its limit.
    let mut tar = command("tar");
    tar.current_dir(&kit.folder).env("XZ_OPT", "--lzma2=preset=2,dict=32MiB");
    tar.args(["--remove-files", "-cJf", "candle.tar.xz", "candle"]).run()
}
