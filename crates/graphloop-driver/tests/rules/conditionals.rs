//! Conditional nodes, their handles and their bodies.

use graphloop_driver::control::Builtin;
use graphloop_driver::*;

use crate::rig::{Outcome, Rig, code, do_nothing, refused};

rules! {
    conditionals:
        a_while_node_runs_until_a_kernel_clears_its_handle
        an_if_node_runs_for_any_value_but_zero
        a_default_is_applied_once_per_launch
        a_loop_is_ended_from_the_host
        an_unused_handle_fails_instantiation
        a_body_refuses_host_event_and_pageable_nodes_by_name
        a_body_takes_pinned_copies_and_fills
        a_conditional_graph_has_one_executable
        a_conditional_graph_is_updated_from_a_fresh_one;
    switches:
        a_switch_runs_the_numbered_body_or_none;
    cpu:
        features_that_the_profile_lacks_are_not_supported;
    cpu_conditionals:
        a_handle_without_a_default_holds_garbage
        a_handle_belongs_to_the_graph_that_holds_its_node
        an_empty_body_needs_cuda_12_8
        an_update_matches_handles_by_order_of_creation
        a_failed_capture_into_a_body_loses_the_context;
}

fn counting_to(rig: &Rig, limit: u32) -> Result<RawGraph> {
    let graph = rig.graph_create()?;
    rig.add_loop(graph, 0, limit).map(|_| graph)
}

/// A graph with one conditional node, whose bodies count the word of their number.
fn branching(rig: &Rig, kind: Conditional, default: Option<u32>) -> Result<RawGraph> {
    let graph = rig.graph_create()?;
    for (word, body) in rig.conditional(graph, kind, default)?.2.into_iter().enumerate() {
        rig.add(body, &[], rig.counter(word)?)?;
    }
    Ok(graph)
}

fn a_while_node_runs_until_a_kernel_clears_its_handle(rig: &Rig) -> Outcome {
    let exec = rig.run(counting_to(rig, 10)?)?;
    assert_eq!(rig.read()?, [10]);
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [11]);
    Ok(())
}

fn an_if_node_runs_for_any_value_but_zero(rig: &Rig) -> Outcome {
    for (value, total) in [(0, 0), (1, 1), (7, 2)] {
        rig.run(branching(rig, Conditional::If, Some(value))?)?;
        assert_eq!(rig.read()?, [total]);
    }
    Ok(())
}

fn a_switch_runs_the_numbered_body_or_none(rig: &Rig) -> Outcome {
    for value in [0, 2, 2, 3, u32::MAX] {
        rig.run(branching(rig, Conditional::Switch(3), Some(value))?)?;
    }
    assert_eq!(rig.read()?, [1, 0, 2]);
    Ok(())
}

fn a_default_is_applied_once_per_launch(rig: &Rig) -> Outcome {
    let graph = rig.graph_create()?;
    rig.add_loop(rig.add_loop(graph, 0, 5)?, 1, 1)?;
    rig.run(graph)?;
    assert_eq!(rig.read()?, [5, 1]);
    Ok(())
}

fn a_loop_is_ended_from_the_host(rig: &Rig) -> Outcome {
    use std::sync::atomic::{AtomicU64, Ordering};

    let (pinned, graph) = (rig.alloc_pinned(8)?, rig.graph_create()?);
    // SAFETY: the word is aligned, and is freed only after its last use here.
    let stop = unsafe { AtomicU64::from_ptr(pinned.host as *mut u64) };
    stop.store(0, Ordering::SeqCst);
    let (handle, _, bodies) = rig.conditional(graph, Conditional::While, Some(1))?;
    let copied = rig.capture(|| rig.copy(rig.stream, rig.word(0), pinned.device, 8))?;
    let copied = rig.add_node(bodies[0], &[], &NewNode::CopyOf(rig.first_node(copied)?))?;
    rig.add(bodies[0], &[copied], rig.setter(handle, rig.word(0), 1)?)?;
    rig.run(graph)?;
    let done_early = rig.stream_done(rig.stream);
    stop.store(1, Ordering::SeqCst);
    assert_eq!((done_early?, rig.read()?), (false, [1]));
    rig.free_pinned(pinned)
}

fn an_unused_handle_fails_instantiation(rig: &Rig) -> Outcome {
    let graph = rig.chain(&[0])?;
    rig.condition_create(graph, Some(1))?;
    refused(rig.instantiate(graph), code::INVALID_VALUE);
    Ok(())
}

/// A loop of three passes whose body also has a copy of the one node that `work` records.
fn loop_with(rig: &Rig, work: &dyn Fn() -> Outcome) -> Result<(RawGraph, RawNode)> {
    let (original, graph) = (rig.first_node(rig.capture(work)?)?, rig.graph_create()?);
    Ok((graph, rig.add_node(rig.add_loop(graph, 0, 3)?, &[], &NewNode::CopyOf(original))?))
}

fn a_body_refuses_host_event_and_pageable_nodes_by_name(rig: &Rig) -> Outcome {
    let (event, mut pageable) = (rig.event_create(false)?, 0_u64);
    let pageable = &raw mut pageable as Address;
    let works: [&dyn Fn() -> Outcome; 3] = [
        &|| rig.host_call(rig.stream, do_nothing, 0),
        &|| rig.event_record_node(event, rig.stream),
        &|| rig.copy(rig.stream, pageable, rig.word(0), 8),
    ];
    for work in works {
        let (graph, node) = loop_with(rig, work)?;
        assert_eq!(refused(rig.instantiate(graph), code::INVALID_VALUE).node, Some(node));
    }
    Ok(())
}

fn a_body_takes_pinned_copies_and_fills(rig: &Rig) -> Outcome {
    let pinned = rig.alloc_pinned(8)?;
    rig.run(loop_with(rig, &|| rig.fill(rig.stream, rig.word(1), 5, 4, 1))?.0)?;
    rig.run(loop_with(rig, &|| rig.copy(rig.stream, pinned.device, rig.word(1), 8))?.0)?;
    rig.copy(rig.stream, rig.word(2), pinned.device, 8)?;
    assert_eq!(rig.read()?, [4, 5, 5]);
    rig.free_pinned(pinned)
}

fn a_conditional_graph_has_one_executable(rig: &Rig) -> Outcome {
    let graph = counting_to(rig, 3)?;
    rig.instantiate(graph)?;
    refused(rig.instantiate(graph), code::NOT_SUPPORTED);
    Ok(())
}

fn a_conditional_graph_is_updated_from_a_fresh_one(rig: &Rig) -> Outcome {
    let (exec, fresh) = (rig.run(counting_to(rig, 10)?)?, counting_to(rig, 25)?);
    assert_eq!(rig.exec_update(exec, fresh)?, UpdateOutcome::Updated);
    rig.graph_destroy(fresh)?;
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [25]);
    Ok(())
}

fn features_that_the_profile_lacks_are_not_supported(rig: &Rig) -> Outcome {
    let (can, graph) = (rig.info().capabilities, rig.chain(&[0])?);
    let node = rig.first_node(graph)?;
    let early = [Dependency { node, data: EdgeData::EARLY }];
    let answers = [
        (can.conditional_nodes, branching(rig, Conditional::If, None).map(drop)),
        (can.conditional_nodes, rig.builtin(Builtin::Step, true).map(drop)),
        (can.switch_nodes, branching(rig, Conditional::Switch(2), None).map(drop)),
        (
            can.early_launch,
            rig.counter(0)?.as_node(|new| rig.add_node(graph, &early, new)).map(drop),
        ),
        (can.switchable_nodes, rig.make_switchable(node).map(drop)),
        (can.capture_to_graph, rig.capture_resume(rig.stream, graph, &[], CaptureMode::Relaxed)),
    ];
    for (present, answer) in answers {
        assert_eq!(
            answer.err().map(|error| error.failure),
            (!present).then_some(Failure::NotSupported)
        );
    }
    Ok(())
}

fn a_handle_without_a_default_holds_garbage(rig: &Rig) -> Outcome {
    rig.run(branching(rig, Conditional::If, None)?)?;
    assert_eq!(rig.read()?, [1]);
    Ok(())
}

fn a_handle_belongs_to_the_graph_that_holds_its_node(rig: &Rig) -> Outcome {
    let graph = rig.graph_create()?;
    let (used, _, bodies) = rig.conditional(graph, Conditional::If, None)?;
    let outer = rig.condition_create(graph, None)?;
    refused(rig.add_conditional(bodies[0], &[], outer, Conditional::If), code::INVALID_VALUE);
    refused(rig.add_conditional(graph, &[], used, Conditional::If), code::INVALID_VALUE);
    Ok(())
}

fn an_empty_body_needs_cuda_12_8(rig: &Rig) -> Outcome {
    let graph = rig.graph_create()?;
    let (_, node, _) = rig.conditional(graph, Conditional::If, Some(1))?;
    let blamed = rig.instantiate(graph).err().and_then(|error| error.node);
    assert_eq!(blamed, (!rig.info().capabilities.switch_nodes).then_some(node));
    Ok(())
}

fn an_update_matches_handles_by_order_of_creation(rig: &Rig) -> Outcome {
    let build = |order: [usize; 2]| {
        let graph = rig.graph_create()?;
        let handles = [rig.condition_create(graph, None)?, rig.condition_create(graph, None)?];
        for index in order {
            let (_, bodies) = rig.add_conditional(graph, &[], handles[index], Conditional::If)?;
            rig.add(bodies[0], &[], rig.counter(0)?)?;
        }
        Ok(graph)
    };
    let exec = rig.instantiate(build([0, 1])?)?;
    assert_eq!(rig.exec_update(exec, build([0, 1])?)?, UpdateOutcome::Updated);
    assert_ne!(rig.exec_update(exec, build([1, 0])?)?, UpdateOutcome::Updated);
    Ok(())
}

fn a_failed_capture_into_a_body_loses_the_context(rig: &Rig) -> Outcome {
    let body = rig.add_loop(rig.graph_create()?, 0, 1)?;
    rig.capture_resume(rig.stream, body, &[], CaptureMode::ThreadLocal)?;
    refused(rig.stream_synchronize(rig.stream), code::UNSUPPORTED);
    refused(rig.capture_end(rig.stream), code::ILLEGAL_ADDRESS);
    refused(rig.graph_create(), code::ILLEGAL_ADDRESS);
    Ok(())
}
