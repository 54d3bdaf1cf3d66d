//! Updates that are refused, and updates and launches that fail.

use graphloop::testing::Fault;
use graphloop::{ErrorKind, Stop, Stream, Update};

use crate::expect::{count, harmless, refused};
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachLowering:
        an_update_that_cannot_be_made_in_place_rebuilds_and_says_why
        a_failed_recording_or_rebuild_leaves_the_old_work
        a_driver_error_in_an_update_is_an_error_and_launches_are_refused
        a_failed_launch_is_an_error_and_the_next_one_is_right
        a_graph_whose_launch_failed_can_be_dropped_during_a_capture;
    EachTarget:
        an_update_that_the_driver_refuses_rebuilds_with_its_reason;
}

#[track_caller]
fn assert_rebuilt(rig: &Rig, update: Update, why: &str) {
    let why = if rig.device.features().update_in_place { why } else { "stale arguments" };
    assert!(matches!(&update, Update::Rebuilt(reason) if reason.contains(why)), "{update}");
}

fn an_update_that_cannot_be_made_in_place_rebuilds_and_says_why(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| count(rig, s, &x, 1))?;
        let twice = |s: &Stream| count(rig, s, &x, 2).and(count(rig, s, &x, 5));
        assert_rebuilt(rig, graph.update(&rig.stream, twice)?, "the loops and branches changed");
        let longer = |s: &Stream| twice(s).and(rig.kernels.add(s, &x, 10));
        assert_rebuilt(rig, graph.update(&rig.stream, longer)?, "the nodes changed");
        rig.run(&graph)?;
        assert_eq!(rig.stream.read(&x)?, [15]);
        Ok(())
    })
}

fn an_update_that_the_driver_refuses_rebuilds_with_its_reason(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros(1)?;
        let add = |s: &Stream| rig.kernels.add(s, &x, 1);
        let graph = rig.capture(add)?;
        let update = graph.update(&rig.stream, |s| add(s).and(add(s)))?;
        assert_rebuilt(rig, update, "the driver refused the update: ");
        rig.run(&graph)?;
        assert_eq!(rig.stream.read(&x)?, [2]);
        Ok(())
    })
}

fn a_failed_recording_or_rebuild_leaves_the_old_work(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| count(rig, s, &x, 3))?;
        let twice = |s: &Stream| count(rig, s, &x, 4).and(count(rig, s, &x, 5));
        let waits = graph.update(&rig.stream, |s| twice(s).and(s.synchronize()));
        refused(waits, ErrorKind::Capture).at("s.synchronize()");

        faults.fail(Fault::named("cuGraphInstantiateWithParams", Fault::OUT_OF_MEMORY))?;
        refused(graph.update(&rig.stream, twice), ErrorKind::OutOfMemory)
            .says("update failed")
            .at("graph.update(")
            .answered("cuGraphInstantiateWithParams", "CUDA_ERROR_OUT_OF_MEMORY");
        assert_eq!(rig.run(&graph)?.loops.len(), 1);
        assert_eq!(rig.stream.read(&x)?, [3]);
        Ok(())
    })
}

fn a_driver_error_in_an_update_is_an_error_and_launches_are_refused(rig: &Rig) -> Outcome {
    need(rig.device.features().update_in_place, "this driver always rebuilds")?;
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| count(rig, s, &x, 3))?;
        let call = match graph.explain().entries[0].lowering {
            graphloop::Lowering::Switched => "cuGraphExecKernelNodeSetParams",
            _ => "cuGraphExecUpdate",
        };
        faults.fail(Fault::named(call, Fault::UNKNOWN))?;
        let update = || graph.update(&rig.stream, |s| count(rig, s, &x, 5));
        refused(update(), ErrorKind::Driver).answered(call, "CUDA_ERROR_UNKNOWN");
        refused(graph.launch(&rig.stream), ErrorKind::InvalidArgument)
            .at("graph.launch(")
            .says("the graph's last update failed part-way")
            .says("Update it again");

        assert_rebuilt(rig, update()?, "the last update failed");
        rig.run(&graph)?;
        assert_eq!(rig.stream.read(&x)?, [5]);
        Ok(())
    })
}

fn a_failed_launch_is_an_error_and_the_next_one_is_right(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        let graph = rig.capture(|s| s.fill(&x, 0).and(count(rig, s, &x, 3)))?;
        for call in ["cuGraphLaunch", "cuEventRecord"] {
            let earlier = graph.launch(&rig.stream)?;
            faults.fail(Fault::named(call, Fault::UNKNOWN))?;
            let launched = graph.launch(&rig.stream);
            refused(launched, ErrorKind::Driver).answered(call, "CUDA_ERROR_UNKNOWN");
            for report in [rig.run(&graph)?, earlier.wait()?] {
                assert_eq!(
                    (report.loops[0].iterations, report.loops[0].stop),
                    (3, Stop::Condition)
                );
            }
        }
        Ok(())
    })
}

fn a_graph_whose_launch_failed_can_be_dropped_during_a_capture(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros(1)?;
        let mut failed = Some(rig.capture(|s| count(rig, s, &x, 3))?);
        faults.fail(Fault::named("cuGraphLaunch", Fault::UNKNOWN))?;
        refused(failed.as_ref().unwrap().launch(&rig.stream), ErrorKind::Driver);
        rig.run(&rig.capture(|s| {
            drop(failed.take());
            count(rig, s, &x, 5)
        })?)?;
        assert_eq!(rig.stream.read(&x)?, [5]);
        Ok(())
    })
}
