//! A few addresses that a recording is known to hold already, which can be asked without a lock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SLOTS: usize = 16;

/// It may forget an address, and never knows one but 0 that it was not given.
#[derive(Default)]
pub(super) struct Seen([AtomicUsize; SLOTS]);

impl Seen {
    #[inline]
    pub fn has(&self, address: usize) -> bool {
        self.slot(address).load(Relaxed) == address
    }

    pub fn add(&self, address: usize) {
        self.slot(address).store(address, Relaxed);
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|slot| slot.store(0, Relaxed));
    }

    #[inline]
    fn slot(&self, address: usize) -> &AtomicUsize {
        let mixed = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.0[(mixed >> (u64::BITS - SLOTS.ilog2())) as usize]
    }
}
