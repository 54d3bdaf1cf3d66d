//! Builds and runs the test programs and the examples against an installed graphloop.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::{Installed, KERNELS, TARGETS, WARNINGS, own, succeeds};
use crate::tools::{CUDA, CUSPARSE, NVSHMEM, PYTHON};
use crate::workspace::{Run, command, on_path, root};

pub const EXAMPLE_PRINTS: &str = "1024 after 10 passes\n";

pub fn trials(c: &Arc<Installed>) -> Vec<Trial> {
    let mut pkg_config = c.trial("pkg-config links both libraries", &[], pkg_config);
    if on_path("pkg-config").is_none() {
        pkg_config = pkg_config.with_kind("needs pkg-config").with_ignored_flag(true);
    }
    vec![
        c.trial("the suite passes on the cpu backend", &[], suite_on_cpu),
        c.trial("the NVSHMEM example links", &[&CUDA, &NVSHMEM], nvshmem_example),
        c.trial("the cuSPARSE example links", &[&CUDA, &CUSPARSE], |c, to| {
            pagerank(c, to).map(drop)
        }),
        c.trial("the CUDA runtime's tests link", &[&CUDA], |c, to| runtime(c, to).map(drop)),
        c.trial("an outside CMake project builds and runs", &[&PYTHON], cmake),
        pkg_config,
        c.trial("the library exports what the header declares", &[], exports),
    ]
}

/// Builds the tests that need no toolkit, and so run on every backend.
pub fn suite(c: &Installed, folder: &Path) -> Result<PathBuf> {
    let functions = c.functions()?.into_iter().filter(|(result, _)| result == "graphloop_status");
    let list: String = functions.map(|(_, name)| format!("FUNCTION({name})\n")).collect();
    ensure!(!list.is_empty(), "graphloop.h declares no function");
    fs::write(folder.join("functions.inc"), list)?;

    let sources = |names: &'static [&str]| names.iter().map(|name| own("tests/suite").join(name));
    let mut cc = c.compiler("cc", &format!("-std=c11 -c {WARNINGS}"), folder);
    succeeds(cc.args(sources(&["harness.c", "flow.c", "misuse.c", "waits.c"])))?;
    let objects = "harness.o flow.o misuse.o waits.o";
    let flags = format!("-std=c++17 -I. {WARNINGS} -pthread -o suite {objects}");
    let mut cxx = c.compiler("c++", &flags, folder);
    cxx.args(sources(&["every_function.cpp", "lambdas.cpp", "reusable.cpp", "conditions.cpp"]));
    succeeds(cxx.arg("-L").arg(c.prefix.join("lib")).arg("-lgraphloop"))?;
    Ok(folder.join("suite"))
}

/// Builds the tests that use the CUDA runtime, and so need a GPU.
pub fn runtime(c: &Installed, folder: &Path) -> Result<PathBuf> {
    succeeds(c.compiler("cc", "-std=c11 -c", folder).arg(own("tests/suite/harness.c")))?;
    let mut nvcc = c.nvcc(&CUDA, &format!("{TARGETS} -o runtime harness.o"), folder)?;
    nvcc.arg(own("tests/suite/runtime.cu")).arg("-L").arg(c.tools.path(&CUDA)?.join("lib"));
    succeeds(nvcc.arg("-L").arg(c.prefix.join("lib")).arg("-lgraphloop"))?;
    Ok(folder.join("runtime"))
}

/// Builds the example with cuSPARSE and CUB, which needs a GPU.
pub fn pagerank(c: &Installed, folder: &Path) -> Result<PathBuf> {
    let (cuda, sparse) = (c.tools.path(&CUDA)?, c.tools.path(&CUSPARSE)?);
    let libraries = "-lgraphloop -l:libcusparse.so.12 -Xlinker=--allow-shlib-undefined";
    let mut nvcc = c.nvcc(&CUDA, &format!("-O2 -o pagerank {libraries}"), folder)?;
    nvcc.arg(own("examples/pagerank.cu")).arg("-isystem").arg(sparse.join("include"));
    for prefix in [cuda, sparse, &c.prefix] {
        nvcc.arg("-L").arg(prefix.join("lib"));
    }
    succeeds(&mut nvcc).map(|()| folder.join("pagerank"))
}

fn suite_on_cpu(c: &Installed, folder: &Path) -> Result<()> {
    let printed = c.output_of(command(suite(c, folder)?).arg("cpu").arg(root().join(KERNELS)))?;
    eprintln!("the suite: {}", printed.lines().last().unwrap_or_default());
    Ok(())
}

fn nvshmem_example(c: &Installed, folder: &Path) -> Result<()> {
    let cuda = c.tools.path(&CUDA)?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([cuda.join("bin")].into_iter().chain(env::split_paths(&inherited)))?;
    let mut build = command("bash");
    build.env("PATH", path).arg(own("examples/nvshmem/build.sh"));
    build.args([&c.prefix, c.tools.path(&NVSHMEM)?, folder]);
    succeeds(build.args(["-arch=sm_90", "-Werror=all-warnings", "-L"]).arg(cuda.join("lib")))
}

fn cmake(c: &Installed, folder: &Path) -> Result<()> {
    let cmake = || c.tools.expose(command("cmake"));
    let mut configure = cmake()?;
    configure.args(["-G", "Ninja", "-S"]).arg(own("examples")).arg("-B").arg(folder);
    // The imported target must raise this.
    configure.arg("-DCMAKE_CXX_STANDARD=11");
    c.output_of(configure.arg(format!("-DCMAKE_PREFIX_PATH={}", c.prefix.display())))?;
    c.output_of(cmake()?.arg("--build").arg(folder))?;
    for program in ["loop_c", "loop_cpp"] {
        let printed = command(folder.join(program)).env_remove("LD_LIBRARY_PATH").read()?;
        ensure!(printed == EXAMPLE_PRINTS, "{program} printed {printed:?}");
    }
    Ok(())
}

fn pkg_config(c: &Installed, folder: &Path) -> Result<()> {
    for (asked, library) in [(None, "-lgraphloop"), (Some("--static"), "-l:libgraphloop.a")] {
        let mut query = command("pkg-config");
        query.env("PKG_CONFIG_PATH", c.prefix.join("lib/pkgconfig"));
        let flags = query.args(["--cflags", "--libs", "graphloop"]).args(asked).read()?;
        let flags = format!("{WARNINGS} {}", flags.replace("-lgraphloop", library));
        let mut cc = command("cc");
        cc.arg(own("examples/loop.c")).arg("-o").arg(folder.join("loop"));
        succeeds(cc.args(flags.split_whitespace()))?;
        let printed = c.output_of(&mut command(folder.join("loop")))?;
        ensure!(printed == EXAMPLE_PRINTS, "with {library} it printed {printed:?}");
    }
    Ok(())
}

fn exports(c: &Installed, _: &Path) -> Result<()> {
    let mut nm = command("nm");
    let symbols =
        nm.args(["-D", "--defined-only"]).arg(c.prefix.join("lib/libgraphloop.so")).read()?;
    let exported = symbols.lines().filter_map(|line| line.rsplit(' ').next());
    // Those of cuda_compat.h are not for users to call.
    let exported: BTreeSet<_> =
        exported.filter(|name| !name.starts_with("graphloop_compat_")).map(Into::into).collect();
    let declared: BTreeSet<String> = c.functions()?.into_iter().map(|(_, name)| name).collect();
    let odd: Vec<_> = exported.symmetric_difference(&declared).collect();
    ensure!(odd.is_empty(), "these are in only one of the two: {odd:?}");
    Ok(())
}
