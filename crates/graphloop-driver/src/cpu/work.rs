//! One piece of work, on a stream or in a node, and how it runs.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::allocations::Part;
use super::device::{Answer, Context, Refusal};
use super::memory::touch;
use super::module::Kernel;
use super::program::Conditions;
use crate::{
    Address, ConditionHandle, Conditional, CopyNode, FillNode, HostRole, KernelNode, MemoryKind,
    NodeKind, RawEvent, codes,
};

/// When an event last happened.
pub(super) type Stamp = Arc<Mutex<Option<Instant>>>;

#[derive(Clone)]
pub(super) enum Work {
    Kernel(Arc<Kernel>),
    Copy { to: Address, from: Address, bytes: u64 },
    Fill { to: Address, value: u32, width: u32, count: u64 },
    Host(extern "C" fn(usize), usize),
    Record(RawEvent, Stamp),
    Alloc(Part),
    Free(Address),
    Conditional(ConditionHandle, Conditional),
    Empty,
}

/// Where work runs.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub context: &'a Context,
    pub submitted_at: usize,
    /// The handles of the executable that is running, if one is.
    pub conditions: Option<&'a Conditions>,
}

impl Work {
    pub fn kind(&self) -> NodeKind {
        match *self {
            _ if self.role() == Some(HostRole::ArrayCopy) => {
                NodeKind::Copy(CopyNode { to: 0, from: 0, bytes: None })
            }
            Self::Kernel(ref kernel) => NodeKind::Kernel(KernelNode {
                function: kernel.raw,
                grid: kernel.grid,
                block: kernel.block,
                shared_bytes: kernel.shared_bytes,
                cooperative: self.role() == Some(HostRole::Cooperative),
                clustered: false,
            }),
            Self::Copy { to, from, bytes } => {
                NodeKind::Copy(CopyNode { to, from, bytes: Some(bytes) })
            }
            Self::Fill { to, value, width, count } => {
                NodeKind::Fill(FillNode { to, value, width, count: Some(count) })
            }
            Self::Host(..) => NodeKind::Host,
            Self::Record(..) => NodeKind::EventRecord,
            Self::Alloc(ref part) => NodeKind::Alloc(part.start),
            Self::Free(address) => NodeKind::Free(address),
            Self::Conditional(..) => NodeKind::Conditional,
            Self::Empty => NodeKind::Empty,
        }
    }

    /// What it stands for, if it is code that runs.
    pub fn role(&self) -> Option<HostRole> {
        match self {
            Self::Kernel(kernel) => Some(kernel.function.role()),
            _ => None,
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.role().is_some_and(|role| role != HostRole::ArrayCopy)
    }

    pub fn manages_memory(&self) -> bool {
        matches!(self, Self::Alloc(_) | Self::Free(_))
    }

    pub fn copies_pageable(&self, context: &Context) -> bool {
        let pageable = |address| context.heap.kind(address) == MemoryKind::Pageable;
        matches!(*self, Self::Copy { to, from, .. } if pageable(to) || pageable(from))
    }

    /// Does the work, but for a conditional node's bodies. An error is a fault.
    pub fn run(&self, scope: Scope<'_>) -> Answer<()> {
        match *self {
            Self::Kernel(ref kernel) => kernel.finish(kernel.start(scope)?, scope)?,
            Self::Copy { to, from, bytes } => {
                touch(to, bytes)?;
                touch(from, bytes)?;
                let _turn = scope.context.memory_turn.lock();
                // SAFETY: the driver's holder promised valid ranges, and it is our turn.
                unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes as usize) };
            }
            Self::Fill { to, value, width, count } => {
                let bytes = count * u64::from(width);
                touch(to, bytes)?;
                let _turn = scope.context.memory_turn.lock();
                // SAFETY: the driver's holder promised a valid range, which is initialised, and
                // nothing else uses it during our turn.
                let range =
                    unsafe { std::slice::from_raw_parts_mut(to as *mut u8, bytes as usize) };
                range[..width as usize].copy_from_slice(&value.to_le_bytes()[..width as usize]);
                let mut filled = width as usize;
                while filled < range.len() {
                    let more = filled.min(range.len() - filled);
                    range.copy_within(..more, filled);
                    filled += more;
                }
            }
            Self::Host(function, data) => function(data),
            Self::Record(_, ref stamp) => *stamp.lock() = Some(Instant::now()),
            Self::Alloc(ref part) => part.claim()?,
            Self::Free(address) => {
                let freed = scope.context.heap.free(address, MemoryKind::Device);
                freed.map_err(|refusal| Refusal { code: codes::ILLEGAL_ADDRESS, ..refusal })?;
            }
            Self::Conditional(..) | Self::Empty => {}
        }
        Ok(())
    }
}
