//! Checks formatting, lints, documentation, types and licences, with warnings as errors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::tools::{CARGO_DENY, PYTHON, Tools};
use crate::workspace::{FEATURES, Run, Step, cargo, command, root, run_steps, sources};

const STEPS: &[Step<Tools>] = &[
    ("rustfmt", |_| cargo("fmt --all --check").run()),
    ("clippy", clippy),
    ("rustdoc", rustdoc),
    ("ruff", ruff),
    ("mypy", mypy),
    ("licences", licences),
];

pub fn run() -> Result<()> {
    run_steps(STEPS, &Tools::fetch(&[PYTHON, CARGO_DENY])?)
}

fn clippy(tools: &Tools) -> Result<()> {
    tools
        .expose(cargo(&format!("clippy --workspace --all-targets {FEATURES} -- -D warnings")))?
        .run()
}

fn rustdoc(tools: &Tools) -> Result<()> {
    let mut doc = tools.expose(cargo(&format!("doc --workspace {FEATURES} --no-deps")))?;
    doc.env("RUSTDOCFLAGS", "-D warnings").run()
}

fn licences(tools: &Tools) -> Result<()> {
    // Fetching has said so if it is missing.
    let Ok(deny) = tools.path(&CARGO_DENY) else { return Ok(()) };
    command(deny).args(["--workspace", "--all-features", "check", "licenses"]).run()
}

fn ruff(tools: &Tools) -> Result<()> {
    let files = [sources("py")?, sources("pyi")?].concat();
    let python = tools.path(&PYTHON)?;
    command(python).args(["-m", "ruff", "check"]).args(&files).run()?;
    command(python).args(["-m", "ruff", "format", "--check"]).args(&files).run()
}

/// Checks all Python but the tests, each project from its own folder so that its settings apply.
fn mypy(tools: &Tools) -> Result<()> {
    let mut projects = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    for file in [sources("py")?, sources("pyi")?].concat() {
        if !file.iter().any(|part| part == "tests") {
            let is_project = |folder: &&Path| root().join(folder).join("pyproject.toml").exists();
            let project = file.ancestors().find(is_project).unwrap_or(Path::new(""));
            projects.entry(project.into()).or_default().push(file.strip_prefix(project)?.into());
        }
    }
    if projects.is_empty() {
        eprintln!("skipped: there is no Python outside the tests");
    }
    for (project, files) in projects {
        let mut mypy = command(tools.path(&PYTHON)?);
        mypy.current_dir(root().join(project)).args(["-m", "mypy", "--disallow-untyped-defs"]);
        mypy.args(files).run()?;
    }
    Ok(())
}
