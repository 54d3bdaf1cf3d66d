//! Tests the Python package as its users get it: installed, away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::kit::Kit;
use crate::tools::{LIBRARIES, PYTHON, TORCH, Tools};
use crate::workspace::{Run, command, root, sources};

const CRATE: &str = "crates/graphloop-python";
const PYTEST: &str = "-B -m pytest -q -rsfE -p no:cacheprovider";

/// Installs the wheel, compares its type stubs with the native module, and runs pytest on it.
pub fn test(tools: &Tools) -> Result<()> {
    let (site, python) = (Site::new(tools)?, tools.path(&PYTHON)?);
    let mut stubs = site.python(python, "-m mypy.stubtest graphloop._native --mypy-config-file");
    stubs.arg(root().join("pyproject.toml")).run()?;
    site.python(python, PYTEST).arg(root().join(CRATE).join("tests")).run()
}

/// Runs the tests of `gl.jit`, against the newest PyTorch.
pub fn test_jit(tools: &Tools) -> Result<()> {
    with_torch(tools, &["-o", "python_files=test_jit_*.py"])
}

/// Runs the other tests that need a framework but no GPU, against the newest PyTorch, CuPy and Warp.
pub fn test_with_torch(tools: &Tools) -> Result<()> {
    // pytest takes a relative pattern from the working folder, which is not the checkout.
    let of_jit = root().join(CRATE).join("tests/torch/test_jit_*");
    with_torch(tools, &["--ignore-glob", &of_jit.to_string_lossy()])
}

fn with_torch(tools: &Tools, selection: &[&str]) -> Result<()> {
    let (site, newest) = (Site::new(tools)?, Tools::fetch(&[TORCH])?);
    let python = newest.path(&TORCH)?;
    // Without it every test would be skipped.
    site.python(python, "-c").arg("import torch; print('PyTorch', torch.__version__)").run()?;
    let mut pytest = tools.expose(site.python(python, PYTEST))?;
    pytest.arg("--timeout=300").args(selection).arg(root().join(CRATE).join("tests/torch")).run()
}

/// Runs calls into other people's libraries under `gl.jit`, on CPU tensors.
pub fn test_with_libraries(tools: &Tools) -> Result<()> {
    let (site, pinned) = (Site::new(tools)?, Tools::fetch(&[LIBRARIES])?);
    let mut pytest = tools.expose(site.python(pinned.path(&LIBRARIES)?, PYTEST))?;
    // With this, a library that is missing fails its test.
    pytest.env("GRAPHLOOP_REQUIRE_LIBRARIES", "1");
    pytest.arg("--timeout=300").arg(root().join(CRATE).join("tests/libraries")).run()
}

/// Runs a release's tests of control flow, and its manual's programs, on today's wheel. Its other tests
/// hold messages to their words, which are not promised. Most examples need a GPU, so their types are checked.
pub fn test_release(release: &Path) -> Result<()> {
    let (tools, own) = (Tools::fetch(&[PYTHON])?, release.join(CRATE));
    let (site, python) = (Site::new(&tools)?, tools.path(&PYTHON)?);
    let tests =
        ["control", "graph", "manual"].map(|name| own.join(format!("tests/test_{name}.py")));
    let mut pytest = site.python(Path::new("timeout"), "600");
    pytest.arg(python).args(PYTEST.split(' ')).args(tests);
    // How many launches tuning takes is not promised, and Ctrl-C may be ignored where this runs.
    // A rebinding is now refused, as the changelog says.
    pytest.args(["-k", "not tuning and not ctrl_c and not rebinding"]).run()?;
    let mut mypy = site.python(python, "-m mypy --config-file");
    mypy.arg(release.join("pyproject.toml")).arg(own.join("examples")).run()?;

    let newest = Tools::fetch(&[TORCH])?;
    for name in ["jit_cg.py", "jit_newton.py"] {
        let on_cpu =
            fs::read_to_string(own.join("examples").join(name))?.replace("\"cuda\"", "\"cpu\"");
        fs::write(site.0.path().join(name), on_cpu)?;
        site.python(Path::new("timeout"), "600").arg(newest.path(&TORCH)?).arg(name).run()?;
    }
    Ok(())
}

/// A temporary folder with the wheel installed in it.
struct Site(TempDir);

impl Site {
    fn new(tools: &Tools) -> Result<Self> {
        let site = Self(tempfile::tempdir()?);
        let mut pip = site.python(tools.path(&PYTHON)?, "-m pip install --quiet --no-index");
        pip.args(["--target", "site"]).arg(wheel(tools, site.0.path(), true)?).run()?;
        Ok(site)
    }

    fn python(&self, interpreter: &Path, arguments: &str) -> Command {
        let mut python = command(interpreter);
        python.current_dir(self.0.path()).env("PYTHONPATH", self.0.path().join("site"));
        python.args(arguments.split_whitespace());
        python
    }
}

/// Adds the wheel, the tests and the examples under `python/`.
pub fn kit(kit: &Kit) -> Result<()> {
    wheel(&Tools::fetch(&[PYTHON])?, &kit.folder.join("python"), kit.debug)?;
    for file in [sources("py")?, sources("sh")?].concat() {
        let Ok(name) = file.strip_prefix(CRATE) else { continue };
        if name.starts_with("tests") || name.starts_with("examples") {
            kit.add(&root().join(&file), Path::new("python").join(name))?;
        }
    }
    Ok(())
}

/// Builds the wheel into a folder that holds no other.
fn wheel(tools: &Tools, folder: &Path, debug: bool) -> Result<PathBuf> {
    let mut maturin = tools.expose(command("maturin"))?;
    maturin.args(["build", "--strip", "--locked", "--out"]).arg(folder);
    maturin.args((!debug).then_some("--release")).run()?;
    let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    files.find(|path| path.extension().is_some_and(|own| own == "whl")).context("no wheel was made")
}
