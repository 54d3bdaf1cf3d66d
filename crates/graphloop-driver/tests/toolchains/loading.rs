//! Loads real and fake libraries. A process loads each once, so every case has a child process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use graphloop_driver::{Image, RawFunction, RawStream, Result, cuda, hip};
use libtest_mimic::Trial;

use crate::compilers::{GUARDED, hiprtc, nvcc};
use crate::tools::{CUDA, Outcome, ROCM, path, run, trial, write};

/// Set for a child, to what it is to do.
pub const TASK: &str = "GRAPHLOOP_TEST_TASK";
pub const HIP: &str = "GRAPHLOOP_HIP_LIBRARY";
pub const HIPRTC: &str = "GRAPHLOOP_HIPRTC_LIBRARY";
const LIBCUDA: &str = "GRAPHLOOP_CUDA_LIBRARY";

/// The test's name, the fake driver's definitions, the task, and what the answer must hold.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &[&str])] = &[
    ("an_old_driver_is_named_with_the_version_needed", "VERSION=11080", "open 0", &["DriverTooOld", "CUDA 11.8", "CUDA 12.0"]),
    ("a_missing_symbol_is_named", "VERSION=12040 MISSING=\"cuGraphLaunch\"", "open 0", &["DriverTooOld", "has no cuGraphLaunch"]),
    ("a_driver_without_a_device_says_so", "VERSION=13000 INIT=100", "open 0", &["NoDevice: cuInit: CUDA_ERROR_NO_DEVICE"]),
    ("a_device_out_of_range_is_refused", "VERSION=13000", "open 1", &["NoDevice", "device 1", "has 1"]),
    ("cuda_12_0_opens_without_the_newer_features", "VERSION=12000", "open 0", &["Some((8, 0))", "conditional_nodes: false", "early_launch: false", "capture_to_graph: false"]),
    ("cuda_12_4_has_conditional_nodes_but_no_switch", "VERSION=12040", "open 0", &["conditional_nodes: true", "switch_nodes: false", "cooperative_bodies: false", "early_launch: true"]),
    ("cuda_13_has_switch_nodes", "VERSION=13000", "open 0", &["Some((9, 0))", "switch_nodes: true", "cooperative_bodies: true"]),
    ("under_mps_a_body_takes_no_cooperative_launch", "VERSION=13000 MPS=1", "open 0", &["conditional_nodes: true", "cooperative_bodies: false"]),
    ("a_stream_is_ours_in_our_context_or_a_green_one", "VERSION=13000", "streams", &["[true, true, false, true, false]"]),
    ("a_missing_optional_symbol_costs_only_its_feature", "VERSION=13000 MISSING=\"cuGraphConditionalHandleCreate\"", "open 0", &["conditional_nodes: false", "early_launch: true"]),
    ("our_context_stays_on_a_bare_thread_and_yields_to_another", "VERSION=12000", "contexts", &["set 7, set 9, push 7, pop 7, done"]),
    ("a_twin_gets_its_original_s_shared_memory_mode_first", "VERSION=13040", "attributes", &["kernel 2 gets 17, kernel 2 gets 8, kernel 2 gets 9, done"]),
    ("a_driver_without_that_mode_copies_the_other_attributes", "VERSION=13000", "attributes", &["7, kernel 2 gets 8, kernel 2 gets 9, done"]),
    ("the_driver_names_a_code_that_we_do_not_know", "VERSION=13000", "query", &["Other: cuStreamQuery: CUDA_ERROR_FUTURE"]),
    ("the_compiler_log_is_the_detail_of_a_bad_module", "VERSION=13000", "ptx bad", &["BadImage", "(line 1: bad)"]),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("a_missing_library_is_named_with_its_variable", &[], |scratch| {
            let absent = scratch.join("absent.so");
            for (task, variable) in [("open 0", LIBCUDA), ("hip-open", HIP)] {
                expect(&ask(task, (variable, &absent))?, &["NoDriver", "absent.so", variable])?;
            }
            Ok(())
        }),
        trial("a_library_that_is_not_hip_is_refused_by_a_symbol", &["cc"], |scratch| {
            let answer = ask("hip-open", (HIP, &fake_driver(scratch, "VERSION=13000")?))?;
            expect(&answer, &["DriverTooOld", "has no hipRuntimeGetVersion"])
        }),
        trial("the_real_hip_runtime_has_every_symbol_and_finds_no_device", &[ROCM], |_| {
            let runtime = path(ROCM).join("lib/libamdhip64.so");
            assert_eq!(ask("hip-symbols", (HIP, &runtime))?, "all");
            expect(&ask("hip-open", (HIP, &runtime))?, &["NoDevice", "hipErrorNoDevice"])
        }),
        trial("cubins_and_fatbins_reach_the_driver_only_whole", &[CUDA, "cc", "g++"], |scratch| {
            only_whole(scratch, &nvcc(scratch, ["-cubin", "-arch=sm_90"])?)?;
            only_whole(scratch, &nvcc(scratch, ["-fatbin", "-arch=sm_90"])?)
        }),
        trial("code_objects_reach_the_driver_only_whole", &[ROCM, "cc"], |scratch| {
            only_whole(scratch, &hiprtc(scratch, GUARDED, "gfx1100")?)
        }),
    ];
    trials.extend(CASES.iter().map(|&(name, definitions, task, wanted)| {
        trial(name, &["cc"], move |scratch| {
            expect(&ask(task, (LIBCUDA, &fake_driver(scratch, definitions)?))?, wanted)
        })
    }));
    trials
}

fn expect(answer: &str, wanted: &[&str]) -> Outcome {
    match wanted.iter().find(|part| !answer.contains(**part)) {
        Some(part) => Err(format!("{part:?} is not in {answer:?}").into()),
        None => Ok(()),
    }
}

fn fake_driver(scratch: &Path, definitions: &str) -> Outcome<PathBuf> {
    let source = write(scratch, "fake_cuda.c", include_str!("fake_cuda.c"))?;
    let library = scratch.join("libfake.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC"]).args(definitions.split(' ').map(|name| format!("-D{name}")));
    run(cc.arg(source).arg("-o").arg(&library))?;
    Ok(library)
}

fn only_whole(scratch: &Path, module: &[u8]) -> Outcome {
    let driver = fake_driver(scratch, "VERSION=13000")?;
    for (length, wanted) in [(module.len(), "loaded"), (module.len() - 1, "cut short")] {
        let file = write(scratch, "module", &module[..length])?;
        expect(&ask(&format!("binary {}", file.display()), (LIBCUDA, &driver))?, &[wanted])?;
    }
    Ok(())
}

/// What a child answers to a task, with one library variable set.
pub fn ask(task: &str, (variable, library): (&str, &Path)) -> Outcome<String> {
    let mut child = Command::new(env::current_exe()?);
    child.env_remove(HIP).env_remove(HIPRTC).env(variable, library).env(TASK, task);
    // So that a machine with an AMD GPU gives the same answers.
    Ok(run(child.env("HIP_VISIBLE_DEVICES", "-1"))?.trim().to_owned())
}

pub fn child(task: &str) {
    match perform(task) {
        Ok(answer) => println!("{answer}"),
        Err(error) => println!("{:?}: {error}", error.failure),
    }
}

fn perform(task: &str) -> Result<String> {
    // SAFETY: the driver is a fake, which follows no handle.
    let open = |ordinal| unsafe { cuda::open(ordinal) };
    let (verb, rest) = task.split_once(' ').unwrap_or((task, ""));
    Ok(match verb {
        "open" => format!("{:?}", open(rest.parse().unwrap())?.info()),
        "query" => open(0)?.stream_done(RawStream(0))?.to_string(),
        "ptx" => open(0)?.module_load(Image::Ptx(rest)).map(|_| "loaded")?.into(),
        "binary" => {
            open(0)?.module_load(Image::Binary(&fs::read(rest).unwrap())).map(|_| "loaded")?.into()
        }
        "attributes" => open(0)?
            .function_copy_attributes(RawFunction(2), RawFunction(1))
            .map(|()| "done")?
            .into(),
        "streams" => {
            let driver = open(0)?;
            let ours = [7, 8, 9, 0].map(|stream| driver.stream_is_ours(RawStream(stream)));
            // SAFETY: the fake takes any number for a context.
            unsafe { (cuda::sys::api()?.cuCtxSetCurrent)(9) };
            let ours = ours.into_iter().chain([driver.stream_is_ours(RawStream(0))]);
            format!("{:?}", ours.collect::<Result<Vec<_>>>()?)
        }
        "contexts" => {
            let driver = open(0)?;
            driver.stream_create()?;
            driver.stream_create()?;
            // SAFETY: the fake takes any number for a context.
            unsafe { (cuda::sys::api()?.cuCtxSetCurrent)(9) };
            driver.stream_create().map(|_| "done")?.into()
        }
        // SAFETY: the driver is only asked to describe itself.
        "hip-open" => format!("{:?}", unsafe { hip::open(0) }?.info()),
        "hip-copy" => crate::hidden::copy_kernels().map(|()| "done")?.into(),
        "hip-symbols" => hip::sys::api()?.hipGetFuncBySymbol.map_or("required", |_| "all").into(),
        "compile" => {
            let (architecture, file) = rest.split_once(' ').unwrap();
            let object = graphloop_driver::compile::rtc::code_object(
                &fs::read_to_string(file).unwrap(),
                architecture,
            )?;
            fs::write(file, object).unwrap();
            "ok".into()
        }
        _ => panic!("unknown task {task}"),
    })
}
