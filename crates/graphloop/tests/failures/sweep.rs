//! Fails each driver call of each scenario in turn, once and then persistently.
//!
//! A sweep that would be slow on a GPU is thinned, and says so. `GRAPHLOOP_FULL_SWEEP=1` stops that.

use std::time::{Duration, Instant};

use graphloop::internal::driver::{CaptureMode, CaptureState, RawGraph};
use graphloop::testing::Faults;
use graphloop::{Buffer, Graph, LaunchOptions, Loop, Lowering, Result, Stream, internal};

use crate::expect::{driver, harmless, need_distinct_target, raw};
use crate::support::{Form, Outcome, Rig, kernels, need, tests};

tests! {
    EachLowering:
        loops
        branches
        launches
        updates
        reuse
        embedding;
    EachTarget:
        setting_up
        direct_runs
        plain_graphs
        segments_that_allocate
        tuning;
}

/// For one scenario on a GPU.
const GPU_TIME: Duration = Duration::from_secs(3);

fn sweep(rig: &Rig, faults: &Faults, mut scenario: impl FnMut() -> Result<()>) -> Outcome {
    need_distinct_target(rig)?;
    let before = faults.live();
    let mut time = Duration::MAX;
    for _ in 0..5 {
        faults.clear();
        let start = Instant::now();
        scenario()?;
        time = time.min(start.elapsed());
    }
    let calls = faults.calls();
    faults.check_released(before)?;

    let is_full = rig.is_cpu() || std::env::var_os("GRAPHLOOP_FULL_SWEEP").is_some();
    // A call costs two runs that fail half-way and two whole ones. An odd stride meets both
    // halves of the calls that come in pairs.
    let thinned = (3.0 * calls as f64 * time.div_duration_f64(GPU_TIME)) as u64 | 1;
    let stride = if is_full { 1 } else { thinned };
    let swept = faults.sweep_every(stride, scenario)?;
    assert!(swept > 0);
    if !rig.is_cpu() {
        print!("failed {swept} of about {calls} calls, at a stride of {stride}: ");
    }
    Ok(())
}

/// Short stretches, so that the unrolled forms have all their parts and few nodes.
fn limits(rig: &Rig) -> Loop {
    match rig.device.features().conditional_nodes {
        true => internal::testing::with_stretches(Loop::capped(4), 1, 2),
        false => Loop::capped(4),
    }
}

/// Sets `x` to 0, and adds `by` until it is 3 or more.
fn climb(rig: &Rig, s: &Stream, x: &Buffer<i32>, by: i32) -> Result<()> {
    s.fill(x, 0)?;
    s.while_loop("climb", x.less(3), limits(rig), |s| rig.kernels.add(s, x, by)).map(drop)
}

fn build(rig: &Rig, body: impl FnMut(&Stream) -> Result<()>) -> Result<Graph> {
    rig.stream.capture_with(&rig.options(), body)
}

#[track_caller]
fn gives(rig: &Rig, graph: &Graph, x: &Buffer<i32>, expected: i32) -> Result<()> {
    assert!(rig.run(graph)?.converged());
    assert_eq!(rig.stream.read(x)?, [expected]);
    Ok(())
}

fn loops(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, passes) = (rig.stream.zeros(1)?, rig.stream.zeros::<i64>(1)?);
        sweep(rig, faults, || {
            let graph = rig.stream.capture_with(&rig.options().profiling(true), |s| {
                let outer = Loop::capped(2).counter(&passes);
                s.do_while("outer", passes.less(2), outer, |s| climb(rig, s, &x, 1)).map(drop)
            })?;
            let report = rig.run(&graph)?;
            assert_eq!((report.loops[1].iterations, rig.stream.read(&x)?[0]), (6, 3));
            Ok(())
        })
    })
}

fn branches(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, one) = (rig.stream.zeros(1)?, rig.stream.upload(&[1])?);
        let marked = rig.kernels.form(Form::Marked);
        sweep(rig, faults, || {
            let graph = build(rig, |s| {
                s.if_else("", &one, |s| s.copy(&x, &one), |s| s.fill(&x, 9))?;
                s.switch("", &x, 2, |s, case| marked.add(s, &x, case.map_or(9, |n| 2 * n as i32)))
            })?;
            gives(rig, &graph, &x, 3)
        })
    })
}

/// The same graph serves every run, so each failed launch must leave it fit for the next.
fn launches(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, side) = (rig.stream.zeros(1)?, rig.device.stream()?);
        let graph = rig.capture_with(&rig.options().tuning(false), |s| {
            climb(rig, s, &x, 1)?;
            s.if_then("", &x, |s| rig.kernels.add(s, &x, 1))
        })?;
        let options = LaunchOptions::new().timeout(Duration::from_secs(600));
        sweep(rig, faults, || {
            let (first, second) = (graph.launch_with(&side, &options)?, graph.launch(&rig.stream)?);
            assert_eq!(second.wait()?.loops[0].iterations, 3);
            assert!(first.finishes_within(Duration::ZERO)?);
            assert_eq!(first.wait()?.branches[0].taken, [1, 0]);
            gives(rig, &graph, &x, 4)
        })
    })
}

fn updates(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        // A mix of two versions would give none of their results.
        let version = |s: &Stream, by, additions| {
            climb(rig, s, &x, by)?;
            (0..additions).try_for_each(|_| rig.kernels.add(s, &x, 10 * by))
        };
        sweep(rig, faults, || {
            let graph = build(rig, |s| version(s, 1, 1))?;
            for (by, additions, old, new) in [(2, 1, 13, 24), (2, 2, 24, 44)] {
                let update = || graph.update(&rig.stream, |s| version(s, by, additions));
                graph.launch(&rig.stream)?;
                if let Err(error) = update() {
                    faults.clear();
                    if let Err(refusal) = gives(rig, &graph, &x, old) {
                        assert!(
                            refusal.to_string().contains("update failed part-way"),
                            "{refusal}"
                        );
                    }
                    update().and_then(|_| gives(rig, &graph, &x, new)).unwrap();
                    return Err(error);
                }
                gives(rig, &graph, &x, new)?;
            }
            Ok(())
        })
    })
}

fn reuse(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, one) = (rig.stream.zeros(1)?, rig.stream.upload(&[1])?);
        let looping = rig.capture(|s| climb(rig, s, &x, 1))?;
        let plain = rig.capture(|s| rig.kernels.add(s, &x, 10))?;
        sweep(rig, faults, || {
            let graph = build(rig, |s| {
                s.insert(&looping)?;
                s.if_then("", &one, |s| s.insert(&plain))
            })?;
            // Its run may well outlast it.
            drop((graph.launch(&rig.stream)?, graph));
            assert_eq!(rig.stream.read(&x)?, [13]);
            Ok(())
        })
    })
}

/// Other code's capture of `body`, launched once. It cleans up whatever fails, as we do.
fn theirs(rig: &Rig, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let (driver, stream) = (driver(&rig.device), raw(&rig.stream));
    let run = |graph: RawGraph| {
        let exec = driver.instantiate(graph)?;
        let ran = driver.exec_launch(exec, stream).and_then(|()| driver.stream_synchronize(stream));
        Ok(ran.and(driver.exec_destroy(exec))?)
    };
    driver.capture_begin(stream, CaptureMode::Global)?;
    let recorded = body();
    match driver.capture_end(stream) {
        Ok(graph) => {
            let ran = recorded.and_then(|()| run(graph));
            ran.and(driver.graph_destroy(graph).map_err(Into::into))
        }
        Err(error) => recorded.and(Err(error.into())),
    }
}

fn embedding(rig: &Rig) -> Outcome {
    let can_embed = !matches!(rig.lowering, Lowering::Switched | Lowering::Host);
    need(can_embed, "other code's graph cannot hold this lowering")?;
    need(rig.device.features().conditional_nodes, "the driver cannot resume a capture")?;
    harmless(rig, |rig, faults| {
        let (s, x, side) = (&rig.stream, rig.stream.zeros(1)?, rig.device.stream()?);
        sweep(rig, faults, || {
            theirs(rig, || {
                internal::embed(s, Some(&side), true, &rig.options(), |s| climb(rig, s, &x, 1))?;
                s.if_then("", &x, |s| rig.kernels.add(s, &x, 10))
            })?;
            assert_eq!(driver(&rig.device).capture_state(raw(&side))?, CaptureState::Idle);
            assert_eq!(s.read(&x)?, [13]);
            Ok(())
        })
    })
}

fn setting_up(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        sweep(rig, faults, || {
            let add = rig.device.load(&kernels::source())?.kernel("add")?;
            let s = rig.device.stream()?;
            let (x, y) = (s.upload(&[1])?, s.zeros::<i32>(1)?);
            // SAFETY: `add` takes a pointer to an int, and an int.
            unsafe { s.launch(&add, graphloop::Grid::new(1, 1), &[&x, &2i32]) }?;
            s.copy(&y, &x)?;
            assert_eq!(s.read(&y)?, [3]);
            Ok(())
        })
    })
}

fn direct_runs(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        sweep(rig, faults, || {
            rig.stream.warm_up(|s| climb(rig, s, &x, 1))?;
            climb(rig, &rig.stream, &x, 2)?;
            assert_eq!(rig.stream.read(&x)?, [4]);
            Ok(())
        })
    })
}

fn plain_graphs(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, side) = (rig.stream.zeros(1)?, rig.device.stream()?);
        let forked = |s: &Stream, by| {
            s.fill(&x, 1)?;
            side.wait_for(s)?;
            rig.kernels.add(&side, &x, by)?;
            s.wait_for(&side)
        };
        sweep(rig, faults, || {
            drop(rig.stream.begin_capture(&rig.options())?);
            let graph = build(rig, |s| forked(s, 1))?;
            gives(rig, &graph, &x, 2)?;
            graph.update(&rig.stream, |s| forked(s, 2))?;
            gives(rig, &graph, &x, 3)
        })
    })
}

fn segments_that_allocate(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (driver, x) = (driver(&rig.device), rig.stream.zeros(1)?);
        let body = |s: &Stream| {
            let scratch = driver.alloc_async(raw(s), 4)?;
            rig.kernels.add(s, &x, 1)?;
            Ok(driver.free_async(raw(s), scratch)?)
        };
        let is_fixed = driver.graph_memory().is_some();
        sweep(rig, faults, || {
            let graph = build(rig, |s| {
                s.fill(&x, 0)?;
                let lasting = is_fixed.then(|| driver.alloc_async(raw(s), 4)).transpose()?;
                let looped = s.while_loop("", x.less(2), Loop::capped(4), body);
                if driver.capture_state(raw(s))? != CaptureState::Idle {
                    lasting.iter().try_for_each(|&it| driver.free_async(raw(s), it))?;
                }
                looped?;
                driver.free_async(raw(s), driver.alloc_async(raw(s), 4)?)?;
                Ok(())
            })?;
            gives(rig, &graph, &x, 2)
        })
    })
}

fn tuning(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        sweep(rig, faults, || {
            let graph = build(rig, |s| {
                s.fill(&x, 0)?;
                s.while_loop("", x.less(2), Loop::capped(3), |s| rig.kernels.add(s, &x, 1))
                    .map(drop)
            })?;
            while graph.is_tuning() {
                assert_eq!(rig.run(&graph)?.loops[0].iterations, 2);
            }
            gives(rig, &graph, &x, 2)
        })
    })
}
