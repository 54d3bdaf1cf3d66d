//! A launch allocates nothing, and a loop's memory depends on neither its trips nor its cap.

use std::time::Duration;

use graphloop::testing::Fault;
use graphloop::{Cancel, Graph, LaunchOptions, Loop, Stream};

use crate::expect::{count, harmless};
use crate::heap;
use crate::support::{Outcome, Rig, tests};

tests! {
    EachLowering:
        a_launch_allocates_nothing_on_the_host
        a_launch_creates_nothing_in_the_driver
        memory_grows_with_neither_the_trips_nor_the_cap;
}

/// More than a graph has slots for, so that each is used again.
const LAUNCHES: usize = 300;

/// A loop and a branch, launched until tuning has settled.
fn settled(rig: &Rig) -> Outcome<Graph> {
    let x = rig.stream.zeros(1)?;
    let graph = rig.capture(|s| {
        s.fill(&x, 0)?;
        count(rig, s, &x, 2)?;
        s.if_then("", &x, |s| rig.kernels.add(s, &x, 1))
    })?;
    while graph.is_tuning() {
        rig.run(&graph)?;
    }
    Ok(graph)
}

fn a_launch_allocates_nothing_on_the_host(rig: &Rig) -> Outcome {
    let test = |rig: &Rig| {
        let (graph, side) = (settled(rig)?, rig.device.stream()?);
        let plain = rig.capture(|s| rig.kernels.linger(s, Duration::ZERO))?;
        let limited = LaunchOptions::new().cancel(&Cancel::new()).timeout(Duration::from_secs(600));
        let round = || {
            let before = heap::allocations();
            for _ in 0..LAUNCHES / 2 {
                plain.launch(&rig.stream)?;
                graph.launch(&rig.stream)?;
                assert!(graph.launch_with(&side, &limited)?.finishes_within(Duration::MAX)?);
            }
            graphloop::Result::Ok(heap::allocations() - before)
        };
        // What the whole process shares is made once: the timeouts' thread and list, a lock's queue.
        let counts = [round()?, round()?, round()?];
        assert!(counts.contains(&0), "{counts:?}");
        let before = heap::allocations();
        // A report does allocate, which shows that the count works.
        rig.run(&graph)?;
        assert!(heap::allocations() > before);
        Ok(())
    };
    // The cpu backend allocates to queue its work, which is no part of this. A GPU's backend is.
    if rig.is_cpu() { harmless(rig, |rig, _| test(rig)) } else { test(rig) }
}

fn a_launch_creates_nothing_in_the_driver(rig: &Rig) -> Outcome {
    const CREATING: [&str; 6] = [
        "cuMemAlloc",
        "cuMemHostAlloc",
        "cuEventCreate",
        "cuStreamCreate",
        "cuGraphCreate",
        "cuGraphInstantiateWithParams",
    ];
    harmless(rig, |rig, faults| {
        let graph = settled(rig)?;
        for call in CREATING {
            faults.fail(Fault::named(call, Fault::UNKNOWN))?;
            for _ in 0..LAUNCHES / CREATING.len() {
                graph.launch(&rig.stream)?;
            }
            assert_eq!(rig.run(&graph)?.loops[0].iterations, 2);
            assert_eq!(faults.injected(), None);
        }
        Ok(())
    })
}

fn memory_grows_with_neither_the_trips_nor_the_cap(rig: &Rig) -> Outcome {
    const TRIPS: i32 = 500;
    harmless(rig, |rig, faults| {
        let (x, before) = (rig.stream.zeros::<i32>(1)?, faults.live().device_bytes);
        let mut sizes = Vec::new();
        for limits in [Loop::capped(1 << 20), Loop::capped(u64::MAX), Loop::unbounded()] {
            let step = |s: &Stream| rig.kernels.add(s, &x, -1);
            let graph = rig.capture_with(&rig.options().tuning(false), |s| {
                s.while_loop("", &x, limits.clone(), step).map(drop)
            })?;
            let built = faults.live();
            for trips in [1, TRIPS] {
                rig.stream.write(&x, &[trips])?;
                assert_eq!(rig.run(&graph)?.loops[0].iterations, trips as u64);
                assert_eq!(faults.live(), built);
            }
            sizes.push(built.device_bytes - before);
        }
        assert!(sizes.iter().all(|&size| size == sizes[0] && size < 4096), "{sizes:?}");
        Ok(())
    })
}
