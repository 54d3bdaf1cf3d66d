//! Allocation nodes, which take over the addresses that their ancestors have freed.

use std::ops::Range;
use std::sync::Arc;

use super::capture::ordinary;
use super::device::{Answer, Device, Refusal, valid};
use super::graph::{GraphNode, Graphs};
use super::memory::{Chunk, GRAIN};
use super::work::Work;
use crate::{Address, Allocation, Dependency, LeftAllocated, RawGraph, RawNode};

/// What the device says is available, however much is in use.
const AVAILABLE: u64 = 256 << 20;
/// A graph takes a multiple of this. CUDA's is far larger.
const CHUNK: u64 = 16 << 10;

/// What one node allocates.
#[derive(Clone)]
pub(super) struct Part {
    chunk: Arc<Chunk>,
    pub start: Address,
    bytes: u64,
}

impl Part {
    fn taken(&self) -> Range<Address> {
        self.start..self.start + self.bytes.next_multiple_of(GRAIN)
    }

    pub fn claim(&self) -> Answer<()> {
        self.chunk.claim(self.start..self.start + self.bytes)
    }
}

fn after_all(nodes: &[RawNode]) -> Vec<Dependency> {
    nodes.iter().copied().map(ordinary).collect()
}

/// For each node, the first of its chain. A node continues one that no other has continued.
fn branches(nodes: &[GraphNode]) -> Vec<usize> {
    let (mut firsts, mut is_last) = (Vec::new(), vec![true; nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        let continued = node.after.iter().find(|(from, _)| std::mem::take(&mut is_last[*from]));
        firsts.push(continued.map_or(index, |&(from, _)| firsts[from]));
    }
    firsts
}

impl Device {
    /// A node that gets addresses which its ancestors have freed, or else new ones.
    pub(super) fn allocation(
        &self,
        graphs: &Graphs,
        graph: RawGraph,
        after: &[Dependency],
        bytes: u64,
    ) -> Answer<(Work, Address)> {
        valid(bytes > 0 && bytes <= isize::MAX as u64, "an allocation has no such size")?;
        let (nodes, ancestors) = (&graphs.get(graph)?.nodes, graphs.ancestors(graph, after)?);
        // What each address was last given to, and the branch that has freed it since.
        let (mut chunks, mut used) = (Vec::new(), Vec::<(Range<Address>, Option<usize>)>::new());
        for ((node, precedes), branch) in nodes.iter().zip(ancestors).zip(branches(nodes)) {
            match &node.work {
                Work::Alloc(part) => {
                    let Range { start, end } = part.taken();
                    let rest = |(old, by): (Range<Address>, _)| {
                        [(old.start..old.end.min(start), by), (old.start.max(end)..old.end, by)]
                    };
                    used = used.into_iter().flat_map(rest).filter(|it| !it.0.is_empty()).collect();
                    used.push((start..end, None));
                    chunks.push(&part.chunk);
                }
                Work::Free(at) if precedes => used
                    .iter_mut()
                    .filter(|it| it.0.start == *at)
                    .for_each(|it| it.1 = Some(branch)),
                _ => {}
            }
        }
        // As in CUDA, what two branches have freed is not joined.
        let fits = |part: &Part| {
            let Range { start, end } = part.taken();
            let met = used.iter().filter(|it| it.0.start < end && start < it.0.end);
            let is_free =
                |first: &(_, Option<_>)| first.1.is_some() && met.clone().all(|it| it.1 == first.1);
            end <= part.chunk.bytes.end && met.clone().next().is_none_or(is_free)
        };
        let places = |chunk: &Arc<Chunk>| {
            let ends = used.iter().map(|it| it.0.end).filter(|end| chunk.bytes.contains(end));
            let at = |start| Part { chunk: chunk.clone(), start, bytes };
            ends.chain([chunk.bytes.start]).map(at).filter(fits).collect::<Vec<_>>()
        };
        chunks.dedup_by_key(|chunk| chunk.bytes.start);
        let is_fresh = |part: &Part| used.iter().all(|it| !it.0.contains(&part.start));
        let part =
            match chunks.into_iter().flat_map(places).min_by_key(|it| (is_fresh(it), it.start)) {
                Some(part) => part,
                None => {
                    let chunk = Arc::new(Chunk::new(&self.context, bytes.next_multiple_of(CHUNK))?);
                    Part { start: chunk.bytes.start, chunk, bytes }
                }
            };
        Ok((Work::Alloc(part.clone()), part.start))
    }

    pub fn graph_allocates(&self, graph: RawGraph) -> Answer<bool> {
        Ok(self.lock().graphs.get(graph)?.nodes.iter().any(|node| node.work.manages_memory()))
    }

    pub fn node_allocation(&self, node: RawNode) -> Answer<Allocation> {
        match self.lock().graphs.node(node)?.work {
            Work::Alloc(Part { bytes, .. }) => {
                Ok(Allocation { bytes, is_local: true, chunk: CHUNK })
            }
            _ => Err(Refusal::invalid("the node is no allocation")),
        }
    }

    pub fn add_allocation(
        &self,
        graph: RawGraph,
        after: &[RawNode],
        bytes: u64,
    ) -> Answer<(RawNode, Address)> {
        let (graphs, after) = (&mut self.lock().graphs, after_all(after));
        let (work, address) = self.allocation(graphs, graph, &after, bytes)?;
        Ok((graphs.add(graph, &after, work)?, address))
    }

    pub fn add_free(&self, graph: RawGraph, after: &[RawNode], at: Address) -> Answer<RawNode> {
        self.lock().graphs.add(graph, &after_all(after), Work::Free(at))
    }

    pub fn free_graph_memory(&self, LeftAllocated(address): LeftAllocated) -> Answer<()> {
        self.free(address)
    }

    pub fn memory_available(&self) -> Answer<u64> {
        Ok(AVAILABLE)
    }
}
