//! Allocation nodes, which take over the addresses that their ancestors have freed.

use std::ops::Range;
use std::sync::Arc;

use super::capture::ordinary;
use super::device::{Answer, Device, Refusal, valid};
use super::graph::Graphs;
use super::memory::Chunk;
use super::work::Work;
use crate::{Address, Allocation, Dependency, LeftAllocated, RawGraph, RawNode};

/// What the device says is available, however much is in use.
const AVAILABLE: u64 = 256 << 20;
/// A node takes a multiple of this, as in CUDA.
const GRAIN: u64 = 512;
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
        self.chunk.claim(self.taken())
    }
}

fn after_all(nodes: &[RawNode]) -> Vec<Dependency> {
    nodes.iter().copied().map(ordinary).collect()
}

impl Device {
    /// A node that gets the first addresses of its graph which are free by then, or else new ones.
    pub(super) fn allocation(
        &self,
        graphs: &Graphs,
        graph: RawGraph,
        after: &[Dependency],
        bytes: u64,
    ) -> Answer<(Work, Address)> {
        valid(bytes > 0 && bytes <= isize::MAX as u64, "an allocation has no such size")?;
        let (mut chunks, mut taken) = (Vec::new(), Vec::<Range<Address>>::new());
        let ancestors = graphs.ancestors(graph, after)?;
        for (node, precedes) in graphs.get(graph)?.nodes.iter().zip(ancestors) {
            match &node.work {
                Work::Alloc(part) => {
                    chunks.push(&part.chunk);
                    taken.push(part.taken());
                }
                Work::Free(at) if precedes => taken.retain(|part| part.start != *at),
                _ => {}
            }
        }
        let fits = |part: &Part| {
            let Range { start, end } = part.taken();
            end <= part.chunk.bytes.end && taken.iter().all(|it| it.end <= start || end <= it.start)
        };
        let first_fit = |chunk: &Arc<Chunk>| {
            let ends = taken.iter().map(|part| part.end).filter(|end| chunk.bytes.contains(end));
            let at = |start| Part { chunk: chunk.clone(), start, bytes };
            ends.chain([chunk.bytes.start]).map(at).filter(fits).min_by_key(|part| part.start)
        };
        let part = match chunks.into_iter().find_map(first_fit) {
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
