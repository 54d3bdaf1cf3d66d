//! The `host` lowering as the fallback: when `auto` takes it, and how the host waits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use graphloop::testing::Fault;
use graphloop::{ErrorKind, Loop, Lowering, Result, Stop, Stream};

use crate::blocker::Blocker;
use crate::scene::{CAP, Scene, driver, loops, lowerings, raw, refused};
use crate::support::{Form, Outcome, Rig, need, tests};

tests! {
    EachTarget:
        body_may_allocate_and_free
        body_may_call_the_host
        body_may_record_an_event
        branch_and_small_loop_of_guardable_kernels_need_no_host
        device_only_refuses_a_loop_that_needs_the_host
        host_launches_guardable_passes_ahead_of_their_decisions
        host_sleeps_through_a_long_pass
        host_notices_a_dead_device;
}

/// A branch, and then a loop that holds `node` and another loop.
fn around(it: &Scene, s: &Stream, node: &dyn Fn(&Stream) -> Result<()>) -> Result<()> {
    s.if_then("beside", &it.n, |s| it.work(s, 1))?;
    s.while_loop("outer", &it.n, Loop::capped(CAP), |s| {
        s.if_then("holder", it.n.greater(1), node)?;
        s.fill(&it.m, 2)?;
        s.while_loop("inner", &it.m, Loop::capped(4), |s| it.pass(s, 2, &it.m))?;
        it.pass(s, 3, &it.n)
    })
    .map(drop)
}

/// `node`, which no conditional node takes, runs 3 times directly and 3 times in each of 2 launches.
fn check_fallback(it: &Scene, title: &str, node: &dyn Fn(&Stream) -> Result<()>) -> Outcome {
    let (rig, program) = (&it.rig, |s: &Stream| around(it, s, node));
    let graph = rig.capture(program)?;
    let plan = graph.explain();
    let hosted = plan.entries.iter().filter(|entry| entry.lowering == Lowering::Host);
    let hosted: Vec<_> = hosted.map(|entry| &entry.label).collect();
    if rig.device.features().conditional_nodes {
        assert_eq!(hosted, ["outer", "holder"], "\n{plan}");
        assert!(
            plan.entries[1].reason.contains("if \"holder\" inside it needs the host"),
            "{plan}"
        );
    }
    assert!(plan.entries[2].reason.contains(title), "{plan}");

    let expected = it.directly([4, 0], program)?;
    for _ in 0..2 {
        let report = rig.run(&graph)?;
        assert_eq!(loops(&report), [(1, 4, Stop::Condition), (4, 8, Stop::Condition)]);
        assert_eq!(it.bits()?, expected);
        it.reset([4, 0])?;
        graph.update(&rig.stream, program)?;
    }

    let on_device = [Lowering::Native, Lowering::Guarded, Lowering::Switched];
    let allowed = on_device.into_iter().filter(|&lowering| rig.device.allows(lowering));
    let forced = allowed.map(|lowering| rig.options().lowering(lowering));
    for options in forced.chain([rig.options().device_only(true)]) {
        let graph = rig.stream.capture_with(&options, program);
        refused(graph, ErrorKind::Unsupported, &["while \"outer\" > if \"holder\"", title]);
    }
    Ok(())
}

fn body_may_allocate_and_free(rig: &Rig) -> Outcome {
    let (it, driver) = (Scene::new(rig)?, driver(rig));
    need(driver.graph_memory().is_none(), "this driver's allocations get fixed memory")?;
    check_fallback(&it, "a stream-ordered allocation", &|s| {
        let bytes = 4 * it.a.len();
        let scratch = driver.alloc_async(raw(s), bytes)?;
        driver.copy(raw(s), scratch, it.a.address(), bytes)?;
        it.work(s, 7)?;
        driver.copy(raw(s), it.b.address(), scratch, bytes)?;
        Ok(driver.free_async(raw(s), scratch)?)
    })
}

fn body_may_call_the_host(rig: &Rig) -> Outcome {
    extern "C" fn count(calls: usize) {
        // SAFETY: the counter is never freed.
        unsafe { &*(calls as *const AtomicU64) }.fetch_add(1, Ordering::SeqCst);
    }
    let calls: &AtomicU64 = Box::leak(Box::default());
    let call = |s: &Stream| Ok(driver(rig).host_call(raw(s), count, calls.as_ptr() as usize)?);
    check_fallback(&Scene::new(rig)?, "a host callback", &call)?;
    assert_eq!(calls.load(Ordering::SeqCst), 9);
    Ok(())
}

fn body_may_record_an_event(rig: &Rig) -> Outcome {
    let (it, driver) = (Scene::new(rig)?, driver(rig));
    let event = driver.event_create(false)?;
    check_fallback(&it, "an event record", &|s| {
        if driver.capture_state(raw(s))? != graphloop_driver::CaptureState::Idle {
            driver.event_record_node(event, raw(s))?;
        }
        it.work(s, 7)
    })?;
    Ok(driver.event_destroy(event)?)
}

fn branch_and_small_loop_of_guardable_kernels_need_no_host(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| {
        s.if_else("", &it.m, |s| it.work(s, 1), |s| it.work(s, 2))?;
        it.countdown(s, &Loop::capped(3), 3)
    };
    for device_only in [false, true] {
        let graph = rig.capture_with(&rig.options().device_only(device_only), program)?;
        assert!(!lowerings(&graph).contains(&Lowering::Host), "{}", graph.explain());
        it.check(&graph, [2, 0], program)?;
    }
    Ok(())
}

fn device_only_refuses_a_loop_that_needs_the_host(rig: &Rig) -> Outcome {
    let (it, options) = (Scene::new(rig)?, rig.options().device_only(true));
    let program = |s: &Stream| it.countdown(s, &Loop::unbounded(), 1);
    let hosted = rig.stream.capture_with(&options.clone().lowering(Lowering::Host), program);
    refused(hosted, ErrorKind::Unsupported, &["device_only"]);
    let graph = rig.stream.capture_with(&options, program);
    if rig.device.features().conditional_nodes {
        return it.check(&graph?, [5, 0], program).map(drop);
    }
    refused(
        graph,
        ErrorKind::Unsupported,
        &["\"countdown\"", "no conditional nodes", "device_only"],
    );
    let entry = &rig.capture(program)?.explain().entries[0];
    assert!(entry.lowering == Lowering::Host && entry.reason.contains("no conditional nodes"));
    Ok(())
}

fn host_launches_guardable_passes_ahead_of_their_decisions(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    // No decision arrives from a stream that is held up. The host asks after the stream once it has
    // nothing left to launch, and the fault stops it there.
    let calls_without_a_decision = |form| {
        let it = Scene::new(&rig)?.with_form(form);
        let program = |s: &Stream| it.countdown(s, &Loop::unbounded().expect(1000), 1);
        let graph = rig.capture_with(&rig.options().lowering(Lowering::Host), program)?;
        it.check(&graph, [100, 0], program)?;
        let blocker = Blocker::on(&rig)?;
        faults.fail(Fault::named("cuStreamQuery", Fault::UNKNOWN))?;
        refused(graph.launch(&rig.stream), ErrorKind::Driver, &["cuStreamQuery"]);
        let calls = faults.calls();
        blocker.release();
        Outcome::Ok(rig.stream.synchronize().map(|()| calls)?)
    };
    assert!(calls_without_a_decision(Form::Guardable)? > calls_without_a_decision(Form::Opaque)?);
    Ok(())
}

/// The processor time that this thread has used. Linux counts it in hundredths of a second.
fn thread_time() -> Option<Duration> {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
    let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks: Option<u64> = ticks.map(|ticks| ticks.parse::<u64>().ok()).sum();
    Some(Duration::from_millis(10 * ticks?))
}

fn lingering(rig: &Rig, pass: Duration) -> Outcome<graphloop::Graph> {
    let it = Scene::new(rig)?.with_form(Form::Opaque);
    it.reset([2, 0])?;
    let body = |s: &Stream| it.kernels.linger(s, pass).and(it.kernels.add(s, &it.n, -1));
    let options = rig.options().lowering(Lowering::Host);
    rig.capture_with(&options, |s| s.while_loop("", &it.n, Loop::unbounded(), body).map(drop))
}

fn host_sleeps_through_a_long_pass(rig: &Rig) -> Outcome {
    let graph = lingering(rig, Duration::from_millis(150))?;
    let (start, before) = (Instant::now(), thread_time());
    need(before.is_some(), "this system does not tell a thread's processor time")?;
    let run = graph.launch(&rig.stream)?;
    let (waited, used) = (start.elapsed(), thread_time().zip(before).map(|(now, then)| now - then));
    assert_eq!(run.wait()?.loops[0].iterations, 2);
    assert!(waited > Duration::from_millis(150), "the launch returned after {waited:?}");
    assert!(used < Some(waited / 2), "the host was busy for {used:?} of {waited:?}");
    Ok(())
}

fn host_notices_a_dead_device(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let graph = lingering(&rig, Duration::ZERO)?;
    let blocker = Blocker::on(&rig)?;
    faults.fail(Fault::named("cuStreamQuery", Fault::ILLEGAL_ADDRESS))?;
    refused(graph.launch(&rig.stream), ErrorKind::ContextLost, &["faulted"]);
    blocker.release();
    Ok(rig.stream.synchronize()?)
}
