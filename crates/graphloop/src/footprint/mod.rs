//! What each recorded node may read and write.
//!
//! A footprint is worked out only when a plan, or the doubt about a loop, asks for it, and on
//! any thread. What is not proved is [`Footprint::Unknown`], and keeps its place in the order.

mod examine;
mod kernel;
mod memory;
mod races;

use std::ops::Range;

use graphloop_driver::{Address, CopyNode, DriverError, FillNode, MemoryKind, Node, NodeKind};

use crate::device::{Allocations, Told};
use crate::program::{Footprint, Recorded};
use crate::{Device, Error, Result};
pub(crate) use examine::examine;
use memory::Memory;

/// The ranges that have been found so far.
#[derive(Default)]
struct Ranges {
    reads: Vec<Range<Address>>,
    writes: Vec<Range<Address>>,
}

/// Why no footprint came of a node.
enum Unproved {
    Because(String),
    Failed(Error),
}

type Proof<T = Ranges> = std::result::Result<T, Unproved>;

impl From<&str> for Unproved {
    fn from(why: &str) -> Self {
        Self::Because(why.into())
    }
}

impl From<DriverError> for Unproved {
    fn from(error: DriverError) -> Self {
        Self::Failed(error.into())
    }
}

/// The footprint of one node of a recording.
pub(crate) fn of(recorded: &Recorded, node: Node) -> Result<Footprint> {
    let device = recorded.graph.device();
    let memory = Memory { device, recorded };
    let _reading = recorded.reading.lock();
    device.relaxed(|| match prove(recorded, &memory, node) {
        Ok(Ranges { reads, writes }) => Ok(Footprint::Known { reads, writes }),
        Err(Unproved::Because(why)) => Ok(Footprint::Unknown(why)),
        Err(Unproved::Failed(error)) => Err(error),
    })
}

/// Whether these bytes, such as a condition's scalar, are of the device's own memory, so that a
/// footprint which does not meet them cannot touch them.
fn is_ordinary(device: &Device, told: Option<&Allocations>, bytes: Range<Address>) -> Result<bool> {
    let driver = device.driver();
    let allocation = device.relaxed(|| {
        Ok(match (driver.memory_range(bytes.start)?, told.map(|told| told.find(bytes.start))) {
            (None, Some(Told::Within(block))) => {
                (driver.memory_kind(bytes.start)? == MemoryKind::Device).then_some(block)
            }
            (whole, _) => whole,
        })
    })?;
    Ok(allocation.is_some_and(|allocation| bytes.end <= allocation.end))
}

fn prove(recorded: &Recorded, memory: &Memory, node: Node) -> Proof {
    match node.kind {
        NodeKind::Kernel(launch) => kernel::prove(recorded, memory, node.raw, &launch),
        NodeKind::Copy(CopyNode { to, from, bytes: Some(bytes) }) if to != 0 && from != 0 => {
            Ok(Ranges { reads: memory.exactly(from, bytes)?, writes: memory.exactly(to, bytes)? })
        }
        NodeKind::Copy(_) => Err("is not a plain run of bytes".into()),
        NodeKind::Fill(FillNode { to, width, count, .. }) => {
            let bytes = count.ok_or("has several rows")?.saturating_mul(width.into());
            Ok(Ranges { reads: Vec::new(), writes: memory.exactly(to, bytes)? })
        }
        NodeKind::Empty => Ok(Ranges::default()),
        NodeKind::Host | NodeKind::EventRecord | NodeKind::EventWait => {
            Err("is ordered with work outside the graph".into())
        }
        NodeKind::Alloc(_) | NodeKind::Free(_) => Err("changes what memory there is".into()),
        NodeKind::Child(_) | NodeKind::Conditional | NodeKind::Other(_) => {
            Err("is not looked into".into())
        }
    }
}
