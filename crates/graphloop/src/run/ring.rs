//! The pinned memory through which the host and a graph's launches talk: a ring with a slot for each
//! launch under way, and a mailbox for each construct. `Op` describes the layout.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use graphloop_driver::{Address, Pinned};
use parking_lot::Mutex;

use super::queue::Ticket;
use crate::device::Owned;
use crate::{Device, Result};

/// The most launches of one graph that are under way. A further one waits for the oldest.
const MOST_SLOTS: usize = 256;
const LEAST_SLOTS: usize = 4;
/// Larger programs get fewer slots, to stay within this many words.
const RING_WORDS: usize = 1 << 15;

pub(crate) struct Ring {
    words: Words,
    pub(super) port: Arc<Port>,
    readers: Mutex<Readers>,
    memory: Owned<Pinned>,
}

/// A view of the memory, which must not outlive its ring.
#[derive(Clone, Copy)]
struct Words {
    host: usize,
    slots: usize,
    tallies: usize,
}

/// The way to cancel a ring's launches, for threads that must never be the ones to free it.
pub(super) struct Port(Mutex<Option<Words>>);

/// The launches whose reports someone may still ask for.
struct Readers {
    in_slot: Vec<Option<(u64, Ticket)>>,
    /// Those whose slots were needed again.
    saved: HashMap<u64, Vec<u64>>,
}

impl Words {
    fn at(&self, index: usize) -> &AtomicU64 {
        // SAFETY: callers index within the aligned allocation, and the ring that owns it is alive.
        unsafe { AtomicU64::from_ptr((self.host as *mut u64).add(index)) }
    }

    fn slot(&self, launch: u64) -> usize {
        launch as usize & (self.slots - 1)
    }

    fn of(&self, launch: u64, word: usize) -> &AtomicU64 {
        self.at(self.slot(launch) * (self.tallies + 2) + word)
    }

    fn mailbox(&self, site: usize) -> usize {
        self.slots * (self.tallies + 2) + site
    }

    fn has_published(&self, launch: u64) -> bool {
        self.of(launch, 1).load(Ordering::Acquire) > launch
    }
}

impl Port {
    pub fn cancel(&self, launch: u64) {
        if let Some(words) = &*self.0.lock() {
            // A late cancel must not undo that of the slot's next launch.
            words.of(launch, 0).fetch_max(launch + 1, Ordering::SeqCst);
        }
    }

    /// Whether a cancel could still change anything.
    pub fn is_deciding(&self, launch: u64) -> bool {
        self.0.lock().is_some_and(|words| !words.has_published(launch))
    }
}

impl Ring {
    pub fn new(device: &Device, tallies: usize, sites: usize) -> Result<Self> {
        let slots = 1 << (RING_WORDS / (tallies + 2)).clamp(LEAST_SLOTS, MOST_SLOTS).ilog2();
        let len = Words { host: 0, slots, tallies }.mailbox(sites);
        let memory = Owned::new(device, device.driver().alloc_pinned(8 * len)?);
        let words = Words { host: memory.raw().host, slots, tallies };
        (0..len).for_each(|index| words.at(index).store(0, Ordering::Relaxed));
        let readers = Mutex::new(Readers { in_slot: vec![None; slots], saved: HashMap::new() });
        Ok(Self { words, port: Arc::new(Port(Mutex::new(Some(words)))), readers, memory })
    }

    pub fn slots(&self) -> usize {
        self.words.slots
    }

    pub fn address(&self) -> Address {
        self.memory.raw().device
    }

    pub fn mailbox_address(&self, site: usize) -> Address {
        self.address() + 8 * self.words.mailbox(site) as u64
    }

    pub(super) fn mailbox(&self, site: usize) -> &AtomicU64 {
        self.words.at(self.words.mailbox(site))
    }

    pub(super) fn clear_mailbox(&self, site: usize) {
        self.mailbox(site).store(0, Ordering::SeqCst);
    }

    pub(super) fn has_published(&self, launch: u64) -> bool {
        self.words.has_published(launch)
    }

    /// A launch's tallies, if its slot holds them. They are whole once the launch has finished.
    pub(super) fn peek(&self, launch: u64) -> Option<Vec<u64>> {
        let load = |word| self.words.of(launch, word).load(Ordering::Acquire);
        (load(1) == launch + 1)
            .then(|| (0..self.words.tallies).map(|index| load(2 + index)).collect())
    }

    /// The tallies of a finished launch that has a reader.
    pub(super) fn read(&self, launch: u64) -> Option<Vec<u64>> {
        let readers = self.readers.lock();
        readers.saved.get(&launch).cloned().or_else(|| self.peek(launch))
    }

    pub(super) fn add_reader(&self, launch: u64, ticket: &Ticket) {
        self.readers.lock().in_slot[self.words.slot(launch)] = Some((launch, ticket.clone()));
    }

    pub(super) fn remove_reader(&self, launch: u64) {
        let mut readers = self.readers.lock();
        let slot = &mut readers.in_slot[self.words.slot(launch)];
        if slot.take_if(|(reader, _)| *reader == launch).is_none() {
            readers.saved.remove(&launch);
        }
    }

    /// Saves the report in the slot that `launch` will use, if it is still wanted.
    pub(super) fn vacate(&self, launch: u64) -> Result<()> {
        let slot = self.words.slot(launch);
        let Some((old, ticket)) = self.readers.lock().in_slot[slot].clone() else { return Ok(()) };
        self.memory.device().driver().event_synchronize(ticket.raw())?;
        let mut readers = self.readers.lock();
        if readers.in_slot[slot].take().is_some() {
            readers.saved.extend(self.peek(old).map(|tallies| (old, tallies)));
        }
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        *self.port.0.lock() = None;
    }
}
