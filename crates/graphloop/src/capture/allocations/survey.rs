//! What the nodes of one recorded graph allocate and free.

use std::ops::Range;

use graphloop_driver::{Address, Driver, MemoryKind, NodeKind, RawGraph, RawNode};

use crate::Result;
use crate::program::{moved, sinks, sorted, straddles};

#[derive(Default)]
pub(super) struct Survey {
    /// Every allocation. Those whose lifetimes are apart may overlap.
    pub blocks: Vec<Range<Address>>,
    /// Those of them that the graph does not free.
    pub outliving: Vec<Range<Address>>,
    /// What it frees without having allocated it.
    pub inherited: Vec<Address>,
    /// The driver gives a graph its memory in multiples of this.
    pub chunk: u64,
    /// The kernels, copies and fills.
    pub work: Vec<RawNode>,
    /// The copies and fills.
    moves: Vec<NodeKind>,
    pub sinks: Vec<RawNode>,
    /// Why its allocations cannot be made without running some of its work.
    pub obstacle: Option<&'static str>,
    /// Whether it has a node that cannot be copied, whatever becomes of the allocations.
    pub is_opaque: bool,
}

impl Survey {
    pub fn of(driver: &(dyn Driver + 'static), graph: RawGraph) -> Result<Self> {
        let (topology, mut survey) = (driver.graph_topology(graph)?, Self::default());
        let order = sorted(&topology);
        let ends = sinks(order.iter().map(|(_, after)| after));
        survey.sinks = ends.into_iter().map(|end| topology.nodes[order[end].0].raw).collect();
        for node in order.iter().map(|&(at, _)| topology.nodes[at]) {
            let mut obstacle = None;
            match node.kind {
                NodeKind::Alloc(address) => {
                    let asked = driver.node_allocation(node.raw)?;
                    survey.blocks.push(address..address + asked.bytes);
                    survey.outliving.push(address..address + asked.bytes);
                    survey.chunk = asked.chunk;
                    obstacle = (!asked.is_local).then_some("it is not of this device alone");
                }
                NodeKind::Free(address) => {
                    match survey.outliving.iter().rposition(|block| block.start == address) {
                        Some(place) => _ = survey.outliving.remove(place),
                        None => survey.inherited.push(address),
                    }
                }
                NodeKind::Kernel(_) => survey.work.push(node.raw),
                NodeKind::Copy(_) | NodeKind::Fill(_) => {
                    survey.work.push(node.raw);
                    survey.moves.push(node.kind);
                }
                NodeKind::Empty => {}
                NodeKind::Host => obstacle = Some("its segment has a host callback"),
                NodeKind::EventRecord | NodeKind::EventWait => {
                    obstacle = Some("its segment has an event node")
                }
                NodeKind::Child(_) | NodeKind::Conditional | NodeKind::Other(_) => {
                    obstacle = Some("its segment has a child graph, or a node made elsewhere");
                    survey.is_opaque = true;
                }
            }
            survey.obstacle = survey.obstacle.or(obstacle);
        }
        Ok(survey)
    }

    /// Whether its copies and fills can be made once its memory is these allocations. One that
    /// reaches across two of them must become a kernel, which takes a run of the device's own bytes.
    pub fn can_move(
        &self,
        driver: &(dyn Driver + 'static),
        fixed: &[Range<Address>],
    ) -> Result<bool> {
        let around = |at: Address| self.blocks.iter().filter(move |block| block.contains(&at));
        let is_ours = |at| {
            Result::Ok(around(at).next().is_some() || driver.memory_kind(at)? == MemoryKind::Device)
        };
        for (starts, bytes) in self.moves.iter().filter_map(|&kind| moved(kind)) {
            let can = match bytes {
                None => !starts.into_iter().flat_map(around).any(|block| straddles(block, fixed)),
                Some(bytes) if starts.iter().any(|&at| straddles(&(at..at + bytes), fixed)) => {
                    is_ours(starts[0])? && is_ours(starts[1])?
                }
                Some(_) => true,
            };
            if !can {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
