//! Compiles `cuda_compat.h` against each toolkit, with warnings as errors.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::compat_toolkits::*;
use super::headers::{FUSSY, MODES};
use super::{Installed, WARNINGS, own, succeeds};
use crate::tools::{self, HIP_CLANG, ROCM_DEVICE_LIBS};
use crate::workspace::Run;

pub fn trials(c: &Arc<Installed>) -> Vec<Trial> {
    let mut trials = vec![c.trial("compat: it is empty in C, and with no toolkit", &[], is_empty)];
    let lacking = [CUDA_12_0, CUDA_12_2, SCALE_SHAPE, SCALE_SPARSE, HIP_6, HIP_7];
    for toolkit in lacking.into_iter().chain([CUDA_12_9, FORCED_12_9, NATIVE, FORCED]) {
        let name = |what| format!("compat: {what}, {}", toolkit.name);
        let needs = [toolkit.headers, &HIP_CLANG];
        trials.push(c.trial(name("c++ compiles host source"), &needs[..1], move |c, to| {
            host(c, &toolkit, Path::new("c++"), "c++11", to)
        }));
        trials.push(c.trial(name("clang compiles host source"), &needs, move |c, to| {
            host(c, &toolkit, c.tools.path(&HIP_CLANG)?, "c++20", to)
        }));
        trials.push(c.trial(name("no macro or device code leaks"), &needs[..1], move |c, to| {
            hygiene(c, &toolkit, to)
        }));
        if toolkit.is_hip() {
            let needs = [toolkit.headers, &HIP_CLANG, &ROCM_DEVICE_LIBS];
            trials.push(c.trial(name("clang compiles for gfx1100"), &needs, move |c, to| {
                for_amd(c, &toolkit, to)
            }));
        }
    }
    for (toolkit, nvcc) in [(CUDA_12_2, &tools::CUDA_12_2), (FORCED, &tools::CUDA)] {
        for mode in MODES {
            let name = format!("compat: nvcc {mode}, {}", toolkit.name);
            trials.push(c.trial(name, &[nvcc], move |c, to| {
                let flags = format!("-c -DWANTS_COMPAT {mode} {}", toolkit.defines);
                succeeds(c.nvcc(nvcc, &flags, to)?.arg(own("tests/compat/headers/device.cu")))
            }));
        }
    }
    trials
}

fn is_empty(c: &Installed, to: &Path) -> Result<()> {
    for language in ["c", "c++"] {
        let flags = format!("-E -P -nostdinc {WARNINGS} -x {language} /dev/null");
        let text = c.compiler("cc", &flags, to).args(WITH_HEADER).read()?;
        ensure!(text.trim().is_empty(), "as {language} it gave {text}");
    }
    Ok(())
}

fn host(c: &Installed, toolkit: &Toolkit, program: &Path, standard: &str, to: &Path) -> Result<()> {
    let source = toolkit.source(to)?.join("headers/host.cpp");
    let flags = format!("-std={standard} -c {WARNINGS} {FUSSY}");
    let compiler = || toolkit.compiler(c, program, &flags, to);
    let wants = toolkit.is_served.then_some("-DWANTS_COMPAT");
    succeeds(compiler()?.args(wants).args(WITH_HEADER).arg(&source))?;
    if toolkit.is_served && toolkit.defines != FORCED.defines {
        let errors = String::from_utf8(compiler()?.arg(&source).output()?.stderr)?;
        ensure!(errors.contains("GraphConditionalHandle"), "it needs no header: {errors}");
    }
    Ok(())
}

/// Reads what the preprocessor takes from our own files.
fn hygiene(c: &Installed, toolkit: &Toolkit, to: &Path) -> Result<()> {
    let flags = "-std=c++17 -E -dD -x c++ /dev/null";
    let text = toolkit.compiler(c, Path::new("c++"), flags, to)?.args(WITH_HEADER).read()?;
    let (prefix, mut is_ours) = (c.prefix.display().to_string(), false);
    let (mut macros, mut lines) = (BTreeSet::new(), 0);
    for line in text.lines() {
        let mut words = line.split([' ', '(']);
        match (words.next(), words.next()) {
            (Some("#"), _) => is_ours = line.contains(&prefix),
            _ if !is_ours || line.trim().is_empty() => {}
            (Some("#define"), Some(name)) => _ = macros.insert(name),
            (Some("#undef"), Some(name)) => _ = macros.remove(name),
            _ => lines += 1,
        }
    }
    ensure!(macros.remove("GRAPHLOOP_COMPAT") == toolkit.is_served, "it has {macros:?}");
    ensure!(toolkit.is_served || (macros.is_empty() && lines == 0), "it is not empty");
    let runtime = if toolkit.is_hip() { "hip" } else { "cuda" };
    macros.retain(|name| !name.starts_with(runtime));
    ensure!(macros.is_empty(), "these leak: {macros:?}");

    for entry in fs::read_dir(c.prefix.join("include/graphloop/cuda_compat"))? {
        let path = entry?.path();
        let text = fs::read_to_string(&path)?;
        let has_code = ["__device__", "__global__"].iter().any(|mark| text.contains(mark));
        ensure!(!has_code, "{} holds device code", path.display());
    }
    Ok(())
}

/// hipcc is this clang with the paths filled in.
fn for_amd(c: &Installed, toolkit: &Toolkit, to: &Path) -> Result<()> {
    let flags = "-std=c++17 -c -x hip --offload-arch=gfx1100 -nogpuinc -Wall -Wextra -Werror \
                 -DWANTS_COMPAT -include __clang_hip_runtime_wrapper.h";
    let libraries = c.tools.path(&ROCM_DEVICE_LIBS)?.display();
    // One pass at a time, since not every clang comes with the tool that bundles the two.
    for pass in ["--offload-host-only", "--offload-device-only --no-gpu-bundle-output"] {
        let flags = format!("{flags} {pass} -o device.o");
        let mut clang = toolkit.compiler(c, c.tools.path(&HIP_CLANG)?, &flags, to)?;
        clang.arg(format!("--rocm-device-lib-path={libraries}")).args(WITH_HEADER);
        succeeds(clang.arg(toolkit.source(to)?.join("headers/device.cu")))?;
    }
    let object = String::from_utf8_lossy(&fs::read(to.join("device.o"))?).into_owned();
    ensure!(object.contains("amdhsa--gfx1100") && object.contains("_Z6decide"), "it has no kernel");
    Ok(())
}
