//! Compiles the control kernels, the device header and all portable source with real compilers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use graphloop_driver::control::{self, Builtin, Guard};
use libtest_mimic::Trial;

use crate::loading::{HIP, HIPRTC, ask};
use crate::tools::{CUDA, HIP_HEADERS, Outcome, ROCM, own, path, run, trial, write};

const CLANG: &str = "GRAPHLOOP_TEST_HIP_CLANG";
const PORTABLE: &str = "// Portable: CUDA and HIP";
pub const GUARDED: &str = include_str!("guarded.cu");

/// Each architecture, with its number in the flags of an ELF header.
const ARCHITECTURES: [(&str, u8); 3] = [("gfx1100", 0x41), ("gfx90a", 0x3f), ("gfx942", 0x4c)];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("hiprtc_errors_carry_the_log", &[ROCM], |scratch| {
            let error =
                hiprtc(scratch, "__global__ void k() { undeclared(); }", "gfx1100").unwrap_err();
            let error = error.message().unwrap();
            assert!(error.starts_with("BadImage") && error.contains("'undeclared'"), "{error}");
            Ok(())
        }),
        trial("guard_has_the_layout_and_default_that_the_build_looks_for", &["g++"], guard_layout),
        trial("device_header_defines_only_its_one_macro", &["g++"], device_macros),
        trial("guard_macro_waits_only_from_sm_90", &[CUDA, "g++"], guard_under_nvcc),
        trial("guard_macro_compiles_as_hip", &[CLANG, HIP_HEADERS], guard_under_clang),
        trial(
            "hip_on_cuda_has_every_symbol_and_compiles_our_kernels",
            &[CUDA, HIP_HEADERS, "g++"],
            hip_on_cuda,
        ),
    ];
    for (architecture, number) in ARCHITECTURES {
        trials.push(trial(
            format!("control_kernels_compile_for_{architecture}"),
            &[ROCM],
            move |scratch| {
                let object = hiprtc(scratch, control::SOURCE, architecture)?;
                assert_eq!(object[48], number);
                for kernel in Builtin::ALL {
                    assert!(
                        holds(&object, &format!("{}.kd", kernel.name())),
                        "{kernel:?} is missing"
                    );
                }
                Ok(())
            },
        ));
        trials.push(trial(
            format!("portable_sources_compile_for_{architecture}"),
            &[ROCM],
            move |scratch| {
                let sources = portable_sources()?;
                assert!(sources.iter().any(|(_, source)| source == GUARDED));
                for (file, source) in sources {
                    let object = hiprtc(scratch, &source, architecture).map_err(|error| {
                        format!("{}: {}", file.display(), error.message().unwrap())
                    })?;
                    assert_eq!(object[48], number);
                }
                Ok(())
            },
        ));
    }
    trials
}

fn holds(object: &[u8], text: &str) -> bool {
    object.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Compiles with the real hiprtc, found beside the runtime.
pub fn hiprtc(scratch: &Path, source: &str, architecture: &str) -> Outcome<Vec<u8>> {
    compile(scratch, source, architecture, (HIP, &path(ROCM).join("lib/libamdhip64.so")))
}

fn compile(
    scratch: &Path,
    source: &str,
    architecture: &str,
    library: (&str, &Path),
) -> Outcome<Vec<u8>> {
    let file = write(scratch, "source", source)?;
    match ask(&format!("compile {architecture} {}", file.display()), library)?.as_str() {
        "ok" => Ok(fs::read(file)?),
        error => Err(error.into()),
    }
}

fn portable_sources() -> Outcome<Vec<(PathBuf, String)>> {
    let mut pending = Vec::new();
    for member in fs::read_dir(own(".."))? {
        let member = member?.path();
        pending.extend(["kernels", "examples", "tests", "src"].map(|folder| member.join(folder)));
    }
    let mut sources = Vec::new();
    while let Some(next) = pending.pop() {
        if next.is_dir() {
            for entry in fs::read_dir(next)? {
                pending.push(entry?.path());
            }
        } else if next.extension().is_some_and(|extension| extension == "cu") {
            let source = fs::read_to_string(&next)?;
            if source.starts_with(PORTABLE) {
                sources.push((next, source));
            }
        }
    }
    Ok(sources)
}

fn guard_layout(scratch: &Path) -> Outcome {
    let Guard { word: 0, low, span } = Guard::MARKER else { panic!("the marker has a word") };
    let (size, at_low, at_span) =
        (size_of::<Guard>(), std::mem::offset_of!(Guard, low), std::mem::offset_of!(Guard, span));
    let source = format!(
        "{}\n#include <cstddef>\nusing graphloop::Guard;\nconstexpr Guard guard{{}};
        static_assert(!guard.word && guard.low == {low} && guard.span == {span}, \"\");
        static_assert(sizeof guard == {size} && offsetof(Guard, low) == {at_low} && offsetof(Guard, span) == {at_span}, \"\");",
        graphloop_driver::DEVICE_HEADER,
    );
    let file = write(scratch, "layout.cpp", source)?;
    run(Command::new("g++").args(["-std=c++11", "-fsyntax-only"]).arg(file)).map(drop)
}

fn device_macros(scratch: &Path) -> Outcome {
    let header = write(scratch, "header.cpp", graphloop_driver::DEVICE_HEADER)?;
    let blank = write(scratch, "blank.cpp", "")?;
    let added = |flags: &[&str]| -> Outcome<Vec<String>> {
        let macros = |file| run(Command::new("g++").args(["-E", "-dM"]).args(flags).arg(file));
        let (before, after) = (macros(&blank)?, macros(&header)?);
        let new = after.lines().filter(|line| !before.lines().any(|old| old == *line));
        Ok(new.map(|line| line.split([' ', '(']).nth(1).unwrap().to_owned()).collect())
    };
    assert_eq!(added(&["-D__CUDACC__"])?, ["GRAPHLOOP_GUARD"]);
    assert_eq!(added(&["-D__CUDACC__", "-DGRAPHLOOP_HOST_ONLY"])?, [""; 0]);
    Ok(())
}

/// A folder with the device header, which is there also where the test runs without the source.
fn include_folder(scratch: &Path) -> Outcome<&Path> {
    fs::create_dir_all(scratch.join("graphloop"))?;
    write(scratch, "graphloop/device.cuh", graphloop_driver::DEVICE_HEADER)?;
    Ok(scratch)
}

/// Compiles the guarded kernel with nvcc, and returns the output.
pub fn nvcc(scratch: &Path, flags: [&str; 2]) -> Outcome<Vec<u8>> {
    let (source, output) = (write(scratch, "guarded.cu", GUARDED)?, scratch.join("output"));
    let mut nvcc = Command::new(path(CUDA).join("bin/nvcc"));
    nvcc.args(flags).args(["-Werror", "all-warnings", "-I"]).arg(include_folder(scratch)?);
    run(nvcc.arg(source).arg("-o").arg(&output))?;
    Ok(fs::read(output)?)
}

fn guard_under_nvcc(scratch: &Path) -> Outcome {
    assert!(!holds(&nvcc(scratch, ["-ptx", "-arch=sm_80"])?, "griddepcontrol"));
    let ptx = String::from_utf8(nvcc(scratch, ["-ptx", "-arch=sm_90"])?)?;
    let (before, after) = ptx.split_once("griddepcontrol.wait").ok_or("there is no wait")?;
    assert!(!before.contains("ld.global") && after.contains("ld.global.u32"), "{ptx}");
    assert!(!ptx.contains("ld.global.nc"), "{ptx}");
    Ok(())
}

/// hipcc is this clang with the paths filled in.
fn guard_under_clang(scratch: &Path) -> Outcome {
    let mut clang = Command::new(path(CLANG));
    clang.args(["-x", "hip", "--offload-arch=gfx1100", "-nogpuinc", "-nogpulib", "-fsyntax-only"]);
    clang.args(["-include", "__clang_hip_runtime_wrapper.h", "-Wall", "-Werror", "-isystem"]);
    clang.arg(path(HIP_HEADERS)).arg("-I").arg(include_folder(scratch)?);
    let source = format!("#include <hip/hip_runtime.h>\n{GUARDED}");
    run(clang.arg(write(scratch, "guarded.hip", source)?)).map(drop)
}

/// This is also the check of the device header under NVRTC.
fn hip_on_cuda(scratch: &Path) -> Outcome {
    let library = scratch.join("libhip_on_cuda.so");
    run(Command::new("sh").arg(own("tests/hip_on_cuda/build.sh")).arg(&library))?;
    assert_eq!(ask("hip-symbols", (HIP, &library))?, "all");
    for (source, kernel) in [(control::SOURCE, Builtin::Step.name()), (GUARDED, "double_all")] {
        assert!(holds(&compile(scratch, source, "sm_90", (HIPRTC, &library))?, kernel));
    }
    Ok(())
}
