//! Building graphs, and instantiating, updating and launching them.

use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};

use graphloop_driver::control::{Builtin, Op, Test};
use graphloop_driver::*;

use crate::rig::{Kernel, Outcome, PATIENCE, Rig, code, refused};

rules! {
    any:
        a_kernel_node_gives_back_its_launch
        a_copied_node_does_the_same_work
        launches_of_one_executable_never_overlap
        a_destroyed_executable_finishes_its_launches
        a_plain_graph_has_many_executables
        a_graph_with_allocations_has_one_executable
        allocation_nodes_cannot_be_copied
        a_retained_value_outlives_the_graph_and_its_executables;
    update:
        pending_launches_keep_their_parameters
        an_update_of_another_shape_is_refused
        one_node_is_changed_in_place;
    early_launch:
        a_programmatic_edge_joins_only_kernels;
    switchable:
        a_disabled_node_stays_so_across_launches
        a_switchable_graph_is_updated_only_node_by_node;
    cpu_conditionals:
        a_switchable_graph_needs_an_upload_after_each_change
        a_node_that_the_host_disables_needs_an_upload
        a_launch_does_not_follow_its_upload_on_one_stream;
    cpu_hip:
        an_update_reports_success_and_keeps_stale_arguments;
}

fn a_kernel_node_gives_back_its_launch(rig: &Rig) -> Outcome {
    let Kernel(function, argument) = rig.counter(3)?;
    let node = rig.graph_topology(rig.chain(&[3])?)?.nodes[0];
    let NodeKind::Kernel(kernel) = node.kind else { panic!("{node:?} is not a kernel") };
    assert_eq!((kernel.function, kernel.grid, kernel.block), (function, [1; 3], [1; 3]));
    assert_eq!(rig.node_arguments(node.raw, &[argument.len()])?, Some(vec![argument]));
    Ok(())
}

fn a_copied_node_does_the_same_work(rig: &Rig) -> Outcome {
    let (original, graph) = (rig.first_node(rig.chain(&[0])?)?, rig.graph_create()?);
    let copy = rig.add_node(graph, &[], &NewNode::CopyOf(original))?;
    let joined = rig.add_node(graph, &crate::rig::after(&[copy]), &NewNode::Empty)?;
    rig.add(graph, &[joined], rig.counter(0)?)?;
    rig.run(graph)?;
    assert_eq!(rig.read()?, [2]);
    Ok(())
}

fn launches_of_one_executable_never_overlap(rig: &Rig) -> Outcome {
    let (exec, other) = (rig.instantiate(rig.chain(&[0])?)?, rig.stream_create()?);
    let hold = rig.hold(other)?;
    rig.exec_launch(exec, other)?;
    rig.exec_launch(exec, rig.stream)?;
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(!rig.stream_done(rig.stream)?);
    drop(hold);
    assert_eq!(rig.read()?, [2]);
    Ok(())
}

fn a_destroyed_executable_finishes_its_launches(rig: &Rig) -> Outcome {
    let exec = rig.instantiate(rig.chain(&[0])?)?;
    let hold = rig.hold(rig.stream)?;
    rig.exec_launch(exec, rig.stream)?;
    rig.exec_destroy(exec)?;
    drop(hold);
    assert_eq!(rig.read()?, [1]);
    Ok(())
}

fn a_plain_graph_has_many_executables(rig: &Rig) -> Outcome {
    let graph = rig.chain(&[0])?;
    assert_ne!(rig.run(graph)?, rig.run(graph)?);
    assert_eq!(rig.read()?, [2]);
    Ok(())
}

fn allocating(rig: &Rig) -> Result<RawGraph> {
    rig.capture(|| rig.free_async(rig.stream, rig.alloc_async(rig.stream, 8)?))
}

fn a_graph_with_allocations_has_one_executable(rig: &Rig) -> Outcome {
    let graph = allocating(rig)?;
    let exec = rig.instantiate(graph)?;
    refused(rig.instantiate(graph), code::NOT_SUPPORTED);
    rig.exec_destroy(exec)?;
    rig.instantiate(graph).map(drop)
}

fn allocation_nodes_cannot_be_copied(rig: &Rig) -> Outcome {
    let (nodes, graph) = (rig.graph_topology(allocating(rig)?)?.nodes, rig.graph_create()?);
    let copy = |node: &Node| rig.add_node(graph, &[], &NewNode::CopyOf(node.raw));
    let failures: Vec<_> = nodes.iter().map(|node| copy(node).map_err(|e| e.failure)).collect();
    assert_eq!(failures, [Err(Failure::NotSupported); 2]);
    Ok(())
}

fn a_retained_value_outlives_the_graph_and_its_executables(rig: &Rig) -> Outcome {
    let (graph, (value, watch)) = (rig.chain(&[0])?, mpsc::channel::<()>());
    rig.graph_retain(graph, Box::new(value))?;
    let exec = rig.run(graph)?;
    rig.graph_destroy(graph)?;
    rig.stream_synchronize(rig.stream)?;
    assert_eq!(watch.try_recv(), Err(TryRecvError::Empty));
    rig.exec_destroy(exec)?;
    rig.stream_synchronize(rig.stream)?;
    assert_eq!(watch.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    Ok(())
}

fn pending_launches_keep_their_parameters(rig: &Rig) -> Outcome {
    let (exec, fresh) = (rig.instantiate(rig.chain(&[0, 0])?)?, rig.chain(&[1, 2])?);
    let hold = rig.hold(rig.stream)?;
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.exec_update(exec, fresh)?, UpdateOutcome::Updated);
    rig.exec_launch(exec, rig.stream)?;
    drop(hold);
    assert_eq!(rig.read()?, [2, 1, 1]);
    Ok(())
}

fn an_update_of_another_shape_is_refused(rig: &Rig) -> Outcome {
    let (exec, unordered) = (rig.instantiate(rig.chain(&[0, 0])?)?, rig.chain(&[1])?);
    rig.add(unordered, &[], rig.counter(2)?)?;
    let other_kind = rig.capture(|| {
        rig.count(rig.stream, 1)?;
        rig.fill(rig.stream, rig.word(1), 1, 4, 1)
    })?;
    for graph in [rig.chain(&[1, 1, 1])?, unordered, other_kind] {
        assert!(matches!(rig.exec_update(exec, graph)?, UpdateOutcome::Refused(_)));
    }
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [2, 0, 0]);
    Ok(())
}

/// Makes a node of an executable count another word.
fn redirect(rig: &Rig, exec: RawExec, node: RawNode, word: usize) -> Outcome {
    let outcome = rig.counter(word)?.as_node(|new| rig.exec_set_node(exec, node, new))?;
    assert_eq!(outcome, UpdateOutcome::Updated);
    Ok(())
}

fn one_node_is_changed_in_place(rig: &Rig) -> Outcome {
    let graph = rig.chain(&[0, 0])?;
    let exec = rig.run(graph)?;
    redirect(rig, exec, rig.first_node(graph)?, 1)?;
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [3, 1]);
    Ok(())
}

fn a_programmatic_edge_joins_only_kernels(rig: &Rig) -> Outcome {
    let graph = rig.chain(&[0])?;
    let early = [Dependency { node: rig.first_node(graph)?, data: EdgeData::EARLY }];
    rig.counter(0)?.as_node(|node| rig.add_node(graph, &early, node))?;
    assert_eq!(rig.graph_topology(graph)?.edges[0].data, EdgeData::EARLY);
    rig.run(graph)?;
    assert_eq!(rig.read()?, [2]);
    refused(rig.add_node(graph, &early, &NewNode::Empty), code::INVALID_VALUE);
    Ok(())
}

/// A graph whose last node counts word 0, and is switchable. A gate before it enables it if word
/// 2 is 1 and else disables it, but leaves it alone while word 3 is 0.
fn switched(rig: &Rig) -> Result<(RawGraph, RawNode)> {
    let test = Test { address: rig.word(3), width: 8, ..Test::default() };
    let (state, table) = (rig.word(2), rig.word(8));
    let op = Op { test, state, table, table_len: 1, done: 1, ..Op::default() };
    let graph = rig.graph_create()?;
    let gate = rig.add(graph, &[], rig.kernel(Builtin::Gate, true, op)?)?;
    let node = rig.add(graph, &[gate], rig.counter(0)?)?;
    rig.write(8, &[0, rig.make_switchable(node)?, 1])?;
    Ok((graph, node))
}

fn upload(rig: &Rig, exec: RawExec) -> Outcome {
    let side = rig.stream_create()?;
    rig.exec_upload(exec, side)?;
    rig.stream_synchronize(side)?;
    rig.stream_destroy(side)
}

fn a_disabled_node_stays_so_across_launches(rig: &Rig) -> Outcome {
    let exec = rig.instantiate(switched(rig)?.0)?;
    upload(rig, exec)?;
    for (enable, acts, total) in [(0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 2), (0, 0, 3)] {
        rig.write(2, &[enable, acts])?;
        rig.exec_launch(exec, rig.stream)?;
        assert_eq!(rig.read()?, [total]);
    }
    Ok(())
}

fn a_switchable_graph_is_updated_only_node_by_node(rig: &Rig) -> Outcome {
    let (fresh, (graph, node)) = (switched(rig)?.0, switched(rig)?);
    let exec = rig.instantiate(graph)?;
    assert!(rig.instantiate(graph).is_err());
    assert!(matches!(rig.exec_update(exec, fresh)?, UpdateOutcome::Refused(_)));
    redirect(rig, exec, node, 1)?;
    upload(rig, exec)?;
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [0, 1]);
    Ok(())
}

fn a_node_that_the_host_disables_needs_an_upload(rig: &Rig) -> Outcome {
    let graph = rig.chain(&[0, 1])?;
    let exec = rig.instantiate(graph)?;
    rig.exec_disable_node(exec, rig.first_node(graph)?)?;
    refused(rig.exec_launch(exec, rig.stream), code::ILLEGAL_STATE);
    upload(rig, exec)?;
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [0, 1]);
    Ok(())
}

fn a_launch_does_not_follow_its_upload_on_one_stream(rig: &Rig) -> Outcome {
    let exec = rig.instantiate(switched(rig)?.0)?;
    rig.exec_upload(exec, rig.stream)?;
    refused(rig.exec_launch(exec, rig.stream), code::ILLEGAL_STATE);
    Ok(())
}

fn a_switchable_graph_needs_an_upload_after_each_change(rig: &Rig) -> Outcome {
    let (graph, node) = switched(rig)?;
    let exec = rig.instantiate(graph)?;
    refused(rig.exec_launch(exec, rig.stream), code::ILLEGAL_STATE);
    upload(rig, exec)?;
    rig.exec_launch(exec, rig.stream)?;
    redirect(rig, exec, node, 1)?;
    refused(rig.exec_launch(exec, rig.stream), code::ILLEGAL_STATE);
    Ok(())
}

fn an_update_reports_success_and_keeps_stale_arguments(rig: &Rig) -> Outcome {
    let exec = rig.instantiate(rig.chain(&[0])?)?;
    assert_eq!(rig.exec_update(exec, rig.chain(&[1])?)?, UpdateOutcome::Updated);
    rig.exec_launch(exec, rig.stream)?;
    assert_eq!(rig.read()?, [1, 0]);
    Ok(())
}
