//! Tuning on the user's own launches. Which plan wins is up to the clock, and is not tested.

use graphloop::{Graph, Loop, Lowering, Result, Stream, Update, internal};

use crate::blocker::Blocker;
use crate::random::MOST_TUNING_LAUNCHES;
use crate::scene::{Scene, lowerings};
use crate::support::{Form, Outcome, Rig, eventually, need, tests};

tests! {
    EachTarget:
        tuning_settles_with_the_same_bits_and_no_extra_run
        tuning_frees_the_plans_that_lost
        tuning_waits_for_nothing
        tuning_begins_again_when_trip_counts_drift
        a_pinned_graph_ignores_a_drift
        a_drift_is_noticed_in_launches_that_nobody_waits_for
        pin_keeps_the_plan_at_any_stage
        tuning_can_be_turned_off
        update_during_tuning_reaches_every_plan
        update_in_place_keeps_the_tuned_plan;
    EachLowering: only_auto_is_tuned;
}

/// The launches that the rival plans are made from.
const LEARNING: usize = 4;
/// Enough launches for rival plans to have been built, and too few for one to have won.
const MID_RACE: usize = 8;

fn program(it: &Scene, s: &Stream, salt: u32) -> Result<()> {
    s.while_loop("", &it.n, Loop::capped(1000), |s| {
        s.if_then("", it.n.equal(2), |s| it.work(s, salt))?;
        it.pass(s, salt, &it.n)
    })
    .map(drop)
}

/// Launches with varying trip counts. Any extra run, too, would change the bits.
fn launch(it: &Scene, graph: &Graph, launches: usize, salt: u32) -> Outcome {
    for trips in [9, 11, 0, 10, 14].into_iter().cycle().take(launches) {
        let report = it.check(graph, [trips, 0], |s| program(it, s, salt))?;
        assert_eq!(report.loops[0].iterations, trips as u64);
    }
    Ok(())
}

fn settle(it: &Scene, graph: &Graph, salt: u32) -> Outcome {
    launch(it, graph, MOST_TUNING_LAUNCHES, salt)?;
    assert!(!graph.is_tuning(), "{}", graph.explain());
    Ok(())
}

fn small(rig: &Rig) -> Result<Scene> {
    Scene::of_size(rig, 70)
}

fn tuning_settles_with_the_same_bits_and_no_extra_run(rig: &Rig) -> Outcome {
    for form in [Form::Guardable, Form::Opaque] {
        let it = small(rig)?.with_form(form);
        let graph = rig.capture(|s| program(&it, s, 1))?;
        assert!(graph.is_tuning() && graph.explain().tuning.is_none());
        settle(&it, &graph, 1)?;
        let plan = graph.explain();
        assert!(plan.tuning.as_ref().is_some_and(|text| text.starts_with("tuned: ")), "{plan}");
        launch(&it, &graph, 5, 1)?;
        assert_eq!(graph.explain(), plan);
    }
    Ok(())
}

fn tuning_frees_the_plans_that_lost(rig: &Rig) -> Outcome {
    need(rig.device.features().conditional_nodes, "a hosted plan is many executables")?;
    let (rig, faults) = rig.instrumented()?;
    let (it, before) = (small(&rig)?, faults.live());
    let graph = rig.capture(|s| program(&it, s, 1))?;
    let untuned = faults.live();
    launch(&it, &graph, MID_RACE, 1)?;
    assert!(faults.live().executables > untuned.executables, "no other plan was built");
    settle(&it, &graph, 1)?;
    // Another thread frees them. The winner has an event of its own if it switches nodes.
    let events = untuned.events + usize::from(lowerings(&graph).contains(&Lowering::Switched));
    eventually(|| faults.live().executables == 1 && faults.live().events <= events);
    drop(graph);
    Ok(faults.check_released(before)?)
}

fn tuning_waits_for_nothing(rig: &Rig) -> Outcome {
    let it = small(rig)?;
    let again = |s: &Stream| s.fill(&it.n, 3).and(program(&it, s, 1));
    let graph = rig.capture(again)?;
    need(!lowerings(&graph).contains(&Lowering::Host), "the plan itself makes the host wait")?;
    let launches = LEARNING + MOST_TUNING_LAUNCHES;
    let expected = it.directly([0, 0], |s| (0..launches).try_for_each(|_| again(s)))?;
    (0..LEARNING).try_for_each(|_| rig.run(&graph).map(drop))?;
    let blocker = Blocker::on(rig)?;
    graph.launch(&rig.stream)?;
    internal::testing::await_rivals(&graph);
    (LEARNING + 1..launches).try_for_each(|_| graph.launch(&rig.stream).map(drop))?;
    blocker.release();
    assert_eq!(it.bits()?, expected);
    rig.run(&graph)?;
    assert!(!graph.is_tuning(), "launches that nobody waited for must count too");
    Ok(())
}

/// Launches with `trips` passes until tuning is on, or off; and says whether it came to that.
fn comes_to(it: &Scene, graph: &Graph, trips: i32, tuning: bool) -> Outcome<bool> {
    // The second drift takes twice as long to count as the first.
    for _ in 0..2 * MOST_TUNING_LAUNCHES {
        if graph.is_tuning() == tuning {
            return Ok(true);
        }
        it.check(graph, [trips, 0], |s| program(it, s, 1))?;
    }
    Ok(false)
}

fn tuning_begins_again_when_trip_counts_drift(rig: &Rig) -> Outcome {
    let it = small(rig)?;
    let graph = rig.capture(|s| program(&it, s, 1))?;
    assert!(comes_to(&it, &graph, 12, false)?);
    assert!(!comes_to(&it, &graph, 9, true)?, "so small a change is no drift");
    for trips in [1, 12] {
        assert!(comes_to(&it, &graph, trips, true)? && comes_to(&it, &graph, trips, false)?);
        assert!(graph.explain().tuning.is_some_and(|text| text.starts_with("tuned: ")));
    }
    Ok(())
}

fn a_pinned_graph_ignores_a_drift(rig: &Rig) -> Outcome {
    let it = small(rig)?;
    let graph = rig.capture(|s| program(&it, s, 1))?;
    assert!(comes_to(&it, &graph, 12, false)?);
    let plan = graph.explain();
    graph.pin();
    assert!(!comes_to(&it, &graph, 1, true)?);
    assert_eq!(graph.explain(), plan);
    Ok(())
}

fn a_drift_is_noticed_in_launches_that_nobody_waits_for(rig: &Rig) -> Outcome {
    let (it, trips) = (small(rig)?, rig.stream.upload(&[12])?);
    let graph = rig.capture(|s| s.copy(&it.n, &trips).and(program(&it, s, 1)))?;
    while graph.is_tuning() {
        rig.run(&graph)?;
    }
    rig.stream.write(&trips, &[1])?;
    // With the ring full, a look comes once in each round of it.
    let mut launches = (0..6 * 256).map(|_| graph.launch(&rig.stream).map(|_| graph.is_tuning()));
    assert!(launches.any(|tuning| tuning.unwrap()));
    Ok(rig.stream.synchronize()?)
}

fn pin_keeps_the_plan_at_any_stage(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let it = small(&rig)?;
    for launches in [0, MID_RACE] {
        let (graph, untuned) = (rig.capture(|s| program(&it, s, 1))?, faults.live());
        launch(&it, &graph, launches, 1)?;
        let entries = graph.explain().entries;
        graph.pin();
        launch(&it, &graph, MID_RACE, 1)?;
        assert_eq!((graph.is_tuning(), graph.explain().entries), (false, entries));
        faults.check_released(untuned)?;
        graph.update(&rig.stream, |s| program(&it, s, 1).and(it.work(s, 2)))?;
        assert!(!graph.is_tuning(), "a rebuild must not undo the pin");
    }
    Ok(())
}

fn tuning_can_be_turned_off(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let it = small(&rig)?;
    let graph = rig.capture_with(&rig.options().tuning(false), |s| program(&it, s, 1))?;
    let (plan, live) = (graph.explain(), faults.live());
    launch(&it, &graph, MID_RACE, 1)?;
    assert_eq!((graph.is_tuning(), graph.explain(), faults.live()), (false, plan, live));
    Ok(())
}

fn only_auto_is_tuned(rig: &Rig) -> Outcome {
    let it = small(rig)?;
    let graph = rig.capture(|s| it.countdown(s, &Loop::capped(9), 1))?;
    assert_eq!(graph.is_tuning(), rig.lowering == Lowering::Auto);
    Ok(())
}

fn update_during_tuning_reaches_every_plan(rig: &Rig) -> Outcome {
    let it = small(rig)?;
    let graph = rig.capture(|s| program(&it, s, 0))?;
    // However often it is updated, it does not go on building plans for ever.
    for salt in 1..=6 {
        graph.update(&rig.stream, |s| program(&it, s, salt))?;
        launch(&it, &graph, MID_RACE + 2, salt)?;
    }
    assert!(!graph.is_tuning());
    Ok(())
}

fn update_in_place_keeps_the_tuned_plan(rig: &Rig) -> Outcome {
    need(rig.device.features().update_in_place, "the driver's update cannot be trusted")?;
    let it = small(rig)?;
    let graph = rig.capture(|s| program(&it, s, 1))?;
    settle(&it, &graph, 1)?;
    let plan = graph.explain();
    assert_eq!(graph.update(&rig.stream, |s| program(&it, s, 2))?, Update::InPlace);
    assert_eq!((graph.is_tuning(), graph.explain()), (false, plan));
    launch(&it, &graph, 5, 2)
}
