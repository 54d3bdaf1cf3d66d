//! Segments: straight runs of recorded work, and what each lowering can make of them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use graphloop_driver::{Address, EdgeData, MemoryKind, NodeKind, RawFunction, RawGraph, Topology};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::inspect::{Handles, inspect};
use super::temporaries::without_memory_nodes;
use super::{Edge, EdgeKind, Edges, Item, Temporaries, Work};
use crate::device::{Allocations, Owned};
use crate::{Error, Kernel, Result};

/// What one stream capture left. It lives as long as any graph that copies from it, since it may
/// hold other libraries' user objects.
pub(crate) struct Recorded {
    pub graph: Owned<RawGraph>,
    /// The kernels that were launched through this library.
    pub kernels: FxHashMap<RawFunction, Kernel>,
    /// Held around calls that read its nodes. The driver allows one thread at a time even for that,
    /// and tuning reads them on its own.
    pub reading: Mutex<()>,
    /// The blocks of a framework's allocator, if it told of them.
    pub allocations: Option<Arc<Allocations>>,
    /// Set if it is a whole program, in which the search for uploads has found copies.
    pub has_copies: AtomicBool,
    pub temporaries: Temporaries,
}

/// A recorded run that has been looked into.
#[derive(Clone)]
pub(crate) struct Segment {
    pub recorded: Arc<Recorded>,
    /// Each after the nodes that it depends on.
    pub nodes: Vec<Work>,
    /// One for each node.
    pub handles: Vec<Handles>,
    /// Why its nodes cannot be copied, so that it runs as a graph of its own.
    pub standalone: Option<String>,
    /// Why a conditional node's body cannot hold it.
    pub refused: Option<String>,
    pub unguardable: Option<String>,
    pub unswitchable: Option<String>,
}

impl Recorded {
    pub fn memory_kind(&self, address: Address) -> Result<MemoryKind> {
        match &self.temporaries {
            Temporaries::Fixed(memory) if memory.holds(address) => Ok(MemoryKind::Device),
            _ => Ok(self.graph.device().driver().memory_kind(address)?),
        }
    }

    fn why_unfixed(&self) -> Option<String> {
        let Temporaries::Unfixed(why) = &self.temporaries else { return None };
        Some(format!("a stream-ordered allocation has no fixed memory, since {why}"))
    }

    /// Itself as a segment, or nothing if it does nothing.
    pub fn items(self: Arc<Self>) -> Result<Vec<Item>> {
        let device = self.graph.device().clone();
        Ok(device
            .relaxed(|| Segment::read(self))?
            .map(Arc::new)
            .map(Item::Segment)
            .into_iter()
            .collect())
    }
}

impl Segment {
    /// The same nodes, with the twins that have been made since.
    pub fn read_again(&self) -> Result<Self> {
        let read = self.recorded.graph.device().relaxed(|| Self::read(self.recorded.clone()))?;
        Ok(read.unwrap_or_else(|| self.clone()))
    }

    fn read(recorded: Arc<Recorded>) -> Result<Option<Self>> {
        let device = recorded.graph.device();
        if device.driver().inspection().is_none() {
            return Ok(Some(Self::opaque(recorded)));
        }
        let reading = recorded.reading.lock();
        let mut topology = device.driver().graph_topology(recorded.graph.raw())?;
        if !matches!(recorded.temporaries, Temporaries::AsRecorded) {
            topology = without_memory_nodes(&topology);
        }
        let unfixed = recorded.why_unfixed();
        if unfixed.is_none() && topology.nodes.iter().all(|node| node.kind == NodeKind::Empty) {
            return Ok(None);
        }
        let mut programmatic = vec![false; topology.nodes.len()];
        for edge in topology.edges.iter().filter(|edge| edge.data != EdgeData::default()) {
            (programmatic[edge.from], programmatic[edge.to]) = (true, true);
        }
        // No room to spare: a program may have many thousands of segments of one node.
        let count = topology.nodes.len();
        let (mut nodes, mut handles) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for (at, after) in sorted(&topology) {
            let (work, own) = inspect(&recorded, topology.nodes[at], after, programmatic[at])?;
            nodes.push(work);
            handles.push(own);
        }
        drop(reading);
        check_allocations(&nodes, &handles)?;

        let first = |why: fn(&Work) -> Option<&str>| {
            let found =
                nodes.iter().enumerate().find_map(|(index, work)| Some((index, why(work)?)));
            let own = found.map(|(index, why)| format!("{} {why}", nodes[index].describe(index)));
            unfixed.clone().or(own)
        };
        Ok(Some(Self {
            standalone: first(|work| work.uncopyable),
            refused: first(|work| work.refused),
            unguardable: first(|work| work.guard.as_ref().err().map(String::as_str)),
            unswitchable: first(Work::unswitchable),
            nodes,
            handles,
            recorded,
        }))
    }

    /// One that the driver cannot look into, so that it can only be run whole.
    fn opaque(recorded: Arc<Recorded>) -> Self {
        let why = || Some("the driver cannot look into its graph".to_owned());
        let (standalone, refused, unguardable, unswitchable) = (why(), why(), why(), why());
        let (nodes, handles) = Default::default();
        Self { recorded, nodes, handles, standalone, refused, unguardable, unswitchable }
    }
}

/// Each node's index with its dependencies, which are renumbered to the order of the result.
pub(crate) fn sorted(topology: &Topology) -> Vec<(usize, Edges)> {
    let count = topology.nodes.len();
    let (mut waiting, mut later) = (vec![0; count], vec![Vec::new(); count]);
    for edge in &topology.edges {
        waiting[edge.to] += 1;
        later[edge.from].push(edge);
    }
    let mut after = vec![Edges::new(); count];
    let mut order: Vec<_> = (0..count).filter(|&index| waiting[index] == 0).collect();
    let mut position = 0;
    while let Some(&index) = order.get(position) {
        for edge in &later[index] {
            let is_full = edge.data == EdgeData::default();
            let kind = if is_full { EdgeKind::Full } else { EdgeKind::Programmatic(edge.data) };
            after[edge.to].push(Edge { from: position, kind });
            waiting[edge.to] -= 1;
            if waiting[edge.to] == 0 {
                order.push(edge.to);
            }
        }
        position += 1;
    }
    order.into_iter().map(|index| (index, std::mem::take(&mut after[index]))).collect()
}

/// A segment may run any number of times, so its own nodes must free exactly what they allocate.
fn check_allocations(nodes: &[Work], handles: &[Handles]) -> Result<()> {
    let unpaired = |index: usize, why: &str| {
        Err(Error::capture(format!("{} {why}", nodes[index].describe(index))).remedy(
            "Allocate and free between the same two control calls, or allocate before recording.",
        ))
    };
    let mut open = HashSet::new();
    let mut kinds = handles.iter().map(|handles| handles.node.kind);
    for (index, kind) in kinds.clone().enumerate() {
        match kind {
            NodeKind::Alloc(address) => _ = open.insert(address),
            NodeKind::Free(address) if !open.remove(&address) => {
                return unpaired(index, "frees what its segment did not allocate");
            }
            _ => {}
        }
    }
    kinds
        .position(|kind| matches!(kind, NodeKind::Alloc(at) if open.contains(&at)))
        .map_or(Ok(()), |index| unpaired(index, "is not freed in its segment"))
}
