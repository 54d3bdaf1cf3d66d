//! Executables: how they are made, updated and launched.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;

use fastrand::Rng;

use super::device::{Answer, Device, Refusal, State, require};
use super::events::Point;
use super::graph::GraphNode;
use super::program::{Conditions, Program, allowed_in_body};
use super::queue::{Mark, Task};
use super::work::Work;
use crate::{NewNode, RawExec, RawGraph, RawNode, RawStream, UpdateOutcome, codes};

pub(super) struct Exec {
    /// Pending launches share it, so a change makes a copy.
    program: Arc<Program>,
    conditions: Arc<Conditions>,
    /// The part and index of each node of the graph that was instantiated.
    places: HashMap<RawNode, (usize, usize)>,
    last_launch: Option<Mark>,
    streams: usize,
    switchable: bool,
    has_disabled_nodes: bool,
    uploaded: bool,
    /// The stream of an upload that no launch has followed yet.
    uploading_on: Option<RawStream>,
    _instance: Arc<()>,
}

/// Why `old` cannot take the parameters of `new`, if it cannot.
fn obstacle(old: &Program, new: &Program) -> Option<&'static str> {
    if old.is_switchable() || new.is_switchable() {
        return Some("a graph with switchable nodes is updated node by node");
    }
    let sizes = |program: &Program| program.parts.iter().map(|part| part.nodes.len()).collect();
    let (old_sizes, new_sizes): (Vec<_>, Vec<_>) = (sizes(old), sizes(new));
    if old_sizes != new_sizes {
        return Some("the topology changed");
    }
    let differs = |(was, now): (&GraphNode, &GraphNode)| match (&was.work, &now.work) {
        _ if was.after != now.after => Some("the topology changed"),
        (&Work::Conditional(a, was), &Work::Conditional(b, now)) if was == now => {
            (old.rank(a) != new.rank(b)).then_some("the handles were created in another order")
        }
        (was, now) => fixed(was, now),
    };
    old.nodes().zip(new.nodes()).find_map(differs)
}

/// Why a node that does `was` cannot be made to do `now`, if it cannot.
fn fixed(was: &Work, now: &Work) -> Option<&'static str> {
    if discriminant(was) != discriminant(now) || matches!(was, Work::Conditional(..)) {
        return Some("the kind of a node changed");
    }
    was.manages_memory().then_some("allocation and free nodes cannot be updated")
}

impl State {
    fn program(&self, device: &Device, graph: RawGraph) -> Answer<Program> {
        self.finished(graph)?;
        Program::new(device, &self.graphs, graph)
    }
}

impl Device {
    pub fn instantiate(&self, graph: RawGraph) -> Answer<RawExec> {
        let mut state = self.lock();
        let program = state.program(self, graph)?;
        let switchable = program.is_switchable();
        let graph = state.graphs.get_mut(graph)?;
        if let Some(earlier) = &graph.instance {
            let single =
                program.parts.len() > 1 || program.nodes().any(|n| n.work.manages_memory());
            let taken = switchable || single && earlier.strong_count() > 0;
            let rule =
                "a graph with conditional, switchable or allocation nodes has one executable";
            require(!taken, codes::NOT_SUPPORTED, rule)?;
        }
        let instance = Arc::new(());
        graph.instance = Some(Arc::downgrade(&instance));
        let mut places = HashMap::new();
        for (part, held) in program.parts.iter().enumerate() {
            places.extend(held.nodes.iter().enumerate().map(|(i, node)| (node.raw, (part, i))));
        }
        let exec = Exec {
            streams: program.parts.iter().filter(|part| !part.nodes.is_empty()).count(),
            program: Arc::new(program),
            conditions: Arc::default(),
            places,
            last_launch: None,
            switchable,
            has_disabled_nodes: false,
            uploaded: false,
            uploading_on: None,
            _instance: instance,
        };
        state.exec_streams += exec.streams;
        let exec = state.execs.add(RawExec, exec);
        drop(state);
        self.fit_pool();
        Ok(exec)
    }

    pub fn exec_destroy(&self, exec: RawExec) -> Answer<()> {
        let mut state = self.lock();
        state.outside_captures("destroying an executable")?;
        let exec = state.execs.remove(exec)?;
        state.exec_streams -= exec.streams;
        drop(state);
        if exec.switchable || exec.program.parts.len() > 1 {
            self.wait_for_all();
        }
        Ok(())
    }

    pub fn exec_update(&self, exec: RawExec, graph: RawGraph) -> Answer<UpdateOutcome> {
        let mut state = self.lock();
        let new = match state.program(self, graph) {
            Err(Refusal { code: codes::INVALID_VALUE, rule, .. }) => {
                return Ok(UpdateOutcome::Refused(rule));
            }
            program => program?,
        };
        let exec = state.execs.get_mut(exec)?;
        if let Some(reason) = obstacle(&exec.program, &new) {
            return Ok(UpdateOutcome::Refused(reason.into()));
        }
        // HIP can report success and keep the old arguments, so its profile always does.
        if self.info.capabilities.update {
            exec.program = Arc::new(new);
        }
        Ok(UpdateOutcome::Updated)
    }

    pub fn exec_set_node(
        &self,
        exec: RawExec,
        node: RawNode,
        new: &NewNode<'_>,
    ) -> Answer<UpdateOutcome> {
        let mut state = self.lock();
        let work = state.work_of(new)?;
        state.graphs.node(node)?;
        let exec = state.execs.get_mut(exec)?;
        let place = exec.places.get(&node);
        let &(part, index) =
            place.ok_or_else(|| Refusal::invalid("the node is of another graph"))?;
        if let Some(reason) = fixed(&exec.program.parts[part].nodes[index].work, &work) {
            return Ok(UpdateOutcome::Refused(reason.into()));
        }
        if part > 0
            && let Err(refusal) = allowed_in_body(self, &work)
        {
            return Ok(UpdateOutcome::Refused(refusal.rule));
        }
        let program = Arc::make_mut(&mut exec.program);
        if let Work::Record(..) =
            std::mem::replace(&mut program.parts[part].nodes[index].work, work)
        {
            program.find_events();
        }
        exec.uploaded = false;
        Ok(UpdateOutcome::Updated)
    }

    pub fn exec_disable_node(&self, exec: RawExec, node: RawNode) -> Answer<()> {
        let mut state = self.lock();
        let exec = state.execs.get_mut(exec)?;
        let place = exec.places.get(&node);
        let &(part, index) =
            place.ok_or_else(|| Refusal::invalid("the node is of another graph"))?;
        let work = &mut Arc::make_mut(&mut exec.program).parts[part].nodes[index].work;
        let can = matches!(work, Work::Kernel(_) | Work::Copy { .. } | Work::Fill { .. });
        require(can, codes::NOT_SUPPORTED, "only a kernel, a copy or a fill can be disabled")?;
        *work = Work::Empty;
        (exec.has_disabled_nodes, exec.uploaded) = (true, false);
        Ok(())
    }

    pub fn exec_upload(&self, exec: RawExec, stream: RawStream) -> Answer<()> {
        let mut state = self.lock();
        state.not_recording(stream, "uploading a graph")?;
        let exec = state.execs.get_mut(exec)?;
        (exec.uploaded, exec.uploading_on) = (true, Some(stream));
        Ok(())
    }

    pub fn exec_launch(&self, exec: RawExec, stream: RawStream) -> Answer<()> {
        self.pass_turnstile();
        let mut state = self.lock();
        state.not_recording(stream, "launching a graph")?;
        let held = state.execs.get(exec)?;
        let rule = "an executable with switchable nodes is uploaded first, and after each change";
        require(held.uploaded || !held.switchable, codes::ILLEGAL_STATE, rule)?;
        // On a GPU these two lose the context, but only now and then.
        let rule = "an executable is uploaded after the host has disabled a node";
        require(held.uploaded || !held.has_disabled_nodes, codes::ILLEGAL_STATE, rule)?;
        let rule = "an executable is not uploaded on the stream of its next launch";
        require(held.uploading_on != Some(stream), codes::ILLEGAL_STATE, rule)?;
        let (program, conditions) = (held.program.clone(), held.conditions.clone());
        if let Some(earlier) = held.last_launch.clone() {
            state.follow(&self.context, stream, earlier)?;
        }
        let queue = state.queue(&self.context, stream)?;
        let events = program.events.clone();
        let order = state.orders.as_mut().map(Rng::fork);
        queue.push(&self.context, Task::Launch(program, conditions, order))?;
        for event in events {
            // A node's event counts as having happened once the whole launch has.
            if let Ok(event) = state.events.get_mut(event) {
                event.point = Point::Stream(queue.tail());
            }
        }
        let exec = state.execs.get_mut(exec)?;
        (exec.last_launch, exec.uploading_on) = (Some(queue.tail()), None);
        Ok(())
    }
}
