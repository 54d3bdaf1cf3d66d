//! Loops that cannot do what their author means are recorded, with a warning.

use graphloop::internal::driver::CaptureMode;
use graphloop::{Condition, ErrorKind, Loop, Options, Result, Stream};

use crate::expect::{driver, refused};
use crate::support::{Outcome, Rig, need, tests, warnings_of};

tests! {
    EachTarget:
        an_empty_capped_loop_is_refused_or_else_warned_of
        a_condition_that_the_body_provably_never_writes_is_warned_of
        a_warning_is_given_in_the_capture_of_other_code;
}

fn an_empty_capped_loop_is_refused_or_else_warned_of(rig: &Rig) -> Outcome {
    let (flag, counter) = (rig.stream.upload(&[1i32])?, rig.stream.zeros::<i64>(1)?);
    for limits in [Loop::capped(3), Loop::capped(3).counter(&counter)] {
        let line = line!() + 1;
        let idle = |s: &Stream| s.while_loop("idle", &flag, limits.clone(), |_| Ok(())).map(drop);
        refused(rig.stream.capture(idle), ErrorKind::Capture).says("missing from the graph");
        let (graph, warnings) = warnings_of(|| {
            rig.stream
                .capture_with(&Options::new().check(false), |s| s.if_then("outer", &flag, idle))
        });
        let [warning] = &warnings[..] else { panic!("{warnings:?}") };
        assert_eq!(warning.location(), (file!(), line));
        assert_eq!(warning.path(), [r#"if "outer""#, r#"while "idle""#]);
        assert!(warning.to_string().contains("body is empty"), "{warning}");
        assert_eq!(rig.run(&graph?)?.loops[0].iterations, 3);
    }
    Ok(())
}

fn a_warning_is_given_in_the_capture_of_other_code(rig: &Rig) -> Outcome {
    need(rig.device.features().conditional_nodes, "the driver has no conditional nodes")?;
    let (flag, driver) = (rig.stream.upload(&[1i32])?, driver(&rig.device));
    let other = rig.stream.zeros::<i32>(1)?;
    let raw = graphloop::internal::driver::RawStream(rig.stream.as_raw() as usize);
    driver.capture_begin(raw, CaptureMode::ThreadLocal)?;
    let (added, warnings) = warnings_of(|| {
        rig.stream.while_loop("idle", &flag, Loop::capped(3), |s| s.fill(&other, 0))
    });
    driver.graph_destroy(driver.capture_end(raw)?)?;
    added?;
    assert_eq!(warnings.len(), 1);
    Ok(())
}

fn a_condition_that_the_body_provably_never_writes_is_warned_of(rig: &Rig) -> Outcome {
    let (kernels, s) = (&rig.kernels, &rig.stream);
    let (state, other) = (s.zeros::<i32>(4)?, s.zeros::<i32>(1)?);
    let (flag, beside, counter) = (state.slice(2..3)?, state.slice(..1)?, s.zeros::<i64>(1)?);
    let warns = |condition: Condition, body: &dyn Fn(&Stream) -> Result<()>| {
        let limits = Loop::capped(3).counter(&counter);
        let (graph, warnings) = warnings_of(|| {
            s.capture(|s| s.do_while("", &condition, limits.clone(), body).map(drop))
        });
        assert!(warnings.iter().all(|it| it.to_string().contains("never writes its condition")));
        graph.map(|_| warnings.len() == 1)
    };
    let (set, has_ptx) = (|| flag.not_equal(0), rig.device.backend() != graphloop::Backend::Hip);

    assert!(warns(set(), &|s| s.fill(&beside, 1))?);
    assert!(warns(set(), &|s| s.copy(&other, &flag))?);
    assert!(warns(flag.less_than(&beside), &|s| s.fill(&other, 1))?);
    assert_eq!(warns(set(), &|s| kernels.add(s, &other, 1))?, has_ptx);

    assert!(!warns(set(), &|s| s.fill(&state, 1))?);
    assert!(!warns(set(), &|s| s.if_then("", &other, |s| kernels.add(s, &flag, 1)))?);
    assert!(!warns(counter.less(2), &|s| s.fill(&other, 1))?);
    assert!(!warns(flag.less_than(&other), &|s| s.fill(&other, 1))?);
    assert!(!warns(Condition::all_of([set(), other.less(1)]), &|s| s.fill(&other, 1))?);
    // A kernel may go anywhere in an allocation that it is given.
    assert!(!warns(set(), &|s| kernels.add(s, &beside, 1))?);
    // One without PTX may find a pointer in memory.
    if rig.is_cpu() {
        let source = graphloop::Source::new().host("idle", |_| Ok(()));
        let idle = rig.device.load(&source)?.kernel("idle")?;
        // SAFETY: it takes nothing.
        assert!(!warns(set(), &|s| unsafe { s.launch(&idle, graphloop::Grid::new(1, 1), &[]) })?);
    }
    Ok(())
}
