//! Rewrites what nvcc, NVRTC and Triton emit, and assembles the result.

#[path = "../common/mod.rs"]
mod common;
mod footprints;
mod members;
mod mutation;
mod toolkit;

use std::fs;

use common::{EARLY, PLAIN};
use graphloop_ptx::{Options, TwinInfo, decode, rewrite};
use libtest_mimic::{Arguments, Trial};
use toolkit::{fixture, machine_code, nvcc, nvrtc, ptxas};

/// A part of a kernel's name, the sizes of its parameters, and its twin under early launch.
type Expected = (&'static str, &'static [usize], Option<TwinInfo>);

const FULL: Option<TwinInfo> = Some(TwinInfo { early: true, foldable: true });
const NOT_EARLY: Option<TwinInfo> = Some(TwinInfo { early: false, foldable: true });
const NO_FOLD: Option<TwinInfo> = Some(TwinInfo { early: true, foldable: false });
const GUARD_ONLY: Option<TwinInfo> = Some(TwinInfo { early: false, foldable: false });

const EVERYDAY: &[Expected] = &[
    ("no_parameters", &[], FULL),
    ("scale", &[8, 8, 4, 4], FULL),
    ("by_value", &[1, 32, 2, 8], FULL),
    ("calls", &[8, 8, 4], FULL),
    ("reduce", &[8, 8, 4], FULL),
    ("scratch", &[8, 4], FULL),
    ("tables", &[8], FULL),
    ("callee_exits", &[8], NO_FOLD),
    ("samples", &[8, 8], NOT_EARLY),
    ("generic", &[8], FULL),
];

const STATEFUL: &[Expected] = &[
    ("hidden", &[8], FULL),
    ("counts", &[], FULL),
    ("weighs", &[8, 4], NOT_EARLY),
    ("indirect", &[8, 4], GUARD_ONLY),
    ("whole_grid", &[8], NOT_EARLY),
    ("crowded", &[8, 4088], None),
];

/// The kernels that can have a twin only in their own module.
const WITH_STATE: &[&str] = &["counts", "weighs", "indirect", "launches"];

const HOPPER: &[Expected] = &[
    ("plain", &[8], FULL),
    ("clustered", &[8], GUARD_ONLY),
    ("own_control", &[8], None),
    ("bulk_store", &[8], NO_FOLD),
    ("trims_registers", &[8], NO_FOLD),
];

/// Checks the verdicts, and that the twins assemble under each option.
fn check(bytes: &[u8], flags: &str, expected: &[Expected]) {
    let text = decode(bytes).unwrap();
    let own = rewrite(&text, &EARLY).unwrap().kernels;
    let foreign = rewrite(&text, &Options { foreign: true, ..EARLY }).unwrap().kernels;
    assert_eq!([own.len(), graphloop_ptx::validate(&text).unwrap().len()], [expected.len(); 2]);
    for (name, sizes, twin) in expected {
        let index = own.iter().position(|kernel| kernel.name.contains(name)).expect(name);
        assert_eq!(own[index].parameters.as_deref(), Some(*sizes), "{name}");
        assert_eq!(own[index].twin.clone().ok(), *twin, "{:?}", own[index]);
        let foreign = &foreign[index];
        assert_eq!(
            foreign.twin.clone().ok(),
            twin.filter(|_| !WITH_STATE.contains(name)),
            "{foreign:?}"
        );
    }
    for options in
        [PLAIN, EARLY, Options { fmad: false, ..EARLY }, Options { foreign: true, ..EARLY }]
    {
        let result = rewrite(&text, &options).unwrap();
        assert!(
            options.foreign || result.text.contains(text.split_once(".address_size").unwrap().1)
        );
        let cubin = ptxas(&result.text, &format!("-arch=sm_90a {flags}")).unwrap();
        for kernel in result.kernels.iter().filter(|kernel| kernel.twin.is_ok()) {
            assert!(!machine_code(&cubin, &format!("{}__graphloop_twin", kernel.name)).is_empty());
        }
    }
}

fn check_file(name: &str, expected: &[Expected]) {
    check(&fs::read(fixture(name)).unwrap(), "", expected);
}

fn device_side_launches() {
    let expected = [STATEFUL, &[("launches", &[], GUARD_ONLY)]].concat();
    check(&nvcc("stateful.cu", "-rdc=true"), "--compile-only", &expected);
}

fn the_shipped_control_kernels() {
    let text = graphloop_driver::control::ptx(false, 52);
    let result = rewrite(&text, &PLAIN).unwrap();
    assert!(result.kernels.iter().all(|kernel| kernel.twin.is_ok()), "{:?}", result.kernels);
    ptxas(&result.text, "-arch=sm_75").unwrap();
}

fn without_fmad_a_twin_is_the_code_of_ptxas_without_fmad() {
    let text = fs::read_to_string(fixture("triton_row_sum.ptx")).unwrap();
    let awkward = fs::read_to_string(fixture("awkward.ptx")).unwrap();
    for (text, kernel, fuses) in [(text, "row_sum", false), (awkward, "tangled", true)] {
        let code = |fmad, flag| {
            let twins = rewrite(&text, &Options { fmad, ..EARLY }).unwrap().text;
            let cubin = ptxas(&twins, &format!("-arch=sm_90 {flag}")).unwrap();
            machine_code(&cubin, &format!("{kernel}__graphloop_twin")).to_vec()
        };
        let unfused = code(true, "--fmad=false");
        assert!(code(false, "") == unfused, "{kernel}");
        assert!(!fuses || code(true, "") != unfused, "{kernel} has nothing to fuse");
    }
}

const WITH_TOOLKIT: &[(&str, fn())] = &[
    ("only_members_that_a_launch_uses_count", members::only_members_that_a_launch_uses_count),
    ("takes_nvcc", || check(&nvcc("everyday.cu", ""), "", EVERYDAY)),
    ("takes_nvcc_line_info", || {
        check(&nvcc("everyday.cu", "-lineinfo -src-in-ptx"), "-lineinfo", EVERYDAY)
    }),
    ("takes_nvcc_debug", || check(&nvcc("everyday.cu", "-G"), "-g", EVERYDAY)),
    ("takes_nvcc_module_state", || check(&nvcc("stateful.cu", ""), "", STATEFUL)),
    ("takes_nvcc_device_side_launches", device_side_launches),
    ("takes_nvcc_sm_90a", || check(&nvcc("hopper.cu", "-arch=sm_90a"), "", HOPPER)),
    ("takes_nvrtc", || check(&nvrtc("everyday.cu", c"-lineinfo"), "", EVERYDAY)),
    ("takes_triton_sum", || {
        check_file("triton_row_sum.ptx", &[("row_sum", &[8, 8, 4, 8, 8], FULL)])
    }),
    ("takes_triton_dot", || check_file("triton_product.ptx", &[("product", &[8; 5], FULL)])),
    ("takes_awkward_ptx", || {
        check_file("awkward.ptx", &[("bare", &[], FULL), ("tangled", &[8, 8], FULL)])
    }),
    ("footprints_of_optimised_code_are_exact", footprints::optimised_code_is_proved_exactly),
    ("footprints_of_debug_code_are_refused_or_cover", footprints::debug_code_is_refused_or_covered),
    ("needed_fields", footprints::only_the_fields_that_a_kernel_always_uses_are_needed),
    ("takes_the_shipped_control_kernels", the_shipped_control_kernels),
    (
        "without_fmad_a_twin_is_the_code_of_ptxas_without_fmad",
        without_fmad_a_twin_is_the_code_of_ptxas_without_fmad,
    ),
    (
        "ptxas_accepts_a_mutant_s_twins_if_it_accepted_the_mutant",
        mutation::ptxas_accepts_the_output_if_it_accepted_the_input,
    ),
];

fn main() {
    let trial = |name: &str, test: fn()| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let mut trials = vec![trial("damage_causes_no_panic", mutation::damage_causes_no_panic)];
    trials.extend(WITH_TOOLKIT.iter().map(|(name, test)| match toolkit::root() {
        Some(_) => trial(name, *test),
        None => {
            trial(name, *test).with_ignored_flag(true).with_kind("GRAPHLOOP_TEST_CUDA is not set")
        }
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
