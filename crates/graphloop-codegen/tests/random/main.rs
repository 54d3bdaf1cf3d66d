//! Builds the kernels of random programs for the host, and compares them with a plain evaluation.
//!
//! `GRAPHLOOP_SEEDS=a..b` runs other seeds.

mod programs;

use std::ffi::c_void;

use graphloop_codegen::{
    Device, HOST_PRELUDE, Kernel, Lanes, Layout, generate, generate_lanes, generate_ordinary,
};
use graphloop_driver::compile::HostLibrary;
use programs::Program;

type Imitate = unsafe extern "C" fn(*const *mut c_void, u64) -> i32;

fn device(seed: u64) -> Device {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut device = Device::new(5, [256, 8 << 10, 200 << 10][rng.usize(..3)]);
    let (blocks, threads) = ([1, 2, 3, 7][rng.usize(..4)], 32 << rng.u32(..3));
    device.layout = Some(Layout::new(blocks, threads, [0, 50, 500][rng.usize(..3)]));
    device.cluster = [1, 8][rng.usize(..2)];
    device.pause_cycles = [1, 20_000, 1 << 30][rng.usize(..3)];
    device
}

/// Whether the kernel gives the plain evaluation's outputs and counts, in two orders of its threads.
fn agrees(program: &Program, kernel: &Kernel, source: &str, seed: u64, lanes: Option<u32>) -> bool {
    let library = HostLibrary::build(&[HOST_PRELUDE, source].concat()).unwrap();
    // SAFETY: the prelude exports it with this signature.
    let imitate =
        unsafe { std::mem::transmute::<usize, Imitate>(library.symbol("imitate").unwrap()) };

    let (mut rng, count) = (fastrand::Rng::with_seed(seed), lanes.unwrap_or(1) as usize);
    let mut scratch = vec![0u64; kernel.scratch_bytes as usize / 8];
    (0..2).all(|order| {
        let filled = |size: usize| (0..count * size).map(|_| rng.i64(-99..99)).collect();
        let mut tensors: Vec<Vec<_>> = program.sizes().map(filled).collect();
        let of_lane =
            |tensor: &[i64], lane| tensor.chunks(tensor.len() / count).nth(lane).unwrap().to_vec();
        let inputs = |lane| tensors.iter().map(|tensor| of_lane(tensor, lane)).collect::<Vec<_>>();
        let wanted: Vec<_> = (0..count).map(|lane| program.evaluate(&inputs(lane))).collect();
        let mut paused = vec![0u32; kernel.blocks as usize + 1];
        let mut rows =
            vec![if lanes.is_some() { 77 } else { 0 }; kernel.counts * kernel.rows as usize];
        let own =
            [scratch.as_mut_ptr().cast(), paused.as_mut_ptr().cast(), rows.as_mut_ptr().cast()];
        let given: Vec<_> = tensors.iter_mut().map(|tensor| tensor.as_mut_ptr().cast()).collect();
        for launch in 0.. {
            let turn = if lanes.is_some() { launch.min(1) } else { launch };
            let arguments = [&own[..], &[std::ptr::without_provenance_mut(turn)], &given].concat();
            // SAFETY: each argument has the size that the kernel was generated for.
            if unsafe { imitate(arguments.as_ptr(), seed * 2 + order) } != 0 {
                return false;
            }
            if paused[0] == 0 && launch + 1 >= kernel.launches as usize {
                break;
            }
            paused[0] *= u32::from(lanes.is_none());
        }
        let total =
            |at: usize, sum: u64| if program.stops.contains(&at) { sum.min(1) } else { sum };
        let counts_agree = |at: usize| {
            let found = rows[at..].iter().step_by(kernel.counts).sum();
            total(at, found) == total(at, wanted.iter().map(|lane| lane.counts[at]).sum())
        };
        let is_right = |(at, (value, over)): (usize, &(usize, Option<usize>))| {
            (0..count).all(|lane| {
                of_lane(&tensors[over.unwrap_or(at)], lane) == wanted[lane].values[*value]
            })
        };
        (program.inputs.len()..).zip(&program.outputs).all(is_right)
            && (0..kernel.counts).all(counts_agree)
    })
}

#[test]
fn kernels_compute_what_their_programs_mean() {
    let seeds = std::env::var("GRAPHLOOP_SEEDS").unwrap_or("0..40".into());
    let (first, last) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..last.parse().unwrap() {
        let (program, device) = (Program::new(seed), device(seed));
        let kernel = generate(&program.text, &device).unwrap();
        let is_right = agrees(&program, &kernel, &kernel.source, seed, None);
        assert!(is_right, "seed {seed}, {device:?}\n{}\n{}", program.text, kernel.outline);
    }
}

#[test]
fn ordinary_kernels_compute_what_their_programs_mean() {
    let kernels = (0..).filter_map(|seed| {
        let program = Program::new(seed);
        Some((generate_ordinary(&program.text, &device(seed)).ok()?, program, seed))
    });
    let mut most_launches = 0;
    for (kernel, program, seed) in kernels.take(16) {
        let is_right = agrees(&program, &kernel, &kernel.source, seed, None);
        assert!(is_right, "seed {seed}\n{}\n{}", program.text, kernel.outline);
        most_launches = most_launches.max(kernel.launches);
    }
    assert!(most_launches > 2);
}

#[test]
fn each_lane_computes_what_the_program_means_for_its_own_inputs() {
    for seed in 0..12 {
        let (program, mut device) = (Program::new(seed), device(seed));
        let (threads, count) = [(1, 35), (32, 3)][seed as usize % 2];
        device.layout = Some(Layout::new(1, threads, 0));
        let lanes = Lanes { count, strides: program.sizes().map(|size| size as u64).collect() };
        let kernel = generate_lanes(&program.text, &device, &lanes).unwrap();
        let is_right = agrees(&program, &kernel, &kernel.source, seed, Some(count));
        assert!(is_right, "seed {seed}, {device:?}\n{}\n{}", program.text, kernel.outline);
    }
}

#[test]
fn the_imitation_notices_missing_barriers() {
    for barrier in [" block_barrier();\n", " grid_barrier((u32*)scratch, phase);\n"] {
        let is_noticed = |seed| {
            let program = Program::new(seed);
            let kernel = generate(&program.text, &device(seed)).unwrap();
            let (prelude, body) = kernel.source.split_once(" fused_kernel(").unwrap();
            let broken = [prelude, " fused_kernel(", &body.replace(barrier, ";\n")].concat();
            !kernel.pauses
                && body.contains(barrier)
                && !agrees(&program, &kernel, &broken, seed, None)
        };
        assert!((0..200).any(is_noticed), "{barrier}");
    }
}
