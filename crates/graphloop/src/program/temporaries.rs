//! What has become of a recording's stream-ordered allocations.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphloop_driver::{Address, EdgeData, LeftAllocated, NodeKind, Topology};
use parking_lot::Mutex;

use super::EdgeKind;
use super::segment::sorted;
use crate::Device;
use crate::device::Owned;

/// The driver's allocations in a graph begin at multiples of this.
const GRAIN: u64 = 512;

#[derive(Default)]
pub(crate) enum Temporaries {
    /// There are none, or they were not looked into. Their nodes count like any other.
    #[default]
    AsRecorded,
    /// Their memory stays allocated for as long as this lives, so their nodes are left out.
    Fixed(Arc<FixedMemory>),
    /// Each launch of the recording allocates them, for this reason.
    Unfixed(String),
}

/// What a launch of a recording has left allocated.
pub(crate) struct FixedMemory {
    device: Device,
    /// What it takes of the device's memory.
    bytes: u64,
    pub live: Mutex<Vec<Range<Address>>>,
}

impl FixedMemory {
    pub fn new(device: &Device, bytes: u64) -> Arc<Self> {
        device.shared().fixed_bytes.fetch_add(bytes, Relaxed);
        Arc::new(Self { device: device.clone(), bytes, live: Mutex::default() })
    }

    /// Whether it has an address, be that in padding of which the driver denies all knowledge.
    pub(super) fn holds(&self, address: Address) -> bool {
        self.live.lock().iter().any(|block| padded(block).contains(&address))
    }

    /// Whether a copy or a fill uses it, and does not stay within one of its allocations.
    pub(super) fn is_straddled_by(&self, node: NodeKind) -> bool {
        let Some((starts, Some(bytes))) = moved(node) else { return false };
        starts.iter().any(|&start| straddles(&(start..start + bytes), &self.live.lock()))
    }
}

/// Where a copy or a fill begins on either side, and its length if it is one run of bytes.
pub(crate) fn moved(node: NodeKind) -> Option<([Address; 2], Option<u64>)> {
    match node {
        NodeKind::Copy(copy) => Some(([copy.to, copy.from], copy.bytes)),
        NodeKind::Fill(fill) => {
            Some(([fill.to; 2], fill.count.map(|it| it * u64::from(fill.width))))
        }
        _ => None,
    }
}

/// A block with the bytes behind it that the driver gives to no other while it lives.
pub(crate) fn padded(block: &Range<Address>) -> Range<Address> {
    block.start..block.start + (block.end - block.start).next_multiple_of(GRAIN)
}

/// Whether some bytes meet one of these allocations or its padding, and do not lie within it.
pub(crate) fn straddles(bytes: &Range<Address>, allocations: &[Range<Address>]) -> bool {
    let meets = |it: &&Range<Address>| it.start < bytes.end && bytes.start < padded(it).end;
    allocations.iter().filter(meets).any(|it| bytes.start < it.start || it.end < bytes.end)
}

impl Drop for FixedMemory {
    fn drop(&mut self) {
        self.device.shared().fixed_bytes.fetch_sub(self.bytes, Relaxed);
        let weight = 1 + (self.bytes >> 20) as usize / self.live.get_mut().len().max(1);
        for block in self.live.get_mut().drain(..) {
            drop(Owned::new(&self.device, LeftAllocated(block.start)).waiting(weight));
        }
    }
}

/// A graph without its allocations and frees, in which the other nodes keep their order.
pub(super) fn without_memory_nodes(topology: &Topology) -> Topology {
    let mut kept = Topology::default();
    // What a successor of each node waits for: that node, or else what it waited for itself.
    let mut stand_ins: Vec<Vec<usize>> = Vec::with_capacity(topology.nodes.len());
    for (at, after) in sorted(topology) {
        let mut edges = Vec::new();
        for edge in &after {
            let data = match edge.kind {
                EdgeKind::Programmatic(data) => Some(data),
                EdgeKind::Full | EdgeKind::Early => None,
            };
            edges.extend(stand_ins[edge.from].iter().map(|&from| (from, data)));
        }
        // Of two edges from one node, the full one stays.
        edges.sort_by_key(|&(from, data)| (from, data.is_some()));
        edges.dedup_by_key(|&mut (from, _)| from);
        let (node, to) = (topology.nodes[at], kept.nodes.len());
        if let NodeKind::Alloc(_) | NodeKind::Free(_) = node.kind {
            stand_ins.push(edges.into_iter().map(|(from, _)| from).collect());
        } else {
            let edge = |(from, data): (_, Option<EdgeData>)| graphloop_driver::Edge {
                from,
                to,
                data: data.unwrap_or_default(),
            };
            kept.edges.extend(edges.into_iter().map(edge));
            kept.nodes.push(node);
            stand_ins.push(vec![to]);
        }
    }
    kept
}
