//! Long runs with flat memory, and the time that a cancel takes. They print what they measure.
//!
//! The driver counts device memory for all processes, so these need the GPU to themselves.

use std::time::{Duration, Instant};

use graphloop::testing::{Faults, Resources};
use graphloop::{Buffer, Cancel, LaunchOptions, Loop, Lowering, Result, Stop, Stream, Update};

use crate::cancelling::Endless;
use crate::expect::{driver, in_a_child};
use crate::heap;
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachTarget:
        launches_keep_memory_flat
        recording_updating_and_dropping_keep_memory_flat;
    CudaLowerings:
        time_from_a_cancel_to_the_end_of_the_launch;
}

const LAUNCHES: usize = 100_000;
const CYCLES: usize = 10_000;
/// The cpu backend does this much less.
const CPU_SHARE: usize = 50;

/// Bytes in use: of Rust's heap, of the process (which takes in the driver's), and of the device.
fn memory(rig: &Rig) -> Outcome<[i64; 3]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let resident: i64 = resident.expect("VmRSS").trim_end_matches("kB").trim().parse()?;
    Ok([heap::live_bytes() as i64, resident << 10, driver(&rig.device).memory_in_use()? as i64])
}

/// Runs a test in a process of its own, so that all the memory is its own.
fn alone(rig: &Rig, test: impl FnOnce(&Rig, &Faults) -> Outcome) -> Outcome {
    need(cfg!(target_os = "linux"), "it reads the process's memory from /proc")?;
    need(rig.is_cpu() || rig.device.features().switch_nodes, "long, and run on cuda::full")?;
    in_a_child(&[], || {
        let (rig, faults) = rig.instrumented()?;
        test(&rig, &faults)?;
        rig.device.take_background_error().map_or(Ok(()), Err)?;
        drop(rig);
        Ok(faults.check_released(Resources::default())?)
    })
}

/// Takes some steps to fill the pools, then `steps` more, and asserts that memory is flat.
fn soak(rig: &Rig, what: &str, steps: usize, mut run: impl FnMut(usize) -> Outcome) -> Outcome {
    run(steps / 25)?;
    let steps = if rig.is_cpu() { steps / CPU_SHARE } else { steps };
    let (before, start) = (memory(rig)?, Instant::now());
    run(steps)?;
    let (time, after) = (start.elapsed(), memory(rig)?);
    let [heap, resident, device] = std::array::from_fn(|index| after[index] - before[index]);
    eprintln!(
        "{steps} {what} in {time:.1?}: heap {heap:+} B, resident {:+} KiB, device {:+} KiB",
        resident >> 10,
        device >> 10
    );
    // The slack is for queues that double once, and for the driver's pages and blocks.
    assert!(heap < 64 << 10 && resident < 4 << 20 && device <= 2 << 20);
    Ok(())
}

fn lowerings(rig: &Rig) -> Vec<Lowering> {
    Lowering::ALL.iter().copied().filter(|&lowering| rig.device.allows(lowering)).collect()
}

/// Adds `by` to `total` three times in a loop, and once in a branch.
fn program(rig: &Rig, s: &Stream, [x, total]: [&Buffer<i32>; 2], by: i32) -> Result<()> {
    let pass = |s: &Stream| rig.kernels.add(s, total, by).and(rig.kernels.add(s, x, 1));
    s.fill(x, 0)?;
    s.while_loop("", x.less(3), Loop::capped(4), pass)?;
    s.if_then("", x, |s| rig.kernels.add(s, total, by))
}

fn launches_keep_memory_flat(rig: &Rig) -> Outcome {
    alone(rig, |rig, faults| {
        let (s, side) = (&rig.stream, rig.device.stream()?);
        let (x, total) = (s.zeros(1)?, s.zeros(1)?);
        let mut graphs = Vec::new();
        for lowering in lowerings(rig) {
            let options = rig.options().lowering(lowering);
            let graph = s.capture_with(&options, |s| program(rig, s, [&x, &total], 1))?;
            while graph.is_tuning() {
                rig.run(&graph)?;
            }
            graphs.push(graph);
        }
        let limited = LaunchOptions::new().cancel(&Cancel::new()).timeout(Duration::from_secs(600));
        let mut live = None;
        soak(rig, "launches", LAUNCHES, |launches| {
            let each = launches / graphs.len();
            s.write(&total, &[0])?;
            for graph in &graphs {
                for launch in 1..each {
                    match launch % 1000 {
                        0..100 => assert!(graph.launch_with(&side, &limited)?.wait()?.converged()),
                        _ => drop(graph.launch(s)?),
                    }
                }
                assert_eq!(rig.run(graph)?.loops[0].iterations, 3);
            }
            assert_eq!(s.read(&total)?, [(4 * each * graphs.len()) as i32]);
            // The first time, this only waits for tuning's losers to be freed.
            Ok(faults.check_released(*live.get_or_insert_with(|| faults.live()))?)
        })
    })
}

fn recording_updating_and_dropping_keep_memory_flat(rig: &Rig) -> Outcome {
    alone(rig, |rig, faults| {
        let (s, lowerings) = (&rig.stream, lowerings(rig));
        let (x, total) = (s.zeros(1)?, s.zeros(1)?);
        let before = faults.live();
        soak(rig, "cycles", CYCLES, |cycles| {
            s.write(&total, &[0])?;
            for (cycle, &lowering) in lowerings.iter().cycle().take(cycles).enumerate() {
                let options = rig.options().lowering(lowering);
                let graph = s.capture_with(&options, |s| program(rig, s, [&x, &total], 1))?;
                graph.launch(s)?;
                let update = graph.update(s, |s| program(rig, s, [&x, &total], 10))?;
                assert_eq!(update == Update::InPlace, rig.device.features().update_in_place);
                let run = graph.launch(s)?;
                // Now and then it is dropped while it runs.
                if cycle % 7 != 0 {
                    assert!(run.wait()?.converged());
                }
            }
            assert_eq!(s.read(&total)?, [44 * cycles as i32]);
            Ok(faults.check_released(before)?)
        })
    })
}

/// From just before `Cancel::cancel` on another thread until `wait` has returned.
fn time_from_a_cancel_to_the_end_of_the_launch(rig: &Rig) -> Outcome {
    const TRIALS: u64 = 100;
    need(rig.device.features().switch_nodes, "measured on cuda::full")?;
    let (graph, mut times) = (Endless::new(rig)?.graph, Vec::new());
    for trial in 0..TRIALS {
        let cancel = Cancel::new();
        let options = LaunchOptions::new().cancel(&cancel);
        let (report, time) = std::thread::scope(|scope| {
            let asked = scope.spawn(|| {
                std::thread::sleep(Duration::from_micros(2000 + 37 * trial));
                let asked = Instant::now();
                cancel.cancel();
                asked
            });
            let report = graph.launch_with(&rig.stream, &options).and_then(|run| run.wait());
            (report, Instant::now() - asked.join().unwrap())
        });
        assert_eq!(report?.loops[0].stop, Stop::Cancelled);
        times.push(time);
    }
    times.sort();
    let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
    eprintln!(
        "{TRIALS} cancels under {}: median {median:.0?}, longest {longest:.0?}",
        rig.lowering
    );
    Ok(())
}
