//! The handle that cancels launches.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::device::{Target, Targets};

/// Cancels, from any thread, every launch that it is given to, before or after the request.
///
/// Loops end at an iteration boundary, the rest of the graph runs, and the graph can be launched
/// again. Clones are the same handle.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// use graphloop::{Cancel, LaunchOptions, Loop, Stop};
///
/// let going = stream.upload(&[1u8])?;
/// let graph = stream.capture(|s| {
///     s.while_loop("for ever", &going, Loop::unbounded(), |s| s.fill(&going, 1))?;
///     Ok(())
/// })?;
/// let cancel = Cancel::new();
/// let options = LaunchOptions::new().cancel(&cancel);
/// std::thread::spawn(move || cancel.cancel());
/// assert_eq!(graph.launch_with(&stream, &options)?.wait()?.loops[0].stop, Stop::Cancelled);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone)]
pub struct Cancel(Arc<Mutex<Option<Targets<()>>>>);

impl Cancel {
    /// A handle that has not been used.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Targets::new()))))
    }

    /// Makes the request. It takes a lock, so do not call it from a signal handler.
    pub fn cancel(&self) {
        let targets = self.0.lock().take();
        targets.iter().flat_map(|targets| &targets.0).for_each(|((), target)| target.cancel());
    }

    /// Whether the request has been made.
    pub fn is_cancelled(&self) -> bool {
        self.0.lock().is_none()
    }

    pub(super) fn watch(&self, target: Target) {
        match &mut *self.0.lock() {
            Some(targets) => targets.push((), target),
            None => target.cancel(),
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
