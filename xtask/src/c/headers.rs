//! Compiles the headers with each compiler, mode and include order, with warnings as errors.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::{Installed, WARNINGS, own, succeeds};
use crate::tools::{CUDA, CUDA_12_2, HIP_CLANG, HIP_HEADERS, NVSHMEM, NVSHMEM_3_6, Tool};
use crate::workspace::{Run, root};

pub const FUSSY: &str = "-Wconversion -Wsign-conversion -Wcast-qual -Wundef";
pub const MODES: [&str; 5] = [
    "-rdc=false",
    "-rdc=false -DOURS_FIRST",
    "-rdc=true",
    "-rdc=true -DOURS_FIRST",
    "-rdc=true -DOURS_FIRST -DGRAPHLOOP_HOST_ONLY",
];

pub fn trials(c: &Arc<Installed>) -> Vec<Trial> {
    let mut trials = vec![
        c.trial("host headers define only our macros, and hold no device code", &[], hygiene),
        c.trial("the manual's C++ compiles", &[&CUDA], manual),
        c.trial("host.cpp: with HIP's headers", &[&HIP_HEADERS], with_hip),
        c.trial("NVSHMEM 3.6's own header needs -rdc", &[&CUDA, &NVSHMEM_3_6], needs_rdc),
    ];
    let languages = [("host.c", "c11"), ("host.cpp", "c++17"), ("host.cpp", "c++20")];
    for (source, standard) in languages {
        let compile = move |c: &Installed, compiler: &Path, folder: &Path| {
            let flags = format!("-std={standard} {WARNINGS} {FUSSY}");
            compiles(c.compiler(compiler, &flags, folder), source)
        };
        let name = |compiler| format!("{source}: {compiler} {standard}");
        trials.push(c.trial(name("cc"), &[], move |c, to| compile(c, Path::new("cc"), to)));
        trials.push(c.trial(name("clang"), &[&HIP_CLANG], move |c, to| {
            compile(c, c.tools.path(&HIP_CLANG)?, to)
        }));
    }
    for mode in MODES {
        for (version, toolkit) in [("13", &CUDA), ("12.2", &CUDA_12_2)] {
            let name = format!("device.cu: nvcc {version} {mode}");
            trials.push(c.trial(name, &[toolkit], move |c, to| {
                compiles(c.nvcc(toolkit, mode, to)?, "device.cu")
            }));
        }
    }
    for (version, nvshmem) in [("3.6", &NVSHMEM_3_6), ("3.9", &NVSHMEM)] {
        for mode in MODES {
            let name = format!("nvshmem.cu: NVSHMEM {version}, nvcc {mode}");
            trials.push(c.trial(name, &[&CUDA, nvshmem], move |c, to| {
                compiles(with_nvshmem(c, c.nvcc(&CUDA, mode, to)?, nvshmem)?, "nvshmem.cu")
            }));
        }
        let name = format!("nvshmem.cu: NVSHMEM {version}, c++ with the caller's own switches");
        trials.push(c.trial(name, &[&CUDA, nvshmem], move |c, to| own_switches(c, nvshmem, to)));
    }
    trials
}

fn compiles(mut compiler: Command, source: &str) -> Result<()> {
    succeeds(compiler.arg("-c").arg(own("tests/headers").join(source)))
}

fn with_nvshmem(c: &Installed, mut compiler: Command, nvshmem: &Tool) -> Result<Command> {
    compiler.arg("-isystem").arg(c.tools.path(nvshmem)?.join("include"));
    Ok(compiler)
}

fn manual(c: &Installed, folder: &Path) -> Result<()> {
    let page = fs::read_to_string(root().join("docs/c.md"))?;
    let blocks = page.split("```cpp\n").skip(1).filter_map(|rest| rest.split("```").next());
    let code: String = blocks.collect();
    ensure!(!code.is_empty(), "the page has no C++");
    let kernels = ["refresh(float*)", "sweep(float*, float*, int*)", "advance(float*, int)"];
    let kernels = kernels.map(|kernel| format!("__global__ void {kernel} {{}}\n")).concat();
    fs::write(folder.join("manual.cu"), kernels + &code)?;
    succeeds(&mut c.nvcc(&CUDA, "-c manual.cu", folder)?)
}

fn with_hip(c: &Installed, folder: &Path) -> Result<()> {
    let mut cxx = c.compiler("c++", &format!("-std=c++17 {WARNINGS}"), folder);
    cxx.args(["-D__HIP_PLATFORM_AMD__", "-isystem"]).arg(c.tools.path(&HIP_HEADERS)?);
    compiles(cxx, "host.cpp")
}

/// NVSHMEM's switch would mark its host functions `always_inline`, so this only checks syntax.
fn own_switches(c: &Installed, nvshmem: &Tool, folder: &Path) -> Result<()> {
    let switches =
        "-DCALLERS_SWITCHES -DNVSHMEM_HOSTLIB_ONLY=7 -DNVSHMEM_DEVICE_DECLARATIONS_ONLY=8";
    let flags = format!("-std=c++17 -fsyntax-only -DOURS_FIRST {switches} {WARNINGS} -x c++");
    let mut cxx = with_nvshmem(c, c.compiler("c++", &flags, folder), nvshmem)?;
    for include in ["include", "include/cccl"] {
        cxx.arg("-isystem").arg(c.tools.path(&CUDA)?.join(include));
    }
    compiles(cxx, "nvshmem.cu")
}

/// Shows that the matrix holds a release which breaks a build without our header.
fn needs_rdc(c: &Installed, folder: &Path) -> Result<()> {
    fs::write(folder.join("plain.cu"), "#include <nvshmem.h>\n")?;
    let mut nvcc = with_nvshmem(c, c.nvcc(&CUDA, "-c plain.cu", folder)?, &NVSHMEM_3_6)?;
    let output = nvcc.stdin(Stdio::null()).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let is_broken = !output.status.success() && errors.contains("nvshmemi_device_state_d");
    ensure!(is_broken, "it did not fail for want of the device's state: {errors}");
    Ok(())
}

/// Reads what the preprocessor takes from our own files, as nvcc's would.
fn hygiene(c: &Installed, folder: &Path) -> Result<()> {
    let mut cxx = c.compiler("c++", "-std=c++17 -E -dD -D__CUDACC__ -x c++ /dev/null", folder);
    let text = cxx.args(["-include", "graphloop/graphloop.hpp"]).read()?;
    let (prefix, mut is_ours, mut macros) = (c.prefix.display().to_string(), false, 0);
    for line in text.lines() {
        if line.starts_with("# ") {
            is_ours = line.contains(&prefix);
        } else if is_ours {
            let name = line.strip_prefix("#define ").or(line.strip_prefix("#undef "));
            ensure!(name.is_none_or(|name| name.starts_with("GRAPHLOOP_")), "a leak: {line}");
            let marks = ["__device__", "__global__", "__constant__"];
            ensure!(!marks.iter().any(|mark| line.contains(mark)), "device code: {line}");
            macros += usize::from(name.is_some());
        }
    }
    ensure!(macros > 0, "none of our lines was recognised");
    Ok(())
}
