//! Cancelling launches, by request and by timeout.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::ring::Port;
use crate::{Error, ErrorKind, Result};

/// Launches that can wait for a cancel before a list of them has to grow.
const ROOM: usize = 64;

struct Target {
    port: Arc<Port>,
    launch: u64,
}

type Targets<Key> = Vec<(Key, Target)>;

/// Adds an entry, first dropping those of finished launches if that saves an allocation.
fn push<Key>(list: &mut Targets<Key>, key: Key, port: &Arc<Port>, launch: u64) {
    if list.len() == list.capacity() {
        list.retain(|(_, target)| target.port.is_deciding(target.launch));
        list.reserve(list.len().max(ROOM / 2));
    }
    list.push((key, Target { port: port.clone(), launch }));
}

/// Cancels, from any thread, every launch that it is given to, before or after the request.
///
/// Loops end at an iteration boundary, the rest of the graph runs, and the graph can be launched
/// again. Clones are the same handle.
#[derive(Clone)]
pub struct Cancel(Arc<Mutex<Option<Targets<()>>>>);

impl Cancel {
    /// A handle that has not been used.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::with_capacity(ROOM)))))
    }

    /// Makes the request. It takes a lock, so do not call it from a signal handler.
    pub fn cancel(&self) {
        let targets = self.0.lock().take().unwrap_or_default();
        targets.iter().for_each(|((), target)| target.port.cancel(target.launch));
    }

    /// Whether the request has been made.
    pub fn is_cancelled(&self) -> bool {
        self.0.lock().is_none()
    }

    pub(super) fn watch(&self, port: &Arc<Port>, launch: u64) {
        match &mut *self.0.lock() {
            Some(targets) => push(targets, (), port, launch),
            None => port.cancel(launch),
        }
    }
}

impl Default for Cancel {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").field("cancelled", &self.is_cancelled()).finish()
    }
}

struct Timeouts {
    pending: Targets<Instant>,
    /// When the thread will look next; `None` if only when it is woken.
    wakes_at: Option<Instant>,
    started: bool,
}

static TIMEOUTS: Mutex<Timeouts> =
    Mutex::new(Timeouts { pending: Vec::new(), wakes_at: None, started: false });
static CHANGED: Condvar = Condvar::new();

/// Cancels a launch at `deadline`, whether or not anyone waits for it.
pub(super) fn cancel_at(deadline: Instant, port: &Arc<Port>, launch: u64) -> Result<()> {
    if deadline <= Instant::now() {
        port.cancel(launch);
        return Ok(());
    }
    let mut timeouts = TIMEOUTS.lock();
    if !timeouts.started {
        std::thread::Builder::new().name("graphloop-timeouts".into()).spawn(keep_time).map_err(
            |error| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("the timeout thread did not start: {error}"),
                )
            },
        )?;
        timeouts.started = true;
    }
    push(&mut timeouts.pending, deadline, port, launch);
    if timeouts.wakes_at.is_none_or(|wakes_at| deadline < wakes_at) {
        timeouts.wakes_at = Some(deadline);
        CHANGED.notify_one();
    }
    Ok(())
}

fn keep_time() {
    let mut timeouts = TIMEOUTS.lock();
    loop {
        let now = Instant::now();
        for (_, target) in timeouts.pending.extract_if(.., |(deadline, _)| *deadline <= now) {
            target.port.cancel(target.launch);
        }
        timeouts.wakes_at = timeouts.pending.iter().map(|(deadline, _)| *deadline).min();
        match timeouts.wakes_at {
            Some(next) => _ = CHANGED.wait_until(&mut timeouts, next),
            None => CHANGED.wait(&mut timeouts),
        }
    }
}
