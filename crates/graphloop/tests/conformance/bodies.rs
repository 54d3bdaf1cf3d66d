//! What a body may hold: copies, fills, forks, and work that other code enqueues.

use graphloop::{Buffer, Loop, Lowering, Result, Stream, internal};

use crate::scene::{CAP, Scene, driver, raw};
use crate::support::{Decide, Outcome, Rig, need, tests};

tests! {
    EachLowering:
        copies_of_any_alignment_run_only_when_their_body_does
        fills_of_any_width_run_only_when_their_body_does
        large_copy_and_fill_reach_their_last_word
        fork_joins_within_each_pass
        fork_may_begin_and_end_a_body
        copy_to_pinned_memory_runs_only_when_its_body_does;
}

/// Runs `work` in a branch that is taken and not, and in a loop that ends early in a stretch.
fn in_bodies(it: &Scene, work: impl Fn(&Stream) -> Result<()>) -> Outcome {
    let program = |s: &Stream| {
        s.if_then("", &it.m, &work)?;
        it.work(s, 1)?;
        s.while_loop("", &it.n, Loop::capped(CAP), |s| {
            work(s)?;
            it.work(s, 2)?;
            it.kernels.add(s, &it.n, -1)
        })
        .map(drop)
    };
    let graph = it.rig.capture(program)?;
    [[0, 0], [5, 1], [1, 0]].into_iter().try_for_each(|at| it.check(&graph, at, program).map(drop))
}

fn copies_of_any_alignment_run_only_when_their_body_does(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let (a, b): (Buffer<u8>, Buffer<u8>) = (internal::cast(&it.a), internal::cast(&it.b));
    in_bodies(&it, |s| {
        let copies = [(1, 2, 1), (5, 8, 31), (42, 46, 6), (52, 60, 12), (72, 88, 320), (9, 9, 0)];
        copies.into_iter().try_for_each(|(to, from, len)| {
            s.copy(&a.slice(to..to + len)?, &b.slice(from..from + len)?)
        })
    })
}

fn fills_of_any_width_run_only_when_their_body_does(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    in_bodies(&it, |s| {
        s.fill(&internal::cast::<_, u8>(&it.a).slice(1..8)?, 0xa5)?;
        s.fill(&internal::cast::<_, u16>(&it.a).slice(5..12)?, 0x1234)?;
        s.fill(&it.a.slice(7..10)?, 0x1234_5678)?;
        s.fill(&it.a.slice(14..46)?, 0x9abc_def0)?;
        s.fill(&internal::cast::<_, u64>(&it.a).slice(30..33)?, 0x0123_4567_89ab_cdef)
    })
}

fn large_copy_and_fill_reach_their_last_word(rig: &Rig) -> Outcome {
    // On a GPU, more words than the library's copy and fill kernels have threads.
    let half = if rig.is_cpu() { 501 } else { 270_001 };
    let it = Scene::of_size(rig, 2 * half)?;
    let program = |s: &Stream| {
        s.if_then("", &it.m, |s| {
            s.copy(&it.a.slice(half..)?, &it.b.slice(..half)?)?;
            s.fill(&it.b.slice(half..)?, 0x1234_5678)
        })
    };
    it.check(&rig.capture(program)?, [0, 1], program).map(drop)
}

/// Stirs each half of the vectors on a stream of its own.
fn forked(it: &Scene, s: &Stream, side: &Stream) -> Result<()> {
    let half = it.a.len() / 2;
    side.wait_for(s)?;
    for (stream, range) in [(side, 0..half), (s, half..2 * half)] {
        let (a, b) = (it.a.slice(range.clone())?, it.b.slice(range)?);
        it.kernels.mix(stream, [&a, &b], 3, Decide::Nothing)?;
        it.kernels.reduce(stream, [&b, &a], 4, Decide::Nothing)?;
    }
    s.wait_for(side)
}

fn fork_joins_within_each_pass(rig: &Rig) -> Outcome {
    let (it, side) = (Scene::new(rig)?, rig.device.stream()?);
    in_bodies(&it, |s| it.work(s, 5).and_then(|()| forked(&it, s, &side)))
}

fn fork_may_begin_and_end_a_body(rig: &Rig) -> Outcome {
    let (it, side) = (Scene::new(rig)?, rig.device.stream()?);
    let program = |s: &Stream| {
        forked(&it, s, &side)?;
        s.do_while("", &it.n, Loop::capped(CAP), |s| {
            // The side stream decides, and is the last to finish.
            side.wait_for(s)?;
            it.kernels.linger(&side, std::time::Duration::from_micros(50))?;
            it.kernels.add(&side, &it.n, -1)?;
            it.pass(s, 1, &it.m)?;
            s.wait_for(&side)
        })?;
        forked(&it, s, &side)
    };
    let graph = rig.capture(program)?;
    for trips in [1, 7] {
        assert_eq!(it.check(&graph, [trips, 0], program)?.loops[0].iterations, trips as u64);
    }
    Ok(())
}

fn copy_to_pinned_memory_runs_only_when_its_body_does(rig: &Rig) -> Outcome {
    let masks = matches!(rig.lowering, Lowering::Guarded | Lowering::Switched);
    need(!masks, "a copy that leaves the device can be neither guarded nor switched")?;
    let (it, driver) = (Scene::new(rig)?, driver(rig));
    let pinned = driver.alloc_pinned(4)?;
    let graph = rig.capture(|s| {
        s.while_loop("", &it.n, Loop::capped(CAP), |s| {
            driver.copy(raw(s), pinned.device, it.n.address(), 4)?;
            it.kernels.add(s, &it.n, -1)
        })
        .map(drop)
    })?;
    it.reset([5, 0])?;
    rig.run(&graph)?;
    // SAFETY: the allocation has 4 aligned bytes, and the launch that wrote them has finished.
    let last = unsafe { (pinned.host as *const i32).read_volatile() };
    drop(graph);
    driver.free_pinned(pinned)?;
    assert_eq!(last, 1);
    Ok(())
}
