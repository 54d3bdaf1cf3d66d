//! Tests the C and C++ interface as its users get it: installed into a prefix.

mod adopt;
mod compat;
mod compat_headers;
mod compat_toolkits;
mod headers;
mod programs;
mod release;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};

use crate::install;
use crate::kit::Kit;
use crate::tools::{CUDA, CUSPARSE, Tool, Tools};
use crate::workspace::{Metadata, Run, command, root};

const CRATE: &str = "crates/graphloop-c";
const KERNELS: &str = "crates/graphloop/tests/support/kernels.ptx";
const WARNINGS: &str = "-Wall -Wextra -Wpedantic -Wshadow -Werror";
const NVCC_FLAGS: &str = "-std=c++17 -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror";
const TARGETS: &str =
    "-gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_90,code=sm_90";

/// An installed graphloop, and the tools to build against it.
struct Installed {
    prefix: PathBuf,
    tools: Tools,
}

/// Runs the tests whose names hold `GRAPHLOOP_TEST_FILTER`, or all of them.
pub fn test(tools: &Tools) -> Result<()> {
    let trials =
        [programs::trials, adopt::trials, headers::trials, compat::trials, compat_headers::trials];
    run_trials(tools, |installed| Ok(trials.iter().flat_map(|trials| trials(installed)).collect()))
}

/// Runs the programs of the release whose files are in this folder.
pub fn test_release(tools: &Tools, folder: &Path) -> Result<()> {
    run_trials(tools, |installed| release::trials(installed, folder))
}

fn run_trials(tools: &Tools, trials: impl Fn(&Arc<Installed>) -> Result<Vec<Trial>>) -> Result<()> {
    let scratch = tempfile::tempdir_in(Metadata::read()?.scratch("c")?)?;
    let (first, prefix) = (scratch.path().join("first"), scratch.path().join("prefix"));
    install::run(&first, true)?;
    // No installed file may name its prefix.
    fs::rename(first, &prefix)?;
    let installed = Arc::new(Installed { prefix, tools: tools.clone() });
    let filter = std::env::var("GRAPHLOOP_TEST_FILTER").ok();
    let arguments = Arguments { filter, ..Arguments::default() };
    let conclusion = libtest_mimic::run(&arguments, trials(&installed)?);
    ensure!(!conclusion.has_failed(), "{} C and C++ tests failed", conclusion.num_failed);
    Ok(())
}

/// Adds `c/prefix`, the test programs, and the NVSHMEM example's source.
pub fn kit(kit: &Kit) -> Result<()> {
    let scratch = tempfile::tempdir_in(Metadata::read()?.scratch("c")?)?;
    let (folder, prefix) = (scratch.path(), scratch.path().join("prefix"));
    install::run(&prefix, kit.debug)?;
    kit.add_folder(&prefix.join("include"), "c/prefix/include")?;
    kit.add_folder(&own("examples/nvshmem"), "c/nvshmem")?;
    kit.add(&root().join(KERNELS), "c/kernels.ptx")?;
    let library = format!("c/prefix/lib/{}", install::SONAME);
    kit.add_stripped(&prefix.join("lib/libgraphloop.so"), library)?;
    // A linker script, since a copy of the kit may not keep a link.
    let script = format!("INPUT({})\n", install::SONAME);
    fs::write(kit.folder.join("c/prefix/lib/libgraphloop.so"), script)?;

    compat::kit(kit, &prefix)?;
    let installed = Installed { prefix, tools: Tools::fetch(&[CUDA, CUSPARSE])? };
    adopt::kit(kit, &installed, folder)?;
    kit.add_stripped(&programs::suite(&installed, folder)?, "c/suite")?;
    kit.add_stripped(&programs::pagerank(&installed, folder)?, "c/pagerank")?;
    kit.add_stripped(&programs::runtime(&installed, folder)?, "c/runtime")
}

impl Installed {
    /// A test that gets an empty folder. It is ignored, with the reason, if it lacks a tool.
    fn trial(
        self: &Arc<Self>,
        name: impl Into<String>,
        needs: &[&Tool],
        test: impl FnOnce(&Self, &Path) -> Result<()> + Send + 'static,
    ) -> Trial {
        let this = self.clone();
        let trial = Trial::test(name, move || {
            let folder = tempfile::tempdir_in(this.prefix.with_file_name(""))?;
            test(&this, folder.path()).map_err(|error| format!("{error:#}").into())
        });
        match needs.iter().find_map(|tool| self.tools.path(tool).err()) {
            Some(why) => trial.with_kind(why.to_string()).with_ignored_flag(true),
            None => trial,
        }
    }

    /// A compiler that finds the installed headers, and writes into `folder`.
    fn compiler(&self, program: impl AsRef<OsStr>, flags: &str, folder: &Path) -> Command {
        let mut compiler = command(program);
        compiler.current_dir(folder).args(flags.split_whitespace());
        compiler.arg("-I").arg(self.prefix.join("include"));
        compiler
    }

    fn nvcc(&self, toolkit: &Tool, flags: &str, folder: &Path) -> Result<Command> {
        let nvcc = self.tools.path(toolkit)?.join("bin/nvcc");
        Ok(self.compiler(nvcc, &format!("{NVCC_FLAGS} {flags}"), folder))
    }

    /// Runs a program that needs the shared library, and gives what it prints.
    fn output_of(&self, program: &mut Command) -> Result<String> {
        let output = program.env("LD_LIBRARY_PATH", self.prefix.join("lib")).output();
        let output = output.with_context(|| format!("cannot start {program:?}"))?;
        let [printed, errors] =
            [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
        ensure!(output.status.success(), "{program:?}: {}\n{printed}{errors}", output.status);
        Ok(printed.into_owned())
    }

    /// The functions of `graphloop.h`, each with its result type.
    fn functions(&self) -> Result<Vec<(String, String)>> {
        let header = fs::read_to_string(self.prefix.join("include/graphloop/graphloop.h"))?;
        let declared = |line: &str| {
            let is_function = !line.starts_with(['/', '#', ' ']) && !line.starts_with("typedef");
            let (head, _) = line.split_once('(').filter(|_| is_function)?;
            let (result, name) = head.rsplit_once([' ', '*'])?;
            Some((result.to_owned(), name.to_owned()))
        };
        Ok(header.lines().filter_map(declared).collect())
    }
}

/// A path within the C crate.
fn own(path: &str) -> PathBuf {
    root().join(CRATE).join(path)
}

fn succeeds(command: &mut Command) -> Result<()> {
    command.read().map(drop)
}
