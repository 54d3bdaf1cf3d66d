//! Streams that cannot be captured, that are no part of the capture, or that were left forked.
//!
//! "Another device" is a second instrumented device over the same hardware, since one GPU must do.

use std::sync::Barrier;

use graphloop::internal::driver::CaptureMode;
use graphloop::{ErrorKind, Options, Stream, testing};

use crate::expect::{Call, count, driver, harmless, raw, records_again, refused};
use crate::support::{Outcome, Rig, tests};

tests! {
    EachTarget:
        the_legacy_default_stream_is_refused_for_capture_and_taken_for_launch
        a_second_capture_on_a_capturing_stream_is_refused
        a_stream_that_other_code_captures_is_refused_and_their_capture_survives
        whatever_belongs_to_another_device_is_refused
        work_on_a_stream_outside_the_capture_is_refused_and_does_not_run
        a_graph_is_not_launched_into_a_capture
        a_fork_that_is_open_at_a_control_call_or_an_end_is_refused
        a_control_call_ends_a_joined_fork
        a_control_call_on_a_fork_or_another_thread_is_refused;
    EachLowering:
        eight_threads_record_and_launch_at_once
        eight_threads_launch_one_graph_at_once;
}

const PATH: &str = r#"if "body""#;

fn the_legacy_default_stream_is_refused_for_capture_and_taken_for_launch(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        // SAFETY: the default stream is always valid.
        let legacy = unsafe { Stream::from_raw(&rig.device, std::ptr::null_mut(), ()) }?;
        refused(legacy.capture(|_| Ok(())), ErrorKind::Capture)
            .at("legacy.capture(")
            .says("the legacy default stream cannot be captured")
            .says("Record on a stream of your own");
        let x = rig.stream.zeros(1)?;
        rig.capture(|s| count(rig, s, &x, 3))?.launch(&legacy)?.wait()?;
        assert_eq!(legacy.read(&x)?, [3]);
        Ok(())
    })
}

fn a_second_capture_on_a_capturing_stream_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let again = |s: &Stream| s.capture(|_| Ok(())).map(drop);
        refused(rig.stream.capture(|s| s.if_then("body", &x, again)), ErrorKind::Capture)
            .within(PATH)
            .at("let again")
            .says("the stream is being captured already")
            .says("End that capture first");
        Ok(())
    })
}

fn a_stream_that_other_code_captures_is_refused_and_their_capture_survives(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (driver, s) = (driver(&rig.device), &rig.stream);
        let graph = s.capture(|_| Ok(()))?;
        driver.capture_begin(raw(s), CaptureMode::Global)?;
        refused(s.begin_capture(&Options::new()), ErrorKind::Capture).says("captured already");
        refused(s.synchronize(), ErrorKind::Capture).says("cannot wait");
        refused(graph.launch(s), ErrorKind::Capture).says("cannot be launched into a capture");
        drop(graph);
        Ok(driver.graph_destroy(driver.capture_end(raw(s))?)?)
    })
}

fn whatever_belongs_to_another_device_is_refused(rig: &Rig) -> Outcome {
    let (stranger, kernels) = (testing::instrument(&rig.device).0.stream()?, rig.kernels.clone());
    harmless(rig, |rig, _| {
        let (ours, theirs) = (rig.stream.zeros::<i32>(1)?, stranger.zeros::<i32>(1)?);
        let (our_graph, their_graph) = (rig.capture(|_| Ok(()))?, stranger.capture(|_| Ok(()))?);
        let s = &rig.stream;
        for (result, what) in [
            (s.capture(|s| rig.kernels.add(s, &theirs, 1)).map(drop), "a buffer"),
            (s.capture(|s| kernels.add(s, &ours, 1)).map(drop), "the kernel"),
            (s.capture(|s| s.copy(&ours, &theirs)).map(drop), "the buffer"),
            (s.capture(|s| s.if_then("", &theirs, |_| Ok(()))).map(drop), "the condition"),
            (s.capture(|_| stranger.fill(&theirs, 1)).map(drop), "the stream"),
            (s.capture(|s| stranger.wait_for(s)).map(drop), "the other stream"),
            (s.capture(|s| s.insert(&their_graph)).map(drop), "the graph"),
            (their_graph.update(s, |_| Ok(())).map(drop), "the graph"),
            (our_graph.launch(&stranger).map(drop), "the stream"),
            (s.read(&theirs).map(drop), "the buffer"),
        ] {
            refused(result, ErrorKind::InvalidArgument)
                .says(&format!("{what} belongs to another device"))
                .says("on one device");
        }
        assert_eq!(stranger.read(&theirs)?, [0]);
        Ok(())
    })
}

fn work_on_a_stream_outside_the_capture_is_refused_and_does_not_run(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, outside) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        // SAFETY: the default stream is always valid.
        let legacy = unsafe { Stream::from_raw(&rig.device, std::ptr::null_mut(), ()) }?;
        let graph = rig.capture(|s| count(rig, s, &x, 3))?;
        let calls: [Call; 6] = [
            &|_| rig.kernels.add(&outside, &x, 1),
            &|_| rig.kernels.add(&legacy, &x, 1),
            &|_| outside.fill(&x, 1),
            &|_| count(rig, &outside, &x, 3),
            &|_| graph.launch(&outside).map(drop),
            &|s| s.wait_for(&outside),
        ];
        for call in calls {
            refused(rig.stream.capture(|s| s.if_then("body", &x, call)), ErrorKind::Capture)
                .within(PATH)
                .says("its work would run at once, and be missing from the graph")
                .says("Use the stream that the body was given");
        }
        legacy.synchronize()?;
        assert_eq!(outside.read(&x)?, [0]);
        Ok(())
    })
}

fn a_graph_is_not_launched_into_a_capture(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let graph = rig.capture(|_| Ok(()))?;
        refused(rig.stream.capture(|s| graph.launch(s).map(drop)), ErrorKind::Capture)
            .at("graph.launch(s)")
            .says("Insert it");
        Ok(())
    })
}

fn a_fork_that_is_open_at_a_control_call_or_an_end_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, side) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        let fork = |s: &Stream| side.wait_for(s).and_then(|()| rig.kernels.add(&side, &x, 1));
        let control = |s: &Stream| s.if_then("later", &x, |_| Ok(()));
        let body = |s: &Stream| s.if_then("body", &x, fork);
        let at_the_end = rig.stream.capture(fork);
        for (result, path, code) in [
            (rig.stream.capture(|s| fork(s).and_then(|()| control(s))), "", "let control"),
            (rig.stream.capture(body), PATH, "let body"),
            (at_the_end, "", "let at_the_end"),
        ] {
            refused(result, ErrorKind::Capture)
                .within(path)
                .at(code)
                .answered("cuStreamEndCapture", "CUDA_ERROR_STREAM_CAPTURE_UNJOINED")
                .says("A fork is still open. Join every forked stream");
        }
        assert_eq!(side.read(&x)?, [0]);
        records_again(&Rig { stream: side, ..rig.clone() })
    })
}

fn a_control_call_ends_a_joined_fork(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, side) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        let recorded = rig.stream.capture(|s| {
            side.wait_for(s)?;
            s.wait_for(&side)?;
            s.if_then("body", &x, |_| side.fill(&x, 1))
        });
        refused(recorded, ErrorKind::Capture)
            .at("side.fill(")
            .says("A control call ends all forks");
        assert_eq!(side.read(&x)?, [0]);
        Ok(())
    })
}

fn a_control_call_on_a_fork_or_another_thread_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, side) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        let on_a_fork = rig.stream.capture(|s| side.wait_for(s).and(count(rig, &side, &x, 3)));
        let on_a_thread = rig.stream.capture(|s| {
            std::thread::scope(|scope| scope.spawn(|| count(rig, s, &x, 3)).join().unwrap())
        });
        for result in [on_a_fork, on_a_thread] {
            refused(result, ErrorKind::Capture).says("on a fork, or on another thread");
        }
        assert_eq!(side.read(&x)?, [0]);
        Ok(())
    })
}

/// Runs `work` on eight threads that start together, each with its number and its own stream.
fn eight_threads(rig: &Rig, work: impl Fn(&Rig, i32) -> Outcome + Sync) -> Outcome {
    let start = Barrier::new(8);
    let thread = |number| {
        start.wait();
        work(&Rig { stream: rig.device.stream()?, ..rig.clone() }, number)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (1..=8).map(|number| scope.spawn(move || thread(number))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn eight_threads_record_and_launch_at_once(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        eight_threads(rig, |rig, number| {
            for _ in 0..3 {
                let x = rig.stream.zeros(1)?;
                // One thread's broken capture is no other's.
                let broken = rig.stream.capture(|s| {
                    _ = driver(&rig.device).stream_synchronize(raw(s));
                    Ok(())
                });
                refused(broken, ErrorKind::Capture).says("other code broke the capture");
                let graph = rig.capture(|s| count(rig, s, &x, number))?;
                assert_eq!(rig.run(&graph)?.loops[0].iterations, number as u64);
                graph.update(&rig.stream, |s| count(rig, s, &x, 2 * number))?;
                assert_eq!(rig.run(&graph)?.loops[0].iterations, number as u64);
                assert_eq!(rig.stream.read(&x)?, [2 * number]);
            }
            Ok(())
        })
    })
}

fn eight_threads_launch_one_graph_at_once(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, total) = (rig.stream.zeros(1)?, rig.stream.zeros::<i32>(1)?);
        let graph = rig.capture(|s| {
            s.fill(&x, 0)?;
            count(rig, s, &x, 3)?;
            rig.kernels.add(s, &total, 1)
        })?;
        eight_threads(rig, |rig, _| {
            for _ in 0..10 {
                assert_eq!(rig.run(&graph)?.loops[0].iterations, 3);
            }
            Ok(())
        })?;
        assert_eq!(rig.stream.read(&total)?, [80]);
        Ok(())
    })
}
