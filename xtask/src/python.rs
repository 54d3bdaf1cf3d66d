//! Tests the Python package as its users get it: installed, away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::kit::Kit;
use crate::tools::{PYTHON, Tools};
use crate::workspace::{Metadata, Run, command, root, sources};

const CRATE: &str = "crates/graphloop-python";

/// Installs the wheel, compares its type stubs with the native module, and runs pytest on it.
pub fn test(tools: &Tools) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (wheel, site) = (wheel(tools, folder.path(), true)?, folder.path().join("site"));
    let interpreter = tools.path(&PYTHON)?;
    let python = |arguments: &str| {
        let mut python = command(interpreter);
        python.current_dir(folder.path()).env("PYTHONPATH", &site);
        python.args(arguments.split_whitespace());
        python
    };
    python("-m pip install --quiet --no-index --target").arg(&site).arg(wheel).run()?;
    let mut stubs = python("-m mypy.stubtest graphloop._native --mypy-config-file");
    stubs.arg(root().join("pyproject.toml")).run()?;
    python("-B -m pytest -q -rsfE -p no:cacheprovider").arg(root().join(CRATE).join("tests")).run()
}

/// Adds the wheel, the tests and the examples under `python/`.
pub fn kit(kit: &Kit) -> Result<()> {
    wheel(&Tools::fetch(&[PYTHON])?, &kit.folder.join("python"), kit.debug)?;
    for file in sources("py")? {
        let Ok(name) = file.strip_prefix(CRATE) else { continue };
        if name.starts_with("tests") || name.starts_with("examples") {
            kit.add(&root().join(&file), Path::new("python").join(name))?;
        }
    }
    Ok(())
}

/// Installs what is committed into an empty environment, and runs the command that it brings.
pub fn install(metadata: &Metadata) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = |name: &str| {
        let mut program = command(folder.path().join("bin").join(name));
        program.current_dir(folder.path());
        program
    };
    command("python3").args(["-m", "venv"]).arg(folder.path()).run()?;
    let mut pip = program("pip");
    pip.env("CARGO_TARGET_DIR", metadata.scratch("pip")?).args(["install", "--quiet"]);
    pip.arg(format!("git+file://{}", root().display())).run()?;
    program("graphloop").arg("doctor").run()
}

/// Builds the wheel into a folder that holds no other.
fn wheel(tools: &Tools, folder: &Path, debug: bool) -> Result<PathBuf> {
    let mut maturin = tools.expose(command("maturin"))?;
    maturin.args(["build", "--strip", "--locked", "--out"]).arg(folder);
    maturin.args((!debug).then_some("--release")).run()?;
    let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    files.find(|path| path.extension().is_some_and(|own| own == "whl")).context("no wheel was made")
}
