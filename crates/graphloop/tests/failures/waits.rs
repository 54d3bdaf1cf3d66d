//! Nothing in the background holds up a caller, and every wait can be ended.
//!
//! A call that stalls does so until the endless loop beside it times out. So no test here reads a
//! clock: each asks whether that loop is still running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use graphloop::testing::Fault;
use graphloop::{
    Buffer, Cancel, ErrorKind, Graph, LaunchOptions, Loop, Lowering, Options, Result, Run, Stop,
    Stream, Update, internal,
};

use crate::expect::{count, harmless, need_distinct_target, refused};
use crate::heap;
use crate::support::{Outcome, Rig, eventually, kernels, need, tests};

tests! {
    EachLowering:
        no_release_waits_for_an_endless_loop
        a_value_is_kept_until_its_last_launch_ends_and_no_longer
        a_launch_that_races_an_update_is_right_or_refused;
    EachTarget:
        tuning_goes_on_beside_an_endless_loop
        rival_plans_are_built_on_another_thread
        the_backlog_stays_small_on_a_device_that_is_never_idle
        graphs_can_be_recorded_beside_an_endless_loop_up_to_a_limit
        auto_records_any_number_of_graphs_beside_an_endless_loop
        memory_in_the_backlog_is_freed_when_memory_is_short
        a_timeout_and_a_cancel_reach_a_launch_that_waits_for_a_slot
        nothing_waits_for_ever_behind_another_threads_host_launch
        an_interrupt_ends_every_wait;
    CpuProfiles:
        the_backlog_has_a_limit_beside_an_endless_loop
        a_long_chain_of_inserted_graphs_is_dropped;
}

/// Ends a loop that a stalled call is waiting for.
const WATCHDOG: Duration = Duration::from_secs(40);
const SOON: Duration = Duration::from_millis(5);

/// A graph whose loop never ends, and spares the host's cores.
fn endless(rig: &Rig, stream: &Stream, lowering: Lowering) -> Result<Graph> {
    let flag = stream.upload(&[1u8])?;
    stream.capture_with(&Options::new().lowering(lowering), |s| {
        let body = |s: &Stream| rig.kernels.linger(s, Duration::from_millis(1));
        s.while_loop("", &flag, Loop::unbounded(), body).map(drop)
    })
}

/// Runs `test` while another thread's endless loop runs, which must outlast it.
pub fn beside_an_endless_loop<T>(rig: &Rig, test: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    need_distinct_target(rig)?;
    let (stream, cancel) = (rig.device.stream()?, Cancel::new());
    let graph =
        endless(rig, &stream, if on_device(rig) { Lowering::Native } else { Lowering::Host })?;
    let options = LaunchOptions::new().cancel(&cancel).timeout(WATCHDOG);
    std::thread::scope(|scope| {
        let running = scope.spawn(|| graph.launch_with(&stream, &options)?.wait());
        await_launch(rig);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
        let outlasted = internal::if_idle(&rig.device, || ()).is_none();
        cancel.cancel();
        assert_eq!(running.join().unwrap()?.loops[0].stop, Stop::Cancelled);
        assert!(outlasted, "a call waited for the endless loop");
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn on_device(rig: &Rig) -> bool {
    rig.device.allows(Lowering::Native)
}

fn need_device_loops(rig: &Rig) -> Outcome {
    need(on_device(rig), "under host, a launch returns only when its loops have ended")
}

fn await_launch(rig: &Rig) {
    eventually(|| internal::if_idle(&rig.device, || ()).is_none());
}

/// Counts `x` from 0 up to `to`.
pub fn recount(rig: &Rig, s: &Stream, x: &Buffer<i32>, to: i32) -> Result<()> {
    s.fill(x, 0).and(count(rig, s, x, to))
}

fn no_release_waits_for_an_endless_loop(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, module) = (rig.stream.zeros(1)?, rig.device.load(&kernels::source())?);
        let [idle, busy, updated] = [(); 3].map(|()| rig.capture(|s| recount(rig, s, &x, 3)));
        let (idle, busy, updated) = (idle?, busy?, updated?);
        let buffer = rig.stream.zeros::<u8>(1 << 20)?;
        let before = faults.live();
        beside_an_endless_loop(rig, || {
            drop((idle, buffer, module));
            drop((busy.launch(&rig.stream)?, busy));
            for loops in [2, 1, 2] {
                updated.launch(&rig.stream)?;
                let work = |s: &Stream| (0..loops).try_for_each(|_| recount(rig, s, &x, 5));
                assert!(matches!(updated.update(&rig.stream, work)?, Update::Rebuilt(_)));
            }
            // Time for a release in the background to get in the way.
            std::thread::sleep(SOON);
            assert_eq!(rig.run(&updated)?.loops[1].iterations, 5);
            Ok(())
        })?;
        // With no further call.
        eventually(|| faults.live().modules < before.modules);
        Ok(())
    })
}

fn a_value_is_kept_until_its_last_launch_ends_and_no_longer(rig: &Rig) -> Outcome {
    need(on_device(rig) && rig.lowering != Lowering::Host, "the launch would not return")?;
    let flag = rig.stream.upload(&[1u8])?;
    let record = |s: &Stream, value: &Arc<()>| {
        s.keep_alive(value.clone())?;
        let body = |s: &Stream| rig.kernels.linger(s, Duration::from_micros(100));
        s.while_loop("", &flag, Loop::unbounded(), body).map(drop)
    };
    beside_an_endless_loop(rig, || {
        let ([first, unused, last], cancel) = ([(); 3].map(Arc::new), Cancel::new());
        let options = LaunchOptions::new().cancel(&cancel).timeout(WATCHDOG);
        let graph = rig.capture(|s| record(s, &first))?;
        graph.launch_with(&rig.stream, &options)?;
        graph.update(&rig.stream, |s| record(s, &unused))?;
        graph.update(&rig.stream, |s| record(s, &last))?;
        graph.launch_with(&rig.stream, &options)?;
        drop(graph);
        std::thread::sleep(SOON);
        assert_eq!([&first, &unused, &last].map(Arc::strong_count), [2, 1, 2]);
        cancel.cancel();
        eventually(|| [&first, &last].map(Arc::strong_count) == [1, 1]);
        Ok(())
    })
}

fn a_launch_that_races_an_update_is_right_or_refused(rig: &Rig) -> Outcome {
    let (x, done) = (rig.stream.zeros(1)?, AtomicBool::new(false));
    let graph = rig.capture(|s| recount(rig, s, &x, 5))?;
    let launch = || {
        while !done.load(Ordering::Relaxed) {
            match graph.launch(&rig.stream) {
                Ok(run) => assert_eq!(run.wait().unwrap().loops[0].iterations, 5),
                refusal => _ = refused(refusal, ErrorKind::Capture).says("into a capture"),
            }
            std::thread::yield_now();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(launch);
        scope.spawn(launch);
        let update = |_| {
            std::thread::sleep(Duration::from_micros(300));
            graph.update(&rig.stream, |s| recount(rig, s, &x, 5)).map(drop)
        };
        let updated = (0..60).try_for_each(update);
        done.store(true, Ordering::Relaxed);
        Ok(updated?)
    })
}

fn tuning_goes_on_beside_an_endless_loop(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| recount(rig, s, &x, 9))?;
        beside_an_endless_loop(rig, || {
            while graph.is_tuning() {
                rig.run(&graph)?;
            }
            std::thread::sleep(SOON);
            assert_eq!(rig.run(&graph)?.loops[0].iterations, 9);
            assert!(graph.explain().tuning.is_some_and(|text| text.starts_with("tuned: ")));
            Ok(())
        })
    })
}

fn rival_plans_are_built_on_another_thread(rig: &Rig) -> Outcome {
    need_device_loops(rig)?;
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| recount(rig, s, &x, 9))?;
        let (before, mut most) = (faults.live().executables, 0);
        while faults.live().executables == before {
            let allocations = heap::allocations();
            graph.launch(&rig.stream)?.finishes_within(Duration::MAX)?;
            most = most.max(heap::allocations() - allocations);
            internal::testing::await_rivals(&graph);
        }
        // To plan and build even one rival takes hundreds.
        assert!(most < 40, "{most} allocations in one launch");
        Ok(())
    })
}

fn the_backlog_stays_small_on_a_device_that_is_never_idle(rig: &Rig) -> Outcome {
    const BUFFERS: usize = 3000;
    harmless(rig, |rig, faults| {
        let buffers =
            (0..BUFFERS).map(|_| rig.stream.zeros::<u8>(1)).collect::<Result<Vec<_>>>()?;
        let graph = rig.capture(|s| rig.kernels.linger(s, 2 * SOON))?;
        let (mut last, mut most) = (graph.launch(&rig.stream)?, 0);
        let (others, mut buffers) =
            (faults.live().device_allocations - BUFFERS, buffers.into_iter());
        while buffers.len() > 0 {
            std::mem::replace(&mut last, graph.launch(&rig.stream)?).wait()?;
            buffers.by_ref().take(50).for_each(drop);
            most = most.max(faults.live().device_allocations - others - buffers.len());
        }
        assert!((50..BUFFERS / 2).contains(&most), "{most} buffers were waiting to be freed");
        Ok(())
    })
}

fn the_backlog_has_a_limit_beside_an_endless_loop(rig: &Rig) -> Outcome {
    need(rig.device.features().switch_nodes, "slow, and the same on every driver")?;
    harmless(rig, |rig, _| {
        beside_an_endless_loop(rig, || {
            let failed = (0..10_000).try_for_each(|_| internal::allocate(&rig.device, 1).map(drop));
            refused(failed, ErrorKind::OutOfMemory).says("while a launch is under way");
            Ok(())
        })?;
        Ok(rig.stream.zeros::<u8>(1).map(drop)?)
    })
}

fn graphs_can_be_recorded_beside_an_endless_loop_up_to_a_limit(rig: &Rig) -> Outcome {
    need(rig.device.features().switch_nodes, "slow, and the same with any conditional nodes")?;
    harmless(rig, |rig, _| {
        let (x, options) = (rig.stream.zeros(1)?, Options::new().lowering(Lowering::Native));
        let record = || rig.stream.capture_with(&options, |s| recount(rig, s, &x, 3));
        beside_an_endless_loop(rig, || {
            let recorded = (0..2000).take_while(|_| record().is_ok()).count();
            refused(record(), ErrorKind::OutOfMemory).says("under way");
            assert!(recorded >= 30, "{recorded}");
            Ok(())
        })?;
        assert_eq!(rig.run(&record()?)?.loops[0].iterations, 3);
        Ok(())
    })
}

fn auto_records_any_number_of_graphs_beside_an_endless_loop(rig: &Rig) -> Outcome {
    need_device_loops(rig)?;
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros(1)?;
        let up_to = |s: &Stream, to| {
            s.while_loop("", x.less(to), Loop::unbounded(), |s| rig.kernels.add(s, &x, 1)).map(drop)
        };
        let record = || rig.capture(|s| s.fill(&x, 0).and(up_to(s, 3)).and(up_to(s, 4)));
        let is_hosted = |graph: &Graph| graph.explain().to_string().contains("no room");
        let hosted = beside_an_endless_loop(rig, || {
            while !is_hosted(&record()?) {}
            (0..50).try_for_each(|_| record().map(drop))?;
            let graph = record()?;
            assert_eq!(rig.run(&graph)?.loops[0].iterations, 3);
            Ok(graph)
        })?;
        assert!(is_hosted(&hosted) && !is_hosted(&record()?));
        Ok(())
    })
}

fn memory_in_the_backlog_is_freed_when_memory_is_short(rig: &Rig) -> Outcome {
    need_device_loops(rig)?;
    harmless(rig, |rig, faults| {
        let graph = endless(rig, &rig.stream, Lowering::Native)?;
        let (buffer, before) = (rig.stream.zeros::<u8>(1)?, faults.live().device_allocations);
        let run = graph.launch(&rig.stream)?;
        drop(buffer);
        faults.fail(Fault::named("cuMemAlloc", Fault::OUT_OF_MEMORY))?;
        let _buffer = std::thread::scope(|scope| {
            scope.spawn(|| {
                eventually(|| faults.injected().is_some());
                std::thread::sleep(4 * SOON);
                run.cancel();
            });
            internal::allocate(&rig.device, 1)
        })?;
        eventually(|| faults.live().device_allocations == before);
        Ok(())
    })
}

/// Asserts that a launch gives up, by its timeout and by its cancel handle.
fn gives_up(graph: &Graph, stream: &Stream, behind: &str) {
    let cancel = Cancel::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(SOON);
            cancel.cancel();
        });
        for options in [LaunchOptions::new().cancel(&cancel), LaunchOptions::new().timeout(SOON)] {
            refused(graph.launch_with(stream, &options), ErrorKind::Cancelled).says(behind);
        }
    });
}

fn fill_the_ring(graph: &Graph, stream: &Stream, cancel: &Cancel) -> Result<Vec<Run>> {
    let options = LaunchOptions::new().cancel(cancel).timeout(WATCHDOG);
    (0..256).map(|_| graph.launch_with(stream, &options)).collect()
}

fn a_timeout_and_a_cancel_reach_a_launch_that_waits_for_a_slot(rig: &Rig) -> Outcome {
    need_device_loops(rig)?;
    let (graph, cancel) = (endless(rig, &rig.stream, Lowering::Native)?, Cancel::new());
    let runs = fill_the_ring(&graph, &rig.stream, &cancel)?;
    gives_up(&graph, &rig.stream, "the oldest");
    assert!(!runs[0].finishes_within(Duration::ZERO)?, "it ended a launch that was not its own");
    cancel.cancel();
    runs[0].wait()?;
    let next = graph.launch_with(&rig.stream, &LaunchOptions::new().cancel(&cancel))?;
    for run in runs.iter().chain([&next]) {
        assert_eq!(run.wait()?.loops[0].stop, Stop::Cancelled);
    }
    Ok(())
}

fn nothing_waits_for_ever_behind_another_threads_host_launch(rig: &Rig) -> Outcome {
    let (theirs, x, cancel) = (rig.device.stream()?, rig.stream.zeros(1)?, Cancel::new());
    let graph = endless(rig, &theirs, Lowering::Host)?;
    let options = LaunchOptions::new().cancel(&cancel).timeout(WATCHDOG);
    std::thread::scope(|scope| {
        let running = scope.spawn(|| graph.launch_with(&theirs, &options)?.wait());
        await_launch(rig);
        gives_up(&graph, &rig.stream, "another thread");
        assert_eq!(graph.explain().entries[0].lowering, Lowering::Host);
        assert!(graph.diagram().text().contains("host") && !graph.is_tuning());
        graph.pin();
        refused(theirs.capture(|_| Ok(())), ErrorKind::Capture).says("still being enqueued");
        let update = graph.update(&rig.stream, |s| recount(rig, s, &x, 3))?;
        assert!(update.to_string().contains("the host is still deciding"), "{update}");
        cancel.cancel();
        assert_eq!(running.join().unwrap()?.loops[0].stop, Stop::Cancelled);
        assert_eq!(rig.run(&graph)?.loops[0].iterations, 3);
        Ok(())
    })
}

fn an_interrupt_ends_every_wait(rig: &Rig) -> Outcome {
    fn interrupted<T: std::fmt::Debug>(wait: impl FnOnce() -> Result<T>) {
        refused(internal::interruptibly(|| true, wait), ErrorKind::Cancelled).says("interrupted");
    }
    let (s, x) = (&rig.stream, rig.stream.zeros::<i32>(1)?);
    // A launch that the interrupt did not cancel would hang the wait after it.
    let hosted = endless(rig, s, Lowering::Host)?;
    interrupted(|| hosted.launch(s));
    s.synchronize()?;
    if !on_device(rig) {
        return Ok(());
    }
    let graph = endless(rig, s, Lowering::Native)?;
    let waits: [&dyn Fn() -> Result<()>; 4] = [
        &|| s.synchronize(),
        &|| s.read(&x).map(drop),
        &|| graph.launch(s)?.wait().map(drop),
        &|| hosted.launch(s).map(drop),
    ];
    for wait in waits {
        let ahead = graph.launch(s)?;
        interrupted(wait);
        assert_eq!(ahead.wait()?.loops[0].stop, Stop::Cancelled);
        s.synchronize()?;
    }
    let runs: Vec<_> = (0..256).map(|_| graph.launch(s)).collect::<Result<_>>()?;
    interrupted(|| graph.launch(s));
    assert_eq!(runs[255].wait()?.loops[0].stop, Stop::Cancelled);
    Ok(())
}

fn a_long_chain_of_inserted_graphs_is_dropped(rig: &Rig) -> Outcome {
    let x = rig.stream.zeros(1)?;
    let mut graph = rig.capture(|s| rig.kernels.add(s, &x, 1))?;
    for _ in 0..2000 {
        graph = rig.capture(|s| s.insert(&graph))?;
    }
    rig.run(&graph)?;
    assert_eq!(rig.stream.read(&x)?, [1]);
    std::thread::Builder::new().stack_size(128 << 10).spawn(|| drop(graph))?.join().unwrap();
    Ok(())
}
