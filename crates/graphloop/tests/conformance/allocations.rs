//! Stream-ordered allocations, as other libraries make them, get fixed memory.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use graphloop::internal::testing::with_freed_order;
use graphloop::{Buffer, ErrorKind, Graph, Loop, Lowering, Result, Stream};
use graphloop_driver::MemoryKind;
use proptest::prelude::*;

use crate::random;
use crate::scene::{CAP, Scene, driver, lowerings, raw, refused};
use crate::support::{Decide, Outcome, Rig, need, tests};

tests! {
    EachLowering:
        a_body_may_allocate_and_free
        an_allocation_may_last_across_control_calls
        a_lasting_allocation_may_take_part_of_a_freed_one
        a_condition_may_lie_in_an_allocation;
    EachTarget:
        allocations_in_any_pattern_get_fixed_memory
        forks_may_allocate_side_by_side
        a_graph_that_allocates_is_tuned_updated_and_reused
        a_graph_without_control_flow_is_tuned_although_it_allocates
        a_graph_that_leaves_an_allocation_to_its_user_runs_as_recorded
        an_allocation_that_cannot_be_fixed_runs_under_the_host_and_says_why
        memory_that_passes_from_one_body_to_another_is_refused
        a_swap_of_two_allocations_is_refused
        fixed_memory_goes_with_its_graph_or_its_failed_capture;
}

fn scene(rig: &Rig) -> Outcome<Scene> {
    need(driver(rig).graph_memory().is_some(), "this driver cannot add allocation nodes")?;
    Ok(Scene::new(rig)?)
}

/// Memory that another library allocates and frees on the stream.
fn allocate<T: graphloop::Pod>(it: &Scene, s: &Stream, len: usize) -> Result<Buffer<T>> {
    let address = driver(&it.rig).alloc_async(raw(s), len * size_of::<T>())?;
    // SAFETY: each test uses it only until `free`.
    Ok(unsafe { Buffer::from_raw(s.device(), address, len, ()) })
}

fn free<T: graphloop::Pod>(it: &Scene, s: &Stream, buffer: &Buffer<T>) -> Result<()> {
    Ok(driver(&it.rig).free_async(raw(s), buffer.address())?)
}

/// A temporary of at least `len` words, whose end holds a copy of `a`.
fn copy_of_a(it: &Scene, s: &Stream, len: usize) -> Result<[Buffer<u32>; 2]> {
    let whole = allocate(it, s, len.max(it.a.len()))?;
    let end = whole.slice(whole.len() - it.a.len()..)?;
    s.fill(&whole, 7)?;
    s.copy(&end, &it.a)?;
    Ok([whole, end])
}

/// Stirs `a` by way of a temporary.
fn detour(it: &Scene, s: &Stream, salt: u32) -> Result<()> {
    let [whole, copy] = copy_of_a(it, s, 1000)?;
    it.kernels.mix(s, [&copy, &it.b], salt, Decide::Nothing)?;
    it.kernels.mix(s, [&it.a, &copy], salt, Decide::Nothing)?;
    free(it, s, &whole)
}

fn countdown(it: &Scene, s: &Stream, body: impl Fn(&Stream) -> Result<()>) -> Result<()> {
    let pass = |s: &Stream| body(s).and_then(|()| it.pass(s, 9, &it.n));
    s.while_loop("countdown", it.n.greater(0), Loop::capped(CAP), pass).map(drop)
}

fn require_on_device(rig: &Rig, graph: &Graph) {
    let hosted = lowerings(graph).contains(&Lowering::Host);
    let is_excused = rig.lowering == Lowering::Host || !rig.device.features().conditional_nodes;
    let plan = graph.explain().to_string();
    assert!((!hosted || is_excused) && !plan.contains("stream-ordered"), "{plan}");
}

fn a_body_may_allocate_and_free(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let program = |s: &Stream| {
        detour(&it, s, 1)?;
        countdown(&it, s, |s| {
            detour(&it, s, 2)?;
            s.if_else("", it.n.greater(2), |s| detour(&it, s, 3), |s| detour(&it, s, 4))
        })
    };
    let graph = rig.capture(program)?;
    require_on_device(rig, &graph);
    [5, 0, 1].into_iter().try_for_each(|n| it.check(&graph, [n, 0], program).map(drop))
}

fn an_allocation_may_last_across_control_calls(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let program = |s: &Stream| {
        detour(&it, s, 1)?;
        let [first, saved] = copy_of_a(&it, s, 0)?;
        countdown(&it, s, |s| {
            // Its segment has nothing else.
            let inner = allocate::<u32>(&it, s, it.a.len())?;
            s.if_else("", it.n.greater(2), |s| s.copy(&inner, &saved), |s| s.fill(&inner, 3))?;
            it.kernels.mix(s, [&it.a, &inner], 2, Decide::Nothing)?;
            free(&it, s, &inner)
        })?;
        // Each segment frees what the one before allocated.
        let [second, later] = copy_of_a(&it, s, 5000)?;
        it.kernels.mix(s, [&later, &saved], 3, Decide::Nothing)?;
        free(&it, s, &first)?;
        s.if_then("", &it.m, |s| detour(&it, s, 4))?;
        it.kernels.mix(s, [&it.b, &later], 5, Decide::Nothing)?;
        free(&it, s, &second)?;
        detour(&it, s, 6)
    };
    let graph = rig.capture(program)?;
    require_on_device(rig, &graph);
    [[4, 1], [0, 0]].into_iter().try_for_each(|start| it.check(&graph, start, program).map(drop))
}

fn a_lasting_allocation_may_take_part_of_a_freed_one(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let pinned = rig.stream.pinned::<u32>(1000)?;
    let program = |s: &Stream, download: bool| {
        let [whole, copy] = copy_of_a(&it, s, pinned.len())?;
        // Just behind the later allocation's end, where the driver knows of no memory.
        let behind = whole.slice(copy.len()..)?;
        s.copy(&behind.slice(..4)?, &it.b.slice(..4)?)?;
        s.copy(&it.a, &behind.slice(..copy.len())?)?;
        it.kernels.mix(s, [&it.b, &whole.slice(..copy.len())?], 1, Decide::Nothing)?;
        if download {
            s.copy(&pinned, &whole)?;
        }
        free(&it, s, &whole)?;
        let [lasting, _] = copy_of_a(&it, s, 0)?;
        countdown(&it, s, |s| it.kernels.mix(s, [&it.a, &lasting], 2, Decide::Nothing))?;
        free(&it, s, &lasting)
    };
    let graph = rig.capture(|s| program(s, false))?;
    require_on_device(rig, &graph);
    it.check(&graph, [2, 0], |s| program(s, false))?;
    let downloads = rig.stream.capture(|s| program(s, true));
    refused(downloads, ErrorKind::Capture, &["lasts across", "a copy of rows or of host memory"]);
    Ok(())
}

fn a_condition_may_lie_in_an_allocation(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let program = |s: &Stream| {
        let left = allocate::<i32>(&it, s, 1)?;
        s.copy(&left, &it.n)?;
        s.while_loop("", left.greater(0), Loop::capped(CAP), |s| it.pass(s, 1, &left))?;
        free(&it, s, &left)
    };
    let graph = rig.capture(program)?;
    assert_eq!(it.check(&graph, [6, 0], program)?.loops[0].iterations, 6);
    Ok(())
}

#[derive(Clone, Debug)]
enum Step {
    Allocate(usize),
    /// One of those that are live, after using it.
    Free(usize),
    Branch,
    /// Both streams make a temporary of their own, of these sizes.
    Fork(usize, usize),
}

fn allocations_in_any_pattern_get_fixed_memory(rig: &Rig) -> Outcome {
    let (it, side) = (scene(rig)?, rig.device.stream()?);
    let sizes = (8..19_u32).prop_flat_map(|bits| 1..1_usize << bits);
    let step = prop_oneof![
            5 => sizes.clone().prop_map(Step::Allocate),
    1 => (sizes.clone(), sizes).prop_map(|(one, other)| Step::Fork(one, other)),
            4 => any::<usize>().prop_map(Step::Free),
            1 => Just(Step::Branch),
        ];
    let perform = |s: &Stream, steps: &[Step]| {
        let mut live = Vec::new();
        for step in steps.iter().chain(std::iter::repeat_n(&Step::Free(0), steps.len())) {
            match *step {
                Step::Allocate(len) => live.push(copy_of_a(&it, s, len)?),
                Step::Free(_) if live.is_empty() => {}
                Step::Free(which) => {
                    let [whole, copy] = live.remove(which % live.len());
                    it.kernels.mix(s, [&it.a, &copy], which as u32, Decide::Nothing)?;
                    free(&it, s, &whole)?;
                }
                Step::Fork(one, other) => {
                    side.wait_for(s)?;
                    for (on, len) in [(s, one), (&side, other)] {
                        free(&it, on, &copy_of_a(&it, on, len)?[0])?;
                    }
                    s.wait_for(&side)?;
                }
                Step::Branch => s.if_then("", it.n.greater(1), |s| detour(&it, s, 1))?,
            }
        }
        Ok(())
    };
    let cases = (prop::collection::vec(step, 1..24), any::<bool>());
    let checked = random::check(rig, 12, cases, |(steps, is_freed)| {
        let program = |s: &Stream| {
            let pass = |s: &Stream| perform(s, &steps).and_then(|()| it.pass(s, 9, &it.n));
            s.while_loop("", it.n.greater(0), Loop::capped(2), pass).map(drop)
        };
        let options = if is_freed { with_freed_order(rig.options()) } else { rig.options() };
        let graph = rig.stream.capture_with(&options, program)?;
        require_on_device(rig, &graph);
        it.check(&graph, [2, 0], program).unwrap();
        Ok(())
    });
    checked.map(drop)
}

fn forks_may_allocate_side_by_side(rig: &Rig) -> Outcome {
    let (it, side) = (scene(rig)?, rig.device.stream()?);
    let program = |s: &Stream| {
        countdown(&it, s, |s| {
            side.wait_for(s)?;
            for (on, vector) in [(s, &it.a), (&side, &it.b)] {
                let copy = allocate::<u32>(&it, on, vector.len())?;
                on.copy(&copy, vector)?;
                it.kernels.mix(on, [vector, &copy], 1, Decide::Nothing)?;
                free(&it, on, &copy)?;
            }
            s.wait_for(&side)
        })
    };
    let graph = rig.capture(program)?;
    require_on_device(rig, &graph);
    it.check(&graph, [3, 0], program).map(drop)
}

/// Checks every launch until tuning has settled, and gives what it found of the order.
fn tune(it: &Scene, graph: &Graph, program: &dyn Fn(&Stream) -> Result<()>) -> Outcome<String> {
    let start = Instant::now();
    while graph.is_tuning() {
        it.check(graph, [3, 0], program)?;
        assert!(start.elapsed() < Duration::from_secs(60), "{}", graph.explain());
    }
    Ok(graph.explain().order.unwrap_or_default())
}

fn a_graph_that_allocates_is_tuned_updated_and_reused(rig: &Rig) -> Outcome {
    let it = &scene(rig)?;
    let program = |salt| move |s: &Stream| countdown(it, s, |s| detour(it, s, salt));
    let graph = rig.capture_with(&rig.options().tuning(true), program(1))?;
    let order = tune(it, &graph, &program(1))?;
    assert!(order.contains("deep as recorded"), "{}", graph.explain());
    graph.update(&rig.stream, program(2))?;
    it.check(&graph, [3, 0], program(2))?;

    let outer = rig.capture(|s| s.if_then("", &it.m, |s| s.insert(&graph)))?;
    drop(graph);
    it.check(&outer, [3, 1], program(2)).map(drop)
}

fn a_graph_without_control_flow_is_tuned_although_it_allocates(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let program = |s: &Stream| (1..4).try_for_each(|salt| detour(&it, s, salt));
    let graph = rig.capture_with(&rig.options().tuning(true), program)?;
    let order = tune(&it, &graph, &program)?;
    assert!(order.starts_with("order: 12 nodes"), "{}", graph.explain());
    // It gets fixed memory again only if it has been launched often enough to pay for that.
    for (launches, finding) in [(40, "order: 4 nodes"), (0, ""), (0, "cannot be copied")] {
        (0..launches).try_for_each(|_| rig.run(&graph).map(drop))?;
        let program = |s: &Stream| detour(&it, s, launches);
        graph.update(&rig.stream, program)?;
        it.check(&graph, [0, 0], program)?;
        if !finding.is_empty() {
            assert!(tune(&it, &graph, &program)?.contains(finding), "{}", graph.explain());
        }
    }
    Ok(())
}

fn a_graph_that_leaves_an_allocation_to_its_user_runs_as_recorded(rig: &Rig) -> Outcome {
    let (it, mut result) = (scene(rig)?, None);
    let graph = rig.capture_with(&rig.options().tuning(true), |s| {
        copy_of_a(&it, s, 0).map(|[whole, _]| result = Some(whole))
    })?;
    let result = result.expect("the body was called");
    while graph.is_tuning() {
        it.work(&rig.stream, 1)?;
        rig.run(&graph)?;
        assert_eq!(rig.stream.read(&result)?, rig.stream.read(&it.a)?);
        free(&it, &rig.stream, &result)?;
        rig.stream.synchronize()?;
    }
    let plan = graph.explain().to_string();
    assert!(plan.contains("no fixed memory, since it outlives a launch"), "{plan}");
    Ok(())
}

fn an_allocation_that_cannot_be_fixed_runs_under_the_host_and_says_why(rig: &Rig) -> Outcome {
    extern "C" fn nothing(_: usize) {}
    let it = scene(rig)?;
    let call = |s: &Stream| Ok(driver(rig).host_call(raw(s), nothing, 0)?);
    let program = |s: &Stream| countdown(&it, s, |s| detour(&it, s, 1).and_then(|()| call(s)));
    let graph = rig.capture(program)?;
    let why = "no fixed memory, since its segment has a host callback";
    let entry = &graph.explain().entries[0];
    assert!(entry.lowering == Lowering::Host && entry.reason.contains(why), "{entry:?}");
    it.check(&graph, [3, 0], program)?;

    let across = rig.stream.capture(|s| {
        let lasting = allocate::<u32>(&it, s, 1)?;
        call(s)?;
        countdown(&it, s, |_| Ok(()))?;
        free(&it, s, &lasting)
    });
    refused(across, ErrorKind::Capture, &["lasts across a control call", why]);

    // It is never launched, and so takes no memory.
    let bytes = driver(rig).memory_available()? as usize / 2;
    let large = |s: &Stream| free(&it, s, &allocate::<u8>(&it, s, bytes)?);
    let plan = rig.capture(|s| s.if_then("", &it.n, large))?.explain();
    assert!(plan.entries[0].reason.contains("over 1/4 of what is available"), "{plan}");
    Ok(())
}

fn memory_that_passes_from_one_body_to_another_is_refused(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let inwards = rig.stream.capture(|s| {
        let outer = allocate::<u32>(&it, s, 1)?;
        s.if_then("inner", &it.n, |s| free(&it, s, &outer))
    });
    refused(inwards, ErrorKind::Capture, &["if \"inner\"", "its own body did not allocate"]);
    let outwards =
        rig.stream.capture(|s| countdown(&it, s, |s| allocate::<u32>(&it, s, 3).map(drop)));
    refused(outwards, ErrorKind::Capture, &["12 bytes is not freed in its body", "in place"]);
    let never = rig.stream.capture(|s| {
        allocate::<u32>(&it, s, 1)?;
        countdown(&it, s, |_| Ok(()))
    });
    refused(never, ErrorKind::Capture, &["is not freed in its capture"]);
    Ok(())
}

fn a_swap_of_two_allocations_is_refused(rig: &Rig) -> Outcome {
    let it = scene(rig)?;
    let swapping = rig.stream.capture_with(&rig.options().check(true), |s| {
        let mut both = [copy_of_a(&it, s, 0)?, copy_of_a(&it, s, 0)?].map(|[whole, _]| whole);
        s.while_loop("", &it.n, Loop::capped(CAP), |s| {
            both.swap(0, 1);
            it.kernels.mix(s, [&both[0], &both[1]], 1, Decide::Add(&it.n, -1))
        })?;
        both.iter().try_for_each(|each| free(&it, s, each))
    });
    refused(swapping, ErrorKind::Capture, &["recorded twice, and the two differ"]);
    Ok(())
}

fn fixed_memory_goes_with_its_graph_or_its_failed_capture(rig: &Rig) -> Outcome {
    let (it, made) = (scene(rig)?, RefCell::new(Vec::new()));
    let noted = |s: &Stream| {
        let [whole, _] = copy_of_a(&it, s, 1 << 16)?;
        made.borrow_mut().push(whole.address());
        Result::Ok(whole)
    };
    let program = |s: &Stream| {
        let lasting = noted(s)?;
        countdown(&it, s, |s| free(&it, s, &noted(s)?))?;
        free(&it, s, &lasting)?;
        free(&it, s, &noted(s)?)
    };
    let is_live = |at: &u64| driver(rig).memory_kind(*at) == Ok(MemoryKind::Device);
    let graph = rig.capture(program)?;
    assert!(made.borrow().last().is_some_and(is_live));
    rig.run(&graph)?;
    drop(graph);
    // What a failed capture has not freed is real memory, and its user's.
    let mut held = Vec::new();
    let failed = rig.stream.capture(|s| {
        let dropped = noted(s)?;
        held.push(noted(s)?);
        program(s)?;
        held.push(noted(s)?);
        free(&it, s, &dropped)?;
        Err(graphloop::Error::other("it gave up"))
    });
    refused(failed, ErrorKind::Other, &["it gave up"]);
    for buffer in held {
        rig.stream.fill(&buffer, 1)?;
        free(&it, &rig.stream, &buffer)?;
    }

    // Unless the capture broke, so that a free could not be recorded.
    let broken = rig.stream.capture(|s| {
        let lasting = noted(s)?;
        program(s)?;
        _ = driver(rig).stream_synchronize(raw(s));
        free(&it, s, &lasting)
    });
    refused(broken, ErrorKind::Capture, &[]);

    // Another test may get an address once it is free, so each need be seen free only once.
    let (mut left, start) = (made.take(), Instant::now());
    while !left.is_empty() {
        assert!(start.elapsed() < Duration::from_secs(30), "{left:x?} were never freed");
        rig.stream.synchronize()?;
        left.retain(is_live);
    }
    assert!(rig.device.take_background_error().is_none());
    Ok(())
}
