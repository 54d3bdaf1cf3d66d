//! A way to show that a call does not wait for the device, with no clock involved.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use graphloop::{Result, Stream};

use crate::scene::{driver, raw};
use crate::support::Rig;

/// Holds a stream up, by a host callback, until it is released or dropped.
pub struct Blocker(&'static AtomicBool);

impl Blocker {
    /// A stream that is held this long was waited for by a call that must not wait.
    const LONGEST: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        // The callback may outlive a test that fails.
        Self(Box::leak(Box::default()))
    }

    pub fn on(rig: &Rig) -> Result<Self> {
        let blocker = Self::new();
        blocker.enqueue(rig, &rig.stream).map(|()| blocker)
    }

    pub fn enqueue(&self, rig: &Rig, s: &Stream) -> Result<()> {
        extern "C" fn hold(released: usize) {
            // SAFETY: the flag is never freed.
            let (released, start) = (unsafe { &*(released as *const AtomicBool) }, Instant::now());
            while !released.load(Ordering::Acquire) && start.elapsed() < Blocker::LONGEST {
                std::thread::sleep(Duration::from_micros(200));
            }
            released.store(true, Ordering::Release);
        }
        Ok(driver(rig).host_call(raw(s), hold, self.0.as_ptr() as usize)?)
    }

    #[track_caller]
    pub fn release(&self) {
        assert!(!self.0.swap(true, Ordering::AcqRel), "something waited for the stream");
    }
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}
