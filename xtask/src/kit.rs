//! Builds the folder that runs the tests, the examples and the benchmark on a GPU machine.
//!
//! It holds `xtask/kit/` as it is, and what [`PARTS`] add. `run.sh` there runs the steps.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use crate::tools::{CUDA, HIP_HEADERS, Tools};
use crate::workspace::{
    FEATURES, Metadata, Run, Step, cargo, command, list, root, run_steps, text,
};

const MAX_BYTES: u64 = 64 << 20;

const PARTS: &[Step<Kit>] = &[
    ("scripts", |kit| kit.add_folder(&root().join("xtask/kit"), "")),
    ("tests and examples", tests_and_examples),
    ("candle", crate::candle::kit),
    ("program", program),
    ("C and C++", crate::c::kit),
    ("Python", crate::python::kit),
    ("HIP on CUDA", hip_on_cuda),
];

/// A kit under construction.
pub struct Kit {
    pub folder: PathBuf,
    pub debug: bool,
    metadata: Metadata,
}

pub fn run(out: Option<PathBuf>, debug: bool) -> Result<()> {
    let folder = std::path::absolute(out.unwrap_or(root().join("gpu-kit")))?;
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let is_kit = folder.join(".gpu-kit").exists();
        ensure!(is_kit, "{} holds something other than a kit: name another", folder.display());
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    fs::write(folder.join(".gpu-kit"), "")?;
    let kit = Kit { folder, debug, metadata: Metadata::read()? };
    run_steps(PARTS, &kit)?;

    let mut bytes = 0;
    for entry in WalkDir::new(&kit.folder) {
        bytes += entry?.metadata()?.len();
    }
    let size = format!("{}: {:.1} MiB", kit.folder.display(), bytes as f64 / f64::from(1 << 20));
    ensure!(bytes < MAX_BYTES, "{size}, over the limit of {} MiB", MAX_BYTES >> 20);
    eprintln!("{size}. Copy it to the GPU machine and start its run.sh.");
    Ok(())
}

impl Kit {
    /// Copies a file to a path within the kit, and gives where it is.
    pub fn add(&self, file: &Path, name: impl AsRef<Path>) -> Result<PathBuf> {
        let to = self.folder.join(name);
        fs::create_dir_all(to.parent().unwrap_or(&self.folder))?;
        fs::copy(file, &to).with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(to)
    }

    /// Copies the files under a folder to a path within the kit.
    pub fn add_folder(&self, folder: &Path, name: &str) -> Result<()> {
        for entry in WalkDir::new(folder) {
            let path = entry?.into_path();
            if path.is_file() {
                self.add(&path, Path::new(name).join(path.strip_prefix(folder)?))?;
            }
        }
        Ok(())
    }

    /// Copies a program or a library, without its symbols.
    pub fn add_stripped(&self, file: &Path, name: impl AsRef<Path>) -> Result<()> {
        command("strip").arg(self.add(file, name)?).read().map(drop)
    }

    /// Runs a `cargo build` in the kit's profile, and gives its messages.
    pub fn build(&self, mut build: Command) -> Result<Vec<Value>> {
        build.arg("--message-format=json-render-diagnostics");
        let output = build.args((!self.debug).then_some("--release")).read()?;
        Ok(output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// Adds the programs that a build made. A test's name begins with its package's.
    fn add_programs(&self, messages: &[Value]) -> Result<()> {
        for message in messages {
            let Some(program) = message["executable"].as_str() else { continue };
            let name = text(&message["target"]["name"]);
            let name = match text(&message["target"]["kind"][0]) {
                "test" => {
                    let is_owner = |package: &&Value| package["id"] == message["package_id"];
                    let owner = self.metadata.packages().find(is_owner).context("no package")?;
                    format!("tests/{}-{name}", text(&owner["name"]))
                }
                "example" => format!("examples/{name}"),
                _ => format!("bin/{name}"),
            };
            self.add_stripped(Path::new(program), name)?;
        }
        Ok(())
    }
}

fn tests_and_examples(kit: &Kit) -> Result<()> {
    let mut build = cargo(&format!("build {FEATURES}"));
    for package in kit.metadata.packages() {
        let owner @ ("graphloop" | "graphloop-driver") = text(&package["name"]) else { continue };
        build.args(["--package", owner]);
        for target in list(&package["targets"]) {
            let name = text(&target["name"]);
            match text(&target["kind"][0]) {
                _ if name == "candle" => continue,
                "test" if !needs_the_repository(target)? => build.args(["--test", name]),
                "example" if owner == "graphloop" => build.args(["--example", name]),
                _ => continue,
            };
        }
    }
    kit.add_programs(&kit.build(build)?)
}

/// Whether a test program runs cargo or reads the repository, which the kit has neither of.
fn needs_the_repository(test: &Value) -> Result<bool> {
    let source = fs::read_to_string(text(&test["src_path"]))?;
    let marks = ["trybuild", "insta::", r#"env!("CARGO")"#];
    Ok(matches!(text(&test["name"]), "layers" | "schedules")
        || marks.iter().any(|mark| source.contains(mark)))
}

/// A build of its own, so that the benchmark has the features that users get.
fn program(kit: &Kit) -> Result<()> {
    kit.add_programs(&kit.build(cargo("build --package graphloop-cli"))?)
}

/// The library that maps HIP's calls onto CUDA, so that the `hip` backend runs on an NVIDIA GPU.
fn hip_on_cuda(kit: &Kit) -> Result<()> {
    let script = "crates/graphloop-driver/tests/hip_on_cuda/build.sh";
    if !root().join(script).exists() {
        eprintln!("skipped: there is no {script}");
        return Ok(());
    }
    let library = kit.metadata.scratch("kit")?.join("libhip_on_cuda.so");
    Tools::fetch(&[CUDA, HIP_HEADERS])?.expose(command("bash"))?.arg(script).arg(&library).run()?;
    kit.add_stripped(&library, "lib/libhip_on_cuda.so")
}
