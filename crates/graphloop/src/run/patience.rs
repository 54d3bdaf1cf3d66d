//! Waiting on the host: spin while an answer is near, and sleep once it is not.

use std::time::{Duration, Instant};

/// A sleep overshoots by about 60 µs, which a wait this long hardly notices.
const SPIN: Duration = Duration::from_micros(500);
/// After this long the answer may be waiting for this very core.
const YIELD: Duration = Duration::from_micros(40);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub(super) struct Patience(Instant);

impl Patience {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// Pauses, and returns whether the wait has become long.
    pub fn pause(&self) -> bool {
        let waited = self.0.elapsed();
        if waited < YIELD {
            std::hint::spin_loop();
        } else if waited < SPIN {
            std::thread::yield_now();
        } else {
            std::thread::sleep((waited / 32).min(LONGEST_SLEEP));
        }
        waited >= SPIN
    }
}
