//! A finished graph as a body, and control flow inside a capture that other code began.

use graphloop::{ErrorKind, Loop, Lowering, Options, Stop, Stream};
use graphloop_driver::CaptureMode;

use crate::scene::{CAP, Scene, driver, loops, raw, refused};
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachLowering:
        graph_with_its_control_flow_is_a_body_of_another
        graph_without_control_flow_is_a_body_of_another;
    EachTarget:
        inserted_graph_is_taken_as_it_is_and_may_then_go
        insert_outside_a_capture_launches
        control_calls_add_to_a_capture_that_other_code_began
        capture_of_other_code_takes_no_loop_that_needs_the_host;
}

fn graph_with_its_control_flow_is_a_body_of_another(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let part = |s: &Stream| {
        s.fill(&it.n, 3)?;
        it.countdown(s, &Loop::capped(4), 1)
    };
    let whole = |s: &Stream, part: &dyn Fn(&Stream) -> graphloop::Result<()>| {
        part(s)?;
        s.while_loop("outer", &it.m, Loop::capped(4), |s| part(s).and(it.pass(s, 5, &it.m)))
            .map(drop)
    };
    // The outer capture plans it anew, so how it runs on its own does not matter.
    let inner = rig.stream.capture_with(&Options::new().lowering(Lowering::Host), part)?;
    let outer = rig.capture(|s| whole(s, &|s| s.insert(&inner)))?;
    let report = it.check(&outer, [0, 2], |s| whole(s, &part))?;
    let expected =
        [(1, 3), (1, 2), (2, 6)].map(|(entries, passes)| (entries, passes, Stop::Condition));
    assert_eq!(loops(&report), expected);
    assert_eq!(report.loops[2].label, "countdown");
    assert_eq!(loops(&it.check(&inner, [0, 0], part)?), [expected[0]]);
    Ok(())
}

fn graph_without_control_flow_is_a_body_of_another(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let pass = rig.capture(|s| it.pass(s, 1, &it.n))?;
    let graph =
        rig.capture(|s| s.while_loop("", &it.n, Loop::capped(CAP), |s| s.insert(&pass)).map(drop))?;
    it.check(&graph, [7, 0], |s| (0..7).try_for_each(|_| it.pass(s, 1, &it.n))).map(drop)
}

fn inserted_graph_is_taken_as_it_is_and_may_then_go(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let scratch = rig.stream.upload(&[4])?;
    let inner = rig.capture(|s| {
        s.copy(&it.n, &scratch)?;
        it.countdown(s, &Loop::capped(CAP), 1)
    })?;
    let outer = rig.capture(|s| s.insert(&inner))?;
    inner.update(&rig.stream, |s| it.work(s, 9))?;
    drop((inner, scratch));
    it.check(&outer, [0, 0], |s| {
        s.fill(&it.n, 4)?;
        it.countdown(s, &Loop::capped(CAP), 1)
    })
    .map(drop)
}

fn insert_outside_a_capture_launches(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| it.countdown(s, &Loop::capped(CAP), 1);
    let graph = rig.capture(program)?;
    assert_eq!(it.directly([3, 0], |s| s.insert(&graph))?, it.directly([3, 0], program)?);
    Ok(())
}

fn control_calls_add_to_a_capture_that_other_code_began(rig: &Rig) -> Outcome {
    let (it, driver, stream) = (Scene::new(rig)?, driver(rig), &rig.stream);
    need(driver.info().capabilities.capture_to_graph, "the driver cannot resume a capture")?;
    let limits = match rig.device.features().conditional_nodes {
        true => Loop::unbounded(),
        false => Loop::capped(CAP),
    };
    let program = |s: &Stream| {
        it.work(s, 1)?;
        s.if_else("", &it.m, |s| it.work(s, 2), |s| it.work(s, 3))?;
        it.countdown(s, &limits, 4)
    };
    driver.capture_begin(raw(stream), CaptureMode::ThreadLocal)?;
    let (recorded, theirs) = (program(stream), driver.capture_end(raw(stream)));
    let theirs = recorded.and(theirs.map_err(Into::into))?;
    let exec = driver.instantiate(theirs)?;
    driver.graph_destroy(theirs)?;
    for start in [[9, 1], [0, 0], [2, 0]] {
        let replayed = it.directly(start, |s| Ok(driver.exec_launch(exec, raw(s))?))?;
        assert_eq!(replayed, it.directly(start, program)?, "from {start:?}");
    }
    Ok(driver.exec_destroy(exec)?)
}

fn capture_of_other_code_takes_no_loop_that_needs_the_host(rig: &Rig) -> Outcome {
    need(!rig.device.features().conditional_nodes, "here no plain loop needs the host")?;
    let (it, driver, stream) = (Scene::new(rig)?, driver(rig), &rig.stream);
    driver.capture_begin(raw(stream), CaptureMode::ThreadLocal)?;
    let recorded = it.countdown(stream, &Loop::unbounded(), 1);
    driver.graph_destroy(driver.capture_end(raw(stream))?)?;
    refused(recorded, ErrorKind::Unsupported, &["other code", "begin the capture"]);
    Ok(())
}
