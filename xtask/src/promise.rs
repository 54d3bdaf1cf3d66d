//! Checks that programs which were written against the last release keep working, apart from the
//! breaks in the changelog.
//!
//! The program's flags and JSON are checked by its own tests, against that release's saved output.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::tools::{CUDA_12_2_HEADERS, GRIFFE, SEMVER_CHECKS, Tools};
use crate::workspace::{Metadata, Run, Step, cargo, command, pick, root, run_steps};

/// The commit of the last release.
const RELEASE: &str = "726faeaf542a609081bab4ebccdc593ead0df796";
const PACKAGE: &str = "crates/graphloop-python/python";

const STEPS: &[Step<Path>] = &[
    ("rust", rust),
    ("rust-examples", rust_examples),
    ("python", python),
    ("python-programs", crate::python::test_release),
    ("c", |release| crate::c::test_release(&Tools::fetch(&[CUDA_12_2_HEADERS])?, release)),
];

/// Runs the steps in `only`, or all if it is empty.
pub fn run(only: &[String]) -> Result<()> {
    let Some(release) = release()? else {
        eprintln!("skipped: this checkout lacks the release's commit {RELEASE}");
        return Ok(());
    };
    run_steps(pick(STEPS, only)?, &release)
}

/// A folder with the release's files. A shallow clone lacks its commit, which is then fetched from
/// `origin` into a repository of its own. `None` if that fails too.
fn release() -> Result<Option<PathBuf>> {
    let scratch = Metadata::read()?.scratch("promise")?;
    let (folder, work) = (scratch.join(RELEASE), tempfile::tempdir_in(&scratch)?);
    if folder.exists() {
        return Ok(Some(folder));
    }
    let mut archive = command("git");
    if !command("git").args(["cat-file", "-e", RELEASE]).output()?.status.success() {
        let repository = work.path().join("git");
        if let Err(error) = fetch(&repository) {
            eprintln!("the release cannot be fetched: {error:#}");
            return Ok(None);
        }
        archive.arg("--git-dir").arg(repository);
    }
    let (tar, files) = (work.path().join("release.tar"), work.path().join("files"));
    archive.args(["archive", RELEASE, "--output"]).arg(&tar).run()?;
    fs::create_dir(&files)?;
    command("tar").arg("-xf").arg(tar).arg("-C").arg(&files).run()?;
    fs::rename(files, &folder)?;
    Ok(Some(folder))
}

fn fetch(repository: &Path) -> Result<()> {
    let origin = command("git").args(["remote", "get-url", "origin"]).read()?;
    command("git").args(["init", "--quiet", "--bare"]).arg(repository).run()?;
    let mut fetch = command("git");
    fetch.arg("--git-dir").arg(repository).args(["fetch", "--quiet", "--depth=1"]);
    fetch.args([origin.trim_end(), RELEASE]).read().map(drop)
}

fn rust(release: &Path) -> Result<()> {
    let mut check = command(Tools::fetch(&[SEMVER_CHECKS])?.path(&SEMVER_CHECKS)?);
    check.args(["semver-checks", "--package", "graphloop", "--only-explicit-features"]);
    check.arg("--features=cudarc").arg("--features=nvtx");
    check.args(["--release-type", "minor", "--baseline-root"]);
    check.arg(release.join("crates/graphloop")).run()
}

/// Builds the release's examples, and the programs in its manual, as an outside project that depends
/// on today's crate.
fn rust_examples(release: &Path) -> Result<()> {
    const EXAMPLES: [&str; 3] = ["jacobi", "particles", "cublas"];
    let project = Metadata::read()?.scratch("promise/examples")?;
    let mut manifest = format!(
        r#"[workspace]
[package]
name = "release-examples"
edition = "2024"
[dependencies]
anyhow = "1"
cudarc = {{ version = "0.19", default-features = false, features = ["cublas", "nvrtc"] }}
graphloop = {{ path = {:?}, features = ["cudarc"] }}
"#,
        root().join("crates/graphloop")
    );
    let example =
        |name: &str| (name.into(), release.join(format!("crates/graphloop/examples/{name}.rs")));
    let mut programs: Vec<(String, _)> = EXAMPLES.map(example).into();
    for (name, code) in documented(release)? {
        let source = project.join(format!("{name}.rs"));
        fs::write(&source, code)?;
        programs.push((name, source));
    }
    for (name, source) in &programs {
        manifest += &format!("[[bin]]\nname = {name:?}\npath = {source:?}\n");
    }
    fs::write(project.join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
    programs.into_iter().try_for_each(|(name, _)| {
        let mut run = cargo(&format!("run --quiet --bin {name}"));
        run.current_dir(&project).env("GRAPHLOOP_BACKEND", "cpu");
        run.env_remove("GRAPHLOOP_REQUIRE_GPU").run()
    })
}

/// Each whole Rust program in the release's manual, with a name.
fn documented(release: &Path) -> Result<Vec<(String, String)>> {
    let mut programs = Vec::new();
    for entry in fs::read_dir(release.join("docs"))? {
        let path = entry?.path();
        let (page, text) =
            (path.file_stem().unwrap_or_default().display(), fs::read_to_string(&path)?);
        let blocks = text.split("```").filter_map(|it| it.strip_prefix("rust\n"));
        let blocks = blocks.filter(|code| code.contains("fn main")).enumerate();
        programs.extend(blocks.map(|(index, code)| (format!("{page}-{index}"), code.into())));
    }
    ensure!(!programs.is_empty(), "the release's manual has no program");
    Ok(programs)
}

fn python(release: &Path) -> Result<()> {
    let mut check = command(Tools::fetch(&[GRIFFE])?.path(&GRIFFE)?);
    check.arg("xtask/python_interface.py").arg(release.join(PACKAGE)).arg(PACKAGE).run()
}
