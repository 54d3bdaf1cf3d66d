//! The words of mapped host memory that conditional handles name.
//!
//! They come from a pool, since to free such memory waits for the whole device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use graphloop_driver::Result;
use parking_lot::Mutex;

use super::runtime::{Context, Runtime};

const PAGE: usize = 16 << 10;
/// Each word has a cache line, so that the host's stores to one never meet a kernel's to another.
const STRIDE: usize = 64;

/// The unused words of a device, by their addresses for the host and for kernels.
type Pool = Mutex<Vec<(usize, usize)>>;

static POOLS: Mutex<BTreeMap<Context, Arc<Pool>>> = Mutex::new(BTreeMap::new());

/// A value in its lower half. A kernel that sets it also makes the upper half non-zero.
pub struct Word {
    pub context: Context,
    host: usize,
    device: usize,
    pool: Arc<Pool>,
}

impl Word {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let context = runtime.context()?;
        let pool = POOLS.lock().entry(context).or_default().clone();
        loop {
            let spare = pool.lock().pop();
            if let Some((host, device)) = spare {
                let word = Self { context, host, device, pool };
                word.reset(0);
                return Ok(word);
            }
            let (mut host, mut device) = (0, 0);
            runtime.relaxed(|| runtime.alloc_mapped(PAGE, &mut host, &mut device))?;
            pool.lock().extend((0..PAGE).step_by(STRIDE).map(|at| (host + at, device + at)));
        }
    }

    /// What kernels know it by.
    pub fn handle(&self) -> u64 {
        self.device as u64
    }

    /// The host's address of its value, a `u32`.
    pub fn value_address(&self) -> u64 {
        self.host as u64 + if cfg!(target_endian = "big") { 4 } else { 0 }
    }

    pub fn reset(&self, value: u32) {
        self.atomic().store(value.into(), Ordering::Release);
    }

    /// The value, if a kernel has set it since the last call.
    pub fn take_set(&self) -> Option<u32> {
        let bits = self.atomic().load(Ordering::Acquire);
        (bits >> 32 != 0).then_some(bits as u32).inspect(|&value| self.reset(value))
    }

    fn atomic(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, and only a reset of its device frees it, which also ends
        // the life of every graph that uses it.
        unsafe { AtomicU64::from_ptr(self.host as *mut u64) }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.pool.lock().push((self.host, self.device));
    }
}

/// Gives out no more of the words that a reset of the device is about to free.
pub fn abandon(context: Context) {
    POOLS.lock().remove(&context);
}
