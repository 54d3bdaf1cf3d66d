//! Builds with the oldest Rust that the project claims, for this machine and for aarch64.

use std::process::Command;

use anyhow::Result;

use crate::tools::{OLDEST_RUST, Tools};
use crate::workspace::{FEATURES, Metadata, Run, command, on_path, with_first_on_path};

pub const AARCH64: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64";

/// A command that finds the oldest Rust first; `None` if that cannot be fetched.
pub fn with_oldest_rust(program: impl AsRef<std::ffi::OsStr>) -> Result<Option<Command>> {
    let tools = Tools::fetch(&[OLDEST_RUST])?;
    let Ok(programs) = tools.path(&OLDEST_RUST) else { return Ok(None) };
    let mut command = with_first_on_path(command(program), programs)?;
    command.env("CARGO", programs.join("cargo")).env("RUSTC", programs.join("rustc"));
    command.env("CARGO_TARGET_DIR", Metadata::read()?.scratch("oldest-rust")?);
    Ok(Some(command))
}

/// A cargo that builds for aarch64; `None`, with the reason shown, if one of `needs` is missing.
pub fn cargo_for_aarch64(needs: &[&str]) -> Result<Option<Command>> {
    if let Some(missing) = [LINKER].iter().chain(needs).find(|name| on_path(name).is_none()) {
        eprintln!(
            "skipped: there is no {missing}. Debian has it in gcc-aarch64-linux-gnu, \
             libc6-dev-arm64-cross and qemu-user"
        );
        return Ok(None);
    }
    let Some(mut cargo) = with_oldest_rust("cargo")? else { return Ok(None) };
    cargo.env("CARGO_BUILD_TARGET", AARCH64);
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER);
    let runner = format!("{EMULATOR} -L /usr/aarch64-linux-gnu");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner);
    Ok(Some(cargo))
}

pub fn check_oldest_rust() -> Result<()> {
    let Some(mut cargo) = with_oldest_rust("cargo")? else { return Ok(()) };
    cargo.args("check --workspace --all-targets --locked".split(' ')).arg(FEATURES).run()
}

/// Runs the core's unit and conformance tests under the emulator, on one cpu profile.
pub fn test_aarch64() -> Result<()> {
    let Some(mut cargo) = cargo_for_aarch64(&[EMULATOR])? else { return Ok(()) };
    // Unoptimised code would take the emulator many minutes.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
    cargo.args("test --package graphloop --locked --lib --test conformance --".split(' '));
    let others = ["any-order::", "cuda-12.2::", "cuda-12.4::", "cpu::hip::"];
    cargo.args(others.into_iter().flat_map(|name| ["--skip", name])).run()
}
