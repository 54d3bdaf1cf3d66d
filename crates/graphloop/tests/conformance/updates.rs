//! Recording again: in place, or by a rebuild that says why.

use graphloop::testing::Fault;
use graphloop::{ErrorKind, Graph, Loop, Lowering, Result, Stop, Stream, Update};

use crate::scene::{CAP, Scene, loops, lowerings, refused, taken};
use crate::support::{Decide, Form, Outcome, Rig, need, tests};

tests! {
    EachLowering:
        new_arguments_and_buffers_go_in_place
        new_conditions_and_labels_go_in_place
        new_grid_goes_in_place
        new_cap_takes_effect
        new_shape_is_rebuilt_and_says_why
        updates_free_the_work_that_they_replace;
    EachTarget:
        switched_graph_is_updated_node_by_node
        kernels_that_cannot_keep_the_plan_are_rebuilt;
}

/// Updates in place; or, where the driver's update cannot be trusted, rebuilds and says so.
#[track_caller]
fn in_place(rig: &Rig, graph: &Graph, body: impl FnMut(&Stream) -> Result<()>) -> Outcome {
    let update = graph.update(&rig.stream, body)?;
    if rig.device.features().update_in_place {
        assert_eq!((&update, &*update.to_string()), (&Update::InPlace, "in place"));
    } else {
        assert!(update.to_string().contains("stale arguments"), "{update}");
    }
    Ok(())
}

fn solver(it: &Scene, s: &Stream, salt: u32) -> Result<()> {
    s.fill(&it.a.slice(..3)?, salt)?;
    s.if_else("", &it.m, |s| it.work(s, salt), |s| s.copy(&it.a, &it.b))?;
    it.countdown(s, &Loop::capped(CAP), salt)
}

fn new_arguments_and_buffers_go_in_place(rig: &Rig) -> Outcome {
    let scenes = [Scene::new(rig)?, Scene::new(rig)?];
    let graph = rig.capture(|s| solver(&scenes[0], s, 0))?;
    // Each launch leaves other nodes turned off than the next one needs.
    for (salt, start) in (1..).zip([[1, 1], [9, 0], [0, 1], [3, 1]]) {
        let (it, idle) = (&scenes[salt as usize % 2], &scenes[1 - salt as usize % 2]);
        let untouched = idle.bits()?;
        in_place(rig, &graph, |s| solver(it, s, salt))?;
        it.check(&graph, start, |s| solver(it, s, salt))?;
        assert_eq!(idle.bits()?, untouched);
    }
    Ok(())
}

fn new_conditions_and_labels_go_in_place(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream, label: &str, least| {
        s.while_loop(label, it.n.greater(least), Loop::capped(CAP), |s| it.pass(s, 1, &it.n))?;
        s.if_then(label, it.m.equal(least), |s| it.work(s, 2))
    };
    let graph = rig.capture(|s| program(s, "old", 0))?;
    it.check(&graph, [9, 4], |s| program(s, "old", 0))?;
    in_place(rig, &graph, |s| program(s, "new", 4))?;
    let report = it.check(&graph, [9, 4], |s| program(s, "new", 4))?;
    assert_eq!((loops(&report), taken(&report)), (vec![(1, 5, Stop::Condition)], vec![vec![1, 0]]));
    assert_eq!([&report.loops[0].label, &graph.explain().entries[1].label], ["new"; 2]);
    Ok(())
}

fn new_grid_goes_in_place(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream, words: usize| {
        let (a, b) = (it.a.slice(..words)?, it.b.slice(..words)?);
        let body = |s: &Stream| it.kernels.mix(s, [&a, &b], 1, Decide::Add(&it.n, -1));
        s.while_loop("", &it.n, Loop::capped(CAP), body).map(drop)
    };
    let graph = rig.capture(|s| program(s, 100))?;
    in_place(rig, &graph, |s| program(s, 200))?;
    it.check(&graph, [7, 0], |s| program(s, 200))?;
    // A kernel of one block may be laid out otherwise, so these two may be rebuilt.
    for words in [10, 200] {
        graph.update(&rig.stream, |s| program(s, words))?;
        it.check(&graph, [7, 0], |s| program(s, words))?;
    }
    Ok(())
}

fn new_cap_takes_effect(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream, cap| {
        s.do_while("", &it.n, Loop::capped(cap), |s| it.pass(s, 1, &it.n)).map(drop)
    };
    let graph = rig.capture(|s| program(s, 70))?;
    for cap in [70, 71, 69, 3, 1, 70] {
        graph.update(&rig.stream, |s| program(s, cap))?;
        assert_eq!(loops(&it.check(&graph, [99, 0], |s| program(s, cap))?), [(1, cap, Stop::Cap)]);
    }
    Ok(())
}

fn new_shape_is_rebuilt_and_says_why(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    type Shape<'a> = &'a dyn Fn(&Stream) -> Result<()>;
    let shapes: [Shape<'_>; 5] = [
        &|s| it.countdown(s, &Loop::capped(CAP), 1),
        &|s| it.countdown(s, &Loop::capped(CAP), 1).and(it.work(s, 2)),
        &|s| solver(&it, s, 3),
        &|s| it.work(s, 4),
        &|s| it.work(s, 4).and(it.work(s, 5)),
    ];
    let graph = rig.capture(shapes[4])?;
    for shape in shapes {
        let update = graph.update(&rig.stream, shape)?;
        assert!(matches!(&update, Update::Rebuilt(why) if !why.is_empty()), "{update}");
        assert!(update.to_string().starts_with("rebuilt, because "), "{update}");
        it.check(&graph, [5, 1], shape)?;
    }
    Ok(())
}

fn updates_free_the_work_that_they_replace(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let options = rig.options().tuning(false);
    let graph = rig.capture_with(&options, |_| Ok(()))?;
    let replace = || {
        let it = Scene::new(&rig)?;
        graph.update(&rig.stream, |s| solver(&it, s, 1))?;
        it.check(&graph, [2, 1], |s| solver(&it, s, 1)).map(drop)
    };
    (0..2).try_for_each(|_| replace())?;
    let steady = faults.live();
    (0..4).try_for_each(|_| replace())?;
    Ok(faults.check_released(steady)?)
}

fn switched_graph_is_updated_node_by_node(rig: &Rig) -> Outcome {
    need(rig.device.allows(Lowering::Switched), "the driver has no device-updatable nodes")?;
    let (rig, faults) = rig.instrumented()?;
    let it = Scene::new(&rig)?.with_form(Form::Opaque);
    let options = rig.options().lowering(Lowering::Switched);
    let graph = rig.capture_with(&options, |s| solver(&it, s, 1))?;
    it.check(&graph, [1, 0], |s| solver(&it, s, 1))?;
    for (salt, forbidden) in (2..).zip(["cuGraphExecUpdate", "cuGraphInstantiateWithParams"]) {
        faults.fail(Fault::named(forbidden, Fault::UNKNOWN))?;
        in_place(&rig, &graph, |s| solver(&it, s, salt))?;
        it.check(&graph, [4 * salt as i32, 1], |s| solver(&it, s, salt))?;
        assert_eq!(faults.injected(), None);
    }
    Ok(())
}

fn kernels_that_cannot_keep_the_plan_are_rebuilt(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let (limits, guarded) =
        (Loop::capped(CAP).expect(CAP), rig.options().lowering(Lowering::Guarded));
    let program = |it: &Scene, s: &Stream| it.countdown(s, &limits, 1);
    let graph = rig.capture(|s| program(&it, s))?;
    let forced = rig.capture_with(&guarded, |s| program(&it, s))?;
    let it = it.with_form(Form::Opaque);
    graph.update(&rig.stream, |s| program(&it, s))?;
    assert_ne!(lowerings(&graph), [Lowering::Guarded]);
    it.check(&graph, [7, 0], |s| program(&it, s))?;
    // A lowering that was asked for is not given up in an update either.
    let update = forced.update(&rig.stream, |s| program(&it, s));
    refused(update, ErrorKind::Unsupported, &["not guardable"]);
    it.check(&forced, [7, 0], |s| program(&it, s)).map(drop)
}
