//! Conditions and limits that are refused, and stops that must not look like convergence.

use graphloop::{Buffer, Condition, ErrorKind, Grid, Loop, Result, Stop, Stream};

use crate::expect::{Call, Refusal, driver, harmless, refused};
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachTarget:
        a_condition_that_is_not_one_device_scalar_is_refused
        a_join_that_makes_no_sense_is_refused
        limits_that_make_no_sense_are_refused
        nesting_too_deep_is_refused
        an_empty_loop_without_a_cap_is_refused;
    EachLowering:
        a_residual_that_turns_nan_is_not_convergence
        the_jacobi_example_passes_on_a_nan_in_one_element
        reaching_the_cap_is_not_convergence
        a_nan_in_one_entry_shows_although_the_last_converges
        an_empty_loop_runs_to_its_cap_or_not_at_all;
}

/// The same mistake is refused in the same words when it is recorded and when it runs directly.
fn both_ways(rig: &Rig, call: impl Fn(&Stream) -> Result<()>) -> [Refusal; 2] {
    [rig.stream.capture(&call).map(drop), call(&rig.stream)]
        .map(|result| refused(result, ErrorKind::InvalidArgument))
}

fn a_condition_that_is_not_one_device_scalar_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (pair, pageable) = (rig.stream.zeros::<i32>(2)?, Box::new(1i32));
        let pinned = driver(&rig.device).alloc_pinned(4)?;
        // SAFETY: the library refuses each of these before it reads it.
        let at = |address| unsafe { Buffer::<i32>::from_raw(&rig.device, address, 1, ()) };
        for (flag, why) in [
            (at(0), "is a null pointer"),
            (at(pair.address() + 2), "is misaligned"),
            (pair.slice(..0)?, "is empty"),
            (pair.clone(), "has 2 elements: reduce it to one"),
            (at(&raw const *pageable as u64), "is in host memory"),
            (at(pinned.device), "is in host memory"),
        ] {
            let calls: [Call; 3] = [
                &|s| s.if_then("bad", &flag, |_| unreachable!()),
                &|s| s.switch("bad", &flag, 2, |_, _| unreachable!()),
                &|s| s.do_while("bad", &flag, Loop::capped(1), |_| unreachable!()).map(drop),
            ];
            for refusal in calls.into_iter().flat_map(|call| both_ways(rig, call)) {
                refusal.at(r#"("bad", &flag"#).says(r#" "bad" ("#).says(why);
            }
        }
        Ok(driver(&rig.device).free_pinned(pinned)?)
    })
}

fn a_join_that_makes_no_sense_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, pair) = (rig.stream.zeros::<f32>(1)?, rig.stream.zeros::<f32>(2)?);
        let doubled = (0..60).fold(x.less(1.0), |half, _| Condition::any_of([&half, &half]));
        for (condition, why) in [
            (Condition::all_of(Vec::<Condition>::new()), "at least one condition"),
            (doubled, "256 comparisons at most"),
            (x.less_than(&pair), "the bound has 2 elements"),
            (Condition::any_of([x.less(1.0), pair.less(1.0)]), "the condition has 2 elements"),
            (Condition::all_of([x.less(1.0), x.less(f32::NAN)]), "compares with NaN"),
        ] {
            for refusal in both_ways(rig, |s| s.if_then("bad", &condition, |_| unreachable!())) {
                refusal.says(why);
            }
        }
        Ok(())
    })
}

fn limits_that_make_no_sense_are_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (x, float) = (rig.stream.zeros::<i32>(1)?, rig.stream.zeros::<f32>(1)?);
        let counted = Loop::capped(1).counter(&rig.stream.zeros(2)?);
        let none = |_: &Stream| Ok(());
        let calls: [(Call, _, _); 6] = [
            (&|s| s.while_loop("", &x, Loop::capped(0), none).map(drop), "while", "cap is 0"),
            (&|s| s.do_while("", &x, Loop::capped(0), none).map(drop), "do-while", "1 or more"),
            (
                &|s| s.while_loop("", &x, counted.clone(), none).map(drop),
                "while",
                "the counter has",
            ),
            (&|s| s.switch("", &x, 0, |_, _| Ok(())), "switch", "has no branches"),
            (&|s| s.switch("", &x, usize::MAX, |_, _| Ok(())), "switch", "65536 branches at most"),
            (&|s| s.if_then("", float.less(f32::NAN), none), "if", "compares with NaN"),
        ];
        for (call, path, why) in calls {
            for refusal in both_ways(rig, call) {
                refusal.within(path).says(why);
            }
        }
        Ok(())
    })
}

fn nesting_too_deep_is_refused(rig: &Rig) -> Outcome {
    fn endless(s: &Stream, flag: &Buffer<u8>) -> Result<()> {
        s.if_then("", flag, |s| endless(s, flag))
    }
    harmless(rig, |rig, _| {
        let flag = rig.stream.upload(&[1])?;
        for refusal in both_ways(rig, |s| endless(s, &flag)) {
            refusal.says("nest 64 deep at most");
        }
        Ok(())
    })
}

fn an_empty_loop_without_a_cap_is_refused(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.upload(&[1])?;
        let idle = |s: &Stream| s.while_loop("idle", &x, Loop::unbounded(), |_| Ok(())).map(drop);
        refused(rig.stream.capture(idle), ErrorKind::InvalidArgument)
            .within(r#"while "idle""#)
            .at("let idle")
            .says("its body is empty, so it could never end")
            .says("on the stream being captured");
        Ok(())
    })
}

fn an_empty_loop_runs_to_its_cap_or_not_at_all(rig: &Rig) -> Outcome {
    let x = rig.stream.zeros::<i32>(1)?;
    let idle = |s: &Stream| s.while_loop("", &x, Loop::capped(5), |_| Ok(())).map(drop);
    let graph = rig.capture_with(&rig.options().check(false), idle)?;
    for (flag, expected) in [(1, (5, Stop::Cap)), (0, (0, Stop::Condition))] {
        rig.stream.write(&x, &[flag])?;
        let report = rig.run(&graph)?;
        assert_eq!((report.loops[0].iterations, report.loops[0].stop), expected);
    }
    Ok(())
}

/// Runs a loop that scales a residual of 1, as a graph and directly, and gives how both stopped.
fn scaled(rig: &Rig, by: f32) -> Outcome<(u64, Stop)> {
    let residual = rig.stream.zeros::<f32>(1)?;
    let solve = |s: &Stream| {
        s.fill(&residual, 1.0)?;
        let step = |s: &Stream| rig.kernels.scale(s, &residual, by);
        s.while_loop("solve", residual.greater(0.1), Loop::capped(6), step)
    };
    let report = rig.run(&rig.capture(|s| solve(s).map(drop))?)?;
    let only = &report.loops[0];
    assert_eq!(solve(&rig.stream)?.as_ref(), Some(only));
    assert_eq!(report.converged(), only.stop == Stop::Condition);
    assert!(report.to_string().ends_with(&format!("stop: {}", only.stop.name())));
    Ok((only.iterations, only.stop))
}

fn a_residual_that_turns_nan_is_not_convergence(rig: &Rig) -> Outcome {
    assert_eq!(scaled(rig, f32::NAN)?, (1, Stop::Nan));
    assert_eq!(scaled(rig, 0.5)?, (4, Stop::Condition));
    Ok(())
}

fn the_jacobi_example_passes_on_a_nan_in_one_element(rig: &Rig) -> Outcome {
    const N: usize = 1000;
    let source = graphloop::Source::new().cuda(include_str!("../../examples/support/jacobi.cu"));
    let relax = rig.device.load(&source)?.kernel("relax")?;
    let can_run = relax.why_not_guardable().is_none() || rig.lowering.name() != "guarded";
    need(can_run, "the kernel is not guardable here")?;
    let s = &rig.stream;
    let (x, next, b) = (s.zeros::<f32>(N)?, s.zeros::<f32>(N)?, s.zeros::<f32>(N)?);
    let residual = s.zeros::<f32>(1)?;
    // Every other residual is 0, so a maximum that dropped the NaN would converge at once.
    s.write(&b.slice(777..778)?, &[f32::NAN])?;
    let sweep = |s: &Stream| {
        // SAFETY: these are the kernel's parameters, and each vector has N elements.
        unsafe {
            s.launch(&relax, Grid::covering(N, 256), &[&next, &residual, &x, &b, &(N as u32)])
        }
    };
    let graph =
        rig.capture(|s| s.do_while("", residual.greater(1e-5), Loop::capped(4), sweep).map(drop))?;
    assert_eq!(rig.run(&graph)?.loops[0].stop, Stop::Nan);
    Ok(())
}

fn reaching_the_cap_is_not_convergence(rig: &Rig) -> Outcome {
    assert_eq!(scaled(rig, 1.0)?, (6, Stop::Cap));
    // The last pass that the cap allows converges.
    assert_eq!(scaled(rig, 0.66)?, (6, Stop::Condition));
    Ok(())
}

fn a_nan_in_one_entry_shows_although_the_last_converges(rig: &Rig) -> Outcome {
    let (residual, x) = (rig.stream.upload(&[f32::NAN])?, rig.stream.zeros::<i32>(1)?);
    let step = |s: &Stream| {
        let halve = |s: &Stream| rig.kernels.scale(s, &residual, 0.5);
        s.while_loop("inner", residual.greater(0.1), Loop::capped(6), halve)?;
        s.fill(&residual, 1.0)?;
        rig.kernels.add(s, &x, 1)
    };
    let graph =
        rig.capture(|s| s.while_loop("outer", x.less(2), Loop::capped(3), step).map(drop))?;
    let report = rig.run(&graph)?;
    let inner = &report.loops[1];
    assert_eq!((inner.entries, inner.iterations, inner.stop), (2, 4, Stop::Nan));
    assert!(!report.converged());
    Ok(())
}
