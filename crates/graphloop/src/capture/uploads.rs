//! Refuses uploads from pageable memory. Run directly, such a copy has read its source when the call
//! returns, so callers reuse or free it at once. Recorded, it would read it at each launch, and by the
//! time that this library sees the node, what the source held may be gone.

use std::sync::atomic::Ordering::Relaxed;

use graphloop_driver::{Address, CopyNode, MemoryKind, NodeKind};

use crate::program::{Program, Recorded, Segment};
use crate::{Error, Result};

/// No stream-ordered allocation is larger.
pub(super) const LARGEST_ALLOCATION: u64 = 1 << 40;
const REMEDY: &str = "Upload before recording, or pass the values as kernel arguments. To send new \
    values with each launch, use pinned memory, and keep it alive for as long as the graph.";

pub(super) fn check_segment(segment: &Segment) -> Result<()> {
    let copies = segment.handles.iter().filter_map(|handles| match handles.node.kind {
        NodeKind::Copy(copy) => Some(copy),
        _ => None,
    });
    check(&segment.recorded, copies)
}

/// The same for a program without control flow, if it is one. Its nodes have not been read.
pub(super) fn check_plain(program: &Program) -> Result<()> {
    let Some(recorded) = program.plain() else { return Ok(()) };
    let (device, reading) = (recorded.graph.device(), recorded.reading.lock());
    let copies = device.driver().graph_copies(recorded.graph.raw())?;
    drop(reading);
    recorded.has_copies.store(!copies.is_empty(), Relaxed);
    check(recorded, copies)
}

/// Whether a program that takes this one's place, node for node, can have a copy.
pub(super) fn may_have_copies(program: &Program) -> bool {
    program.plain().is_none_or(|recorded| recorded.has_copies.load(Relaxed))
}

/// Whether a stream-ordered allocation of the graph may hold the address. The driver knows nothing
/// of such memory until a launch maps it, and does not tell its size.
fn may_be_allocated(recorded: &Recorded, address: Address) -> Result<bool> {
    let _reading = recorded.reading.lock();
    let nodes = recorded.graph.device().driver().graph_topology(recorded.graph.raw())?.nodes;
    let holds = |start| address.wrapping_sub(start) < LARGEST_ALLOCATION;
    Ok(nodes.iter().any(|node| matches!(node.kind, NodeKind::Alloc(start) if holds(start))))
}

fn check(recorded: &Recorded, copies: impl IntoIterator<Item = CopyNode>) -> Result<()> {
    let is_pageable =
        |at| Ok::<_, Error>(at != 0 && recorded.memory_kind(at)? == MemoryKind::Pageable);
    for CopyNode { to, from, bytes } in copies {
        if is_pageable(from)? && !is_pageable(to)? && !may_be_allocated(recorded, from)? {
            let size = bytes.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
            let cause = format!(
                "an upload{size} from pageable host memory was recorded: each launch would send \
                 what that memory holds by then, and not what it held at the call"
            );
            return Err(Error::capture(cause).remedy(REMEDY));
        }
    }
    Ok(())
}
