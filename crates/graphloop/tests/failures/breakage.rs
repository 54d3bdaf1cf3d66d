//! Calls that a capture forbids: through this library, and behind its back.

use graphloop::{Buffer, ErrorKind, Loop, Result, Stream};

use crate::expect::{Call, count, driver, harmless, raw, refused};
use crate::support::{Outcome, Rig, tests};

tests! {
    EachTarget:
        our_own_waits_and_allocations_are_refused_by_name
        waiting_for_a_run_is_refused_while_recording
        a_foreign_wait_or_allocation_is_placed_in_its_segment
        a_broken_capture_is_noticed_by_the_next_launch
        a_checkpoint_narrows_the_breakage_to_one_call
        a_broken_top_level_is_noticed_at_the_end
        a_capture_that_other_code_ends_is_an_error
        a_checkpoint_outside_a_capture_does_nothing;
}

const PATH: &str = r#"while "newton" > if "contacts""#;
const INVALIDATED: &str = "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";

/// Records `body` two constructs deep, as the second segment there.
fn nested(rig: &Rig, x: &Buffer<i32>, body: &dyn Fn(&Stream) -> Result<()>) -> Result<()> {
    let contacts = |s: &Stream| count(rig, s, x, 1).and_then(|()| body(s));
    let newton = |s: &Stream| s.if_then("contacts", x, contacts);
    let top = |s: &Stream| s.while_loop("newton", x, Loop::capped(2), newton).map(drop);
    rig.stream.capture(top).map(drop)
}

fn our_own_waits_and_allocations_are_refused_by_name(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, other) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        let calls: [(Call, &str, &str); 7] = [
            (&|s| s.synchronize(), "synchronize:", "s.synchronize()"),
            (&|_| other.synchronize(), "synchronize:", "other.synchronize()"),
            (&|s| s.read(&x).map(drop), "read:", "s.read("),
            (&|s| s.write(&x, &[1]), "write:", "s.write("),
            (&|s| s.zeros::<u8>(1).map(drop), "allocation:", "s.zeros"),
            (&|s| s.upload(&[1u8]).map(drop), "allocation:", "s.upload("),
            (&|s| s.warm_up(|_| Ok(())), "warm-up:", "s.warm_up("),
        ];
        for (call, name, code) in calls {
            refused(nested(rig, &x, call), ErrorKind::Capture)
                .within(PATH)
                .at(code)
                .says(name)
                .says("the host cannot wait for the GPU while recording")
                .says("pass it as a condition");
        }
        Ok(())
    })
}

fn waiting_for_a_run_is_refused_while_recording(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros(1)?;
        let run = rig.capture(|s| count(rig, s, &x, 3))?.launch(&rig.stream)?;
        let waited = nested(rig, &x, &|_| run.wait().map(drop));
        refused(waited, ErrorKind::Capture).within(PATH).at("run.wait()").says("cannot wait");
        assert_eq!(run.wait()?.loops[0].iterations, 3);
        Ok(())
    })
}

/// As careless code does it: the driver's refusal is ignored.
fn synchronize(s: &Stream) -> Result<()> {
    assert!(driver(s.device()).stream_synchronize(raw(s)).is_err());
    Ok(())
}

fn a_foreign_wait_or_allocation_is_placed_in_its_segment(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, host) = (rig.stream.zeros::<i32>(1)?, std::cell::Cell::new(0i32));
        let blocking_copy = |s: &Stream| {
            driver(s.device()).copy(raw(s), host.as_ptr() as u64, x.address(), 4)?;
            synchronize(s)
        };
        let allocate = |s: &Stream| {
            assert!(driver(s.device()).alloc(64).is_err());
            Ok(())
        };
        for call in [&synchronize as Call, &blocking_copy, &allocate] {
            refused(nested(rig, &x, call), ErrorKind::Capture)
                .within(PATH)
                .at(r#"if_then("contacts""#)
                .answered("cuStreamEndCapture", INVALIDATED)
                .says("other code broke the capture in segment 2")
                .says("a synchronize, a blocking copy")
                .says("a plain allocation")
                .says("checkpoint()");
        }
        Ok(())
    })
}

fn a_broken_capture_is_noticed_by_the_next_launch(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let filled = nested(rig, &x, &|s| synchronize(s).and_then(|()| s.fill(&x, 1)));
        refused(filled, ErrorKind::Capture).within(PATH).at("s.fill(").says("other code broke");
        let launched =
            nested(rig, &x, &|s| synchronize(s).and_then(|()| rig.kernels.add(s, &x, 1)));
        refused(launched, ErrorKind::Capture)
            .within(PATH)
            .answered("cuLaunchKernel", INVALIDATED)
            .says("other code broke the capture in segment 2");
        assert_eq!(rig.stream.read(&x)?, [0]);
        Ok(())
    })
}

fn a_checkpoint_narrows_the_breakage_to_one_call(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let recorded = nested(rig, &x, &|s| {
            s.checkpoint("assembled")?;
            s.checkpoint("factored")?;
            synchronize(s)?;
            s.checkpoint("solved")?;
            s.checkpoint("stored")
        });
        refused(recorded, ErrorKind::Capture)
            .within(PATH)
            .at(r#"checkpoint("solved")"#)
            .answered("cuStreamEndCapture", INVALIDATED)
            .says(r#"between checkpoint "factored" ("#)
            .says(r#"and checkpoint "solved" ("#);
        Ok(())
    })
}

fn a_broken_top_level_is_noticed_at_the_end(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        refused(rig.stream.capture(synchronize), ErrorKind::Capture)
            .within("")
            .at("rig.stream.capture(synchronize)")
            .answered("cuStreamEndCapture", INVALIDATED)
            .says("in segment 1");
        Ok(())
    })
}

fn a_capture_that_other_code_ends_is_an_error(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, driver) = (rig.stream.zeros::<i32>(1)?, driver(&rig.device));
        let ended = nested(rig, &x, &|s| Ok(driver.graph_destroy(driver.capture_end(raw(s))?)?));
        refused(ended, ErrorKind::Capture).within(PATH).says("other code ended the capture");
        Ok(())
    })
}

fn a_checkpoint_outside_a_capture_does_nothing(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        faults.clear();
        rig.stream.checkpoint("idle")?;
        assert_eq!(faults.calls(), 0);
        Ok(())
    })
}
