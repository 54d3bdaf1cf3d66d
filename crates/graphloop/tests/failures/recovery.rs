//! The first error is the one reported, and neither it nor a panic leaves anything behind.

use std::error::Error as _;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use graphloop::testing::Fault;
use graphloop::{Error, ErrorKind, Loop, Options, Result, Stream};

use crate::expect::{count, harmless, refused};
use crate::support::{Outcome, Rig, tests};

tests! {
    EachTarget:
        an_ignored_error_still_fails_the_capture_and_later_ones_do_not_replace_it
        a_bodys_own_error_keeps_its_type_and_gains_the_path
        a_panic_in_a_body_ends_the_capture
        a_caught_panic_fails_the_capture
        a_capture_works_while_its_thread_unwinds
        an_abandoned_capture_is_discarded
        a_capture_cannot_end_inside_its_own_body
        a_failed_release_is_kept_as_a_background_error
        a_background_error_is_not_replaced_by_that_of_its_clean_up
        warm_up_runs_every_body_once_and_only_when_asked
        an_error_in_the_warm_up_has_its_path;
}

/// A panic that prints nothing.
fn panics(_: &Stream) -> Result<()> {
    resume_unwind(Box::new("in a body"))
}

fn an_ignored_error_still_fails_the_capture_and_later_ones_do_not_replace_it(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let x = rig.stream.zeros::<i32>(1)?;
        faults.fail(Fault::named("cuMemsetD32Async", Fault::OUT_OF_MEMORY))?;
        let mut later = Vec::new();
        let recorded = rig.stream.capture(|s| {
            _ = s.if_then("first", &x, |s| {
                _ = s.fill(&x, 1);
                later.push(s.synchronize());
                Ok(())
            });
            later.push(rig.kernels.add(s, &x, 1));
            later.push(s.if_then("second", &x, |_| unreachable!()));
            Err(Error::other("the last error"))
        });
        for result in later.into_iter().chain([recorded.map(drop)]) {
            refused(result, ErrorKind::OutOfMemory)
                .within(r#"if "first""#)
                .at("s.fill(")
                .answered("cuMemsetD32Async", "CUDA_ERROR_OUT_OF_MEMORY");
        }
        assert_eq!(rig.stream.read(&x)?, [0]);
        Ok(())
    })
}

fn a_bodys_own_error_keeps_its_type_and_gains_the_path(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.upload(&[1])?;
        let mine = |s: &Stream| s.if_then("mine", &x, |_| Err(Error::other(std::fmt::Error)));
        for result in [rig.stream.capture(mine).map(drop), mine(&rig.stream)] {
            let error = refused(result, ErrorKind::Other).within(r#"if "mine""#).at("let mine").0;
            assert!(error.source().is_some_and(|source| source.is::<std::fmt::Error>()));
        }
        Ok(())
    })
}

fn a_panic_in_a_body_ends_the_capture(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, side) = (rig.stream.zeros(1)?, rig.device.stream()?);
        let graph = rig.capture(|s| count(rig, s, &x, 3))?;
        let deep = |s: &Stream| {
            count(rig, s, &x, 5)?;
            s.if_then("", &x, |s| side.wait_for(s).and(side.fill(&x, 9)).and(panics(s)))
        };
        let calls: [&dyn Fn() -> bool; 3] =
            [&|| rig.stream.capture(panics).is_ok(), &|| rig.stream.capture(deep).is_ok(), &|| {
                graph.update(&rig.stream, deep).is_ok()
            }];
        for call in calls {
            let payload = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"in a body"));
        }
        rig.run(&graph)?;
        assert_eq!(side.read(&x)?, [3]);
        Ok(())
    })
}

fn a_caught_panic_fails_the_capture(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let recorded = rig.stream.capture(|s| {
            assert!(catch_unwind(AssertUnwindSafe(|| s.if_then("half", &x, panics))).is_err());
            Ok(())
        });
        refused(recorded, ErrorKind::Capture).within(r#"if "half""#).says("the body panicked");
        Ok(())
    })
}

fn a_capture_works_while_its_thread_unwinds(rig: &Rig) -> Outcome {
    struct CleanUp<'a>(&'a Rig, &'a mut Option<Outcome>);
    impl Drop for CleanUp<'_> {
        fn drop(&mut self) {
            *self.1 = Some(crate::expect::records_again(self.0));
        }
    }
    let mut outcome = None;
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        let _clean_up = CleanUp(rig, &mut outcome);
        panics(&rig.stream)
    }));
    assert!(unwound.is_err());
    outcome.unwrap()
}

fn an_abandoned_capture_is_discarded(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, side) = (rig.stream.zeros(1)?, rig.device.stream()?);
        let capture = rig.stream.begin_capture(&Options::new())?;
        count(rig, &rig.stream, &x, 3)?;
        side.wait_for(&rig.stream)?;
        side.fill(&x, 9)?;
        drop(capture);
        assert_eq!(side.read(&x)?, [0]);
        Ok(())
    })
}

fn a_capture_cannot_end_inside_its_own_body(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (s, x) = (&rig.stream, rig.stream.zeros::<i32>(1)?);
        let mut capture = Some(s.begin_capture(&Options::new())?);
        let finished = s.if_then("", &x, |_| capture.take().unwrap().finish().map(drop));
        refused(finished, ErrorKind::Capture).says("cannot end inside one of its own bodies");

        let mut capture = Some(s.begin_capture(&Options::new())?);
        let dropped = s.if_then("", &x, |_| {
            drop(capture.take());
            Ok(())
        });
        refused(dropped, ErrorKind::Capture).says("the capture ended inside a body");
        Ok(())
    })
}

fn a_failed_release_is_kept_as_a_background_error(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let (x, side) = (rig.stream.zeros::<i32>(1)?, rig.device.stream()?);
        faults.fail(Fault::named("cuMemFree", Fault::UNKNOWN))?;
        drop(x);
        faults.fail(Fault::named("cuStreamDestroy", Fault::UNKNOWN))?;
        drop(side);
        let first = rig.device.take_background_error().map_or(Ok(()), Err);
        refused(first, ErrorKind::Driver).answered("cuMemFree", "CUDA_ERROR_UNKNOWN");
        Ok(())
    })
}

fn a_background_error_is_not_replaced_by_that_of_its_clean_up(rig: &Rig) -> Outcome {
    harmless(rig, |rig, faults| {
        let graph = rig.capture(|_| Ok(()))?;
        rig.run(&graph)?;
        // The first call relaxes the capture mode, and the third restores it.
        faults.fail(Fault::nth(2, Fault::UNKNOWN).persistent())?;
        drop(graph);
        let first = rig.device.take_background_error().map_or(Ok(()), Err);
        refused(first, ErrorKind::Driver).answered("cuEventQuery", "CUDA_ERROR_UNKNOWN");
        Ok(())
    })
}

fn warm_up_runs_every_body_once_and_only_when_asked(rig: &Rig) -> Outcome {
    let (x, no) = (rig.stream.zeros::<i32>(1)?, rig.stream.zeros::<u8>(1)?);
    let add = |s: &Stream, by| rig.kernels.add(s, &x, by);
    let program = |s: &Stream| {
        s.while_loop("", &no, Loop::capped(9), |s| add(s, 1))?;
        s.if_else("", &no, |s| add(s, 10), |s| add(s, 100))?;
        s.switch("", &no, 2, |s, _| add(s, 1000))
    };
    rig.capture(program)?;
    assert_eq!(rig.stream.read(&x)?, [0]);
    let graph = rig.capture_with(&rig.options().warm_up(true), program)?;
    assert_eq!(rig.stream.read(&x)?, [3111]);
    rig.run(&graph)?;
    assert_eq!(rig.stream.read(&x)?, [3111 + 1100]);
    Ok(())
}

fn an_error_in_the_warm_up_has_its_path(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let cold = |s: &Stream| s.if_then("cold", &x, |s| s.write(&x, &[1, 2]));
        let warmed = rig.stream.capture_with(&Options::new().warm_up(true), cold);
        refused(warmed, ErrorKind::InvalidArgument).within(r#"if "cold""#).at("s.write(");
        // The warm-up is over, so the condition counts again.
        Ok(cold(&rig.stream)?)
    })
}
