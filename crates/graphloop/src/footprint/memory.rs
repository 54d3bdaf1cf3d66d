//! From an address to the allocation that it stands for.

use std::ops::Range;

use graphloop_driver::{Address, MemoryKind};

use super::{Proof, Unproved};
use crate::Device;
use crate::device::Told;
use crate::program::Recorded;

const MAPPED: &str = "touches memory that may be mapped at a second address";

pub(super) struct Memory<'a> {
    pub device: &'a Device,
    pub recorded: &'a Recorded,
}

/// What one byte is part of.
enum Byte {
    Of(Range<Address>),
    /// Device memory for which nobody vouches that it has no other address.
    Mapped,
    /// No memory that the driver knows.
    Stray,
}

impl Memory<'_> {
    /// The allocation that holds an address, if one does.
    pub fn holding(&self, address: Address) -> Proof<Vec<Range<Address>>> {
        match self.byte(address)? {
            Byte::Of(allocation) => Ok(vec![allocation]),
            Byte::Mapped => Err(MAPPED.into()),
            Byte::Stray => Ok(Vec::new()),
        }
    }

    /// The allocations that a pointer belongs to: the one that it points into, and the one that
    /// ends there, since a pointer just past an array's end is a pointer to that array.
    pub fn around(&self, pointer: Address) -> Proof<Vec<Range<Address>>> {
        let (mut found, before) = (self.holding(pointer)?, pointer.saturating_sub(1));
        if found.is_empty() {
            return self.holding(before);
        }
        // Mapped memory may be left out here: whatever else touches it meets everything.
        if let Byte::Of(ended) = self.byte(before)?
            && ended != found[0]
        {
            found.push(ended);
        }
        Ok(found)
    }

    /// A module's variable, unless it is managed. The driver maps these by itself, and only once.
    pub fn variable(&self, bytes: Range<Address>) -> Proof<Range<Address>> {
        match self.byte(bytes.start)? {
            Byte::Of(_) | Byte::Mapped => Ok(bytes),
            Byte::Stray => Err("touches host memory".into()),
        }
    }

    /// These very bytes, which a copy or a fill names.
    pub fn exactly(&self, start: Address, bytes: u64) -> Proof<Vec<Range<Address>>> {
        let wanted = start..start.saturating_add(bytes);
        let mut at = start;
        while at < wanted.end {
            match self.byte(at)? {
                Byte::Of(allocation) => at = allocation.end,
                Byte::Mapped => return Err(MAPPED.into()),
                Byte::Stray => return Err("touches host memory".into()),
            }
        }
        Ok(Some(wanted).into_iter().filter(|range| !range.is_empty()).collect())
    }

    fn byte(&self, address: Address) -> Proof<Byte> {
        let driver = self.device.driver();
        let told = self
            .recorded
            .allocations
            .as_ref()
            .map_or(Told::Between(0..Address::MAX), |told| told.find(address));
        let kind = match (driver.memory_range(address)?, &told) {
            (Some(_), Told::Within(block)) => return Ok(Byte::Of(block.clone())),
            (Some(whole), Told::Between(gap)) => {
                return Ok(Byte::Of(whole.start.max(gap.start)..whole.end.min(gap.end)));
            }
            (None, _) => self.recorded.memory_kind(address).map_err(Unproved::Failed)?,
        };
        match (kind, told) {
            (MemoryKind::Device, Told::Within(block)) => Ok(Byte::Of(block)),
            (MemoryKind::Device, Told::Between(_)) => Ok(Byte::Mapped),
            (MemoryKind::Pageable, _) => Ok(Byte::Stray),
            (MemoryKind::Pinned, _) => {
                Err("touches pinned memory, which the host may watch".into())
            }
            (MemoryKind::Managed, _) => {
                Err("touches managed memory, which the host may watch".into())
            }
            (MemoryKind::OtherDevice, _) => Err("touches the memory of another device".into()),
        }
    }
}
