//! Graphs that can be edited, and the rules on their nodes and edges.

use std::any::Any;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::device::{Answer, Device, Refusal, State, Table, fresh, require, supported, valid};
use super::kept::Kept;
use super::memory::admit;
use super::program::Switch;
use super::work::Work;
use crate::{
    ConditionHandle, Conditional, CopyNode, Dependency, Edge, EdgeData, NewNode, Node, NodeKind,
    RawGraph, RawNode, Topology, codes,
};

/// A caller's value. The mutex only makes it shareable.
pub(super) type Retained = Arc<Mutex<Kept<Box<dyn Any + Send>>>>;

#[derive(Clone)]
pub(super) struct GraphNode {
    pub raw: RawNode,
    pub work: Work,
    /// Earlier nodes of the same graph, by index.
    pub after: Vec<(usize, EdgeData)>,
    pub bodies: Vec<RawGraph>,
    pub switch: Option<Arc<Switch>>,
}

impl GraphNode {
    pub fn is_disabled(&self) -> bool {
        self.switch.as_ref().is_some_and(|switch| !switch.enabled())
    }
}

pub(super) struct Handle {
    pub default: Option<u32>,
    pub used: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<GraphNode>,
    /// The graph whose conditional node has this one as a body.
    pub parent: Option<RawGraph>,
    pub handles: BTreeMap<u64, Handle>,
    pub retained: Vec<Retained>,
    /// Set by instantiation, and alive for as long as that executable.
    pub instance: Option<Weak<()>>,
}

#[derive(Default)]
pub(super) struct Graphs {
    graphs: Table<RawGraph, Graph>,
    places: Table<RawNode, (RawGraph, usize)>,
}

impl Graphs {
    pub fn create(&mut self, parent: Option<RawGraph>) -> RawGraph {
        self.graphs.add(RawGraph, Graph { parent, ..Graph::default() })
    }

    pub fn destroy(&mut self, graph: RawGraph) {
        let mut doomed = vec![graph];
        while let Some(graph) = doomed.pop() {
            for node in self.graphs.0.remove(&graph).into_iter().flat_map(|graph| graph.nodes) {
                self.places.0.remove(&node.raw);
                doomed.extend(node.bodies);
            }
        }
    }

    pub fn get(&self, graph: RawGraph) -> Answer<&Graph> {
        self.graphs.get(graph)
    }

    pub fn get_mut(&mut self, graph: RawGraph) -> Answer<&mut Graph> {
        self.graphs.get_mut(graph)
    }

    pub fn node(&mut self, node: RawNode) -> Answer<&mut GraphNode> {
        let (graph, index) = *self.places.get(node)?;
        Ok(&mut self.get_mut(graph)?.nodes[index])
    }

    /// The indices of dependencies, which have to be distinct nodes of `graph`.
    pub fn resolve(&self, graph: RawGraph, after: &[Dependency]) -> Answer<Vec<(usize, EdgeData)>> {
        self.get(graph)?;
        let mut seen = HashSet::new();
        let index = |dependency: &Dependency| {
            let (owner, index) = *self.places.get(dependency.node)?;
            valid(owner == graph, "a dependency is a node of another graph")?;
            valid(seen.insert(index), "a dependency is named twice")?;
            Ok((index, dependency.data))
        };
        after.iter().map(index).collect()
    }

    pub fn add(&mut self, graph: RawGraph, after: &[Dependency], work: Work) -> Answer<RawNode> {
        let after = self.resolve(graph, after)?;
        let nodes = &mut self.graphs.get_mut(graph)?.nodes;
        for &(from, data) in after.iter().filter(|(_, data)| *data != EdgeData::default()) {
            let between_kernels = work.is_kernel() && nodes[from].work.is_kernel();
            valid(between_kernels, "a programmatic edge joins two kernel nodes")?;
            let known = data.from_port <= 2 && data.to_port == 0 && data.kind <= 1;
            valid(known && data.reserved == [0; 5], "the edge data names no kind of edge")?;
        }
        let raw = self.places.add(RawNode, (graph, nodes.len()));
        nodes.push(GraphNode { raw, work, after, bodies: Vec::new(), switch: None });
        Ok(raw)
    }

    /// Whether work after `later` would also follow each of `earlier`.
    pub fn all_precede(
        &self,
        graph: RawGraph,
        earlier: &[Dependency],
        later: &[Dependency],
    ) -> Answer<bool> {
        if earlier.is_empty() {
            return Ok(true);
        }
        let precedes = self.ancestors(graph, later)?;
        Ok(earlier.iter().all(|end| self.places.get(end.node).is_ok_and(|place| precedes[place.1])))
    }

    /// For each node, whether work after `later` would follow it.
    pub fn ancestors(&self, graph: RawGraph, later: &[Dependency]) -> Answer<Vec<bool>> {
        let nodes = &self.get(graph)?.nodes;
        let mut precedes = vec![false; nodes.len()];
        self.resolve(graph, later)?.into_iter().for_each(|(index, _)| precedes[index] = true);
        for (index, node) in nodes.iter().enumerate().rev() {
            if precedes[index] {
                node.after.iter().for_each(|(from, _)| precedes[*from] = true);
            }
        }
        Ok(precedes)
    }
}

impl State {
    /// What a new node would do.
    pub fn work_of(&mut self, node: &NewNode<'_>) -> Answer<Work> {
        let mut original = |node| {
            let node = self.graphs.node(node)?;
            valid(node.switch.is_none(), "a switchable node's attributes cannot be copied")?;
            let copyable = !node.work.manages_memory() && node.bodies.is_empty();
            let rule = "allocation, free and conditional nodes cannot be copied";
            require(copyable, codes::NOT_SUPPORTED, rule).map(|()| node.work.clone())
        };
        match *node {
            NewNode::Empty => Ok(Work::Empty),
            NewNode::CopyOf(node) => {
                let work = original(node)?;
                match work {
                    Work::Copy { to, from, bytes } => admit(to, bytes).and(admit(from, bytes))?,
                    Work::Fill { to, width, count, .. } => admit(to, count * u64::from(width))?,
                    _ => {}
                }
                Ok(work)
            }
            NewNode::Kernel { ref launch, like } => {
                if let Some(like) = like {
                    valid(original(like)?.is_kernel(), "only a kernel node has launch attributes")?;
                }
                self.modules.kernel(launch).map(Work::Kernel)
            }
        }
    }
}

impl Device {
    pub fn graph_create(&self) -> Answer<RawGraph> {
        Ok(self.lock().graphs.create(None))
    }

    pub fn graph_destroy(&self, graph: RawGraph) -> Answer<()> {
        let mut state = self.lock();
        state.finished(graph)?;
        valid(state.graphs.get(graph)?.parent.is_none(), "a body belongs to its node")?;
        state.graphs.destroy(graph);
        Ok(())
    }

    pub fn graph_topology(&self, graph: RawGraph) -> Answer<Topology> {
        let mut topology = Topology::default();
        for (to, node) in self.lock().graphs.get(graph)?.nodes.iter().enumerate() {
            topology.nodes.push(Node { raw: node.raw, kind: node.work.kind() });
            topology.edges.extend(node.after.iter().map(|&(from, data)| Edge { from, to, data }));
        }
        Ok(topology)
    }

    pub fn graph_copies(&self, graph: RawGraph) -> Answer<Vec<CopyNode>> {
        let copy = |node: &GraphNode| match node.work.kind() {
            NodeKind::Copy(copy) => Some(copy),
            _ => None,
        };
        Ok(self.lock().graphs.get(graph)?.nodes.iter().filter_map(copy).collect())
    }

    pub fn graph_retain(&self, graph: RawGraph, value: Box<dyn Any + Send>) -> Answer<()> {
        let value = Arc::new(Mutex::new(Kept::new(value)));
        self.lock().graphs.get_mut(graph)?.retained.push(value);
        Ok(())
    }

    pub fn node_arguments(&self, node: RawNode, _sizes: &[usize]) -> Answer<Option<Vec<Vec<u8>>>> {
        match &self.lock().graphs.node(node)?.work {
            Work::Kernel(kernel) => Ok(Some(kernel.args.clone())),
            _ => Err(Refusal::invalid("only a kernel node has arguments")),
        }
    }

    pub fn add_node(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        node: &NewNode<'_>,
    ) -> Answer<RawNode> {
        let ordinary = after.iter().all(|dependency| dependency.data == EdgeData::default());
        supported(ordinary || self.info.capabilities.early_launch, "programmatic edges")?;
        let mut state = self.lock();
        let work = state.work_of(node)?;
        state.graphs.add(graph, after, work)
    }

    pub fn condition_create(
        &self,
        graph: RawGraph,
        default: Option<u32>,
    ) -> Answer<ConditionHandle> {
        supported(self.info.capabilities.conditional_nodes, "conditional nodes")?;
        let handle = fresh() as u64;
        self.lock().graphs.get_mut(graph)?.handles.insert(handle, Handle { default, used: false });
        Ok(ConditionHandle(handle))
    }

    pub fn add_conditional(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        handle: ConditionHandle,
        kind: Conditional,
    ) -> Answer<(RawNode, Vec<RawGraph>)> {
        supported(self.info.capabilities.conditional_nodes, "conditional nodes")?;
        let mut count = 1;
        if let Conditional::Switch(cases) = kind {
            supported(self.info.capabilities.switch_nodes, "SWITCH nodes")?;
            valid(cases > 0, "a SWITCH node has at least one body")?;
            count = cases;
        }
        let graphs = &mut self.lock().graphs;
        let held = graphs.get(graph)?.handles.get(&handle.0);
        valid(held.is_some(), "a handle is created on the graph that holds its node")?;
        valid(held.is_some_and(|held| !held.used), "a handle steers only one node")?;
        let node = graphs.add(graph, after, Work::Conditional(handle, kind))?;
        graphs.get_mut(graph)?.handles.entry(handle.0).and_modify(|held| held.used = true);
        let bodies: Vec<_> = (0..count).map(|_| graphs.create(Some(graph))).collect();
        graphs.node(node)?.bodies.clone_from(&bodies);
        Ok((node, bodies))
    }

    pub fn make_switchable(&self, node: RawNode) -> Answer<u64> {
        supported(self.info.capabilities.switchable_nodes, "switchable nodes")?;
        let mut state = self.lock();
        let node = state.graphs.node(node)?;
        valid(node.work.is_kernel(), "only a kernel node can be switchable")?;
        Ok(node.switch.get_or_insert_with(Switch::new).id)
    }
}
