//! Drops the values that graphs keep alive.
//!
//! A user object's destructor must not call the driver, while the values do. So it only hands its
//! value to a thread of ours.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;

use super::refusal;
use crate::{Failure, Result};

type Value = Box<dyn Any + Send>;

/// The thread that drops values, started on first use.
#[derive(Default)]
pub(crate) struct Reaper(Mutex<Option<Sender<Value>>>);

impl Reaper {
    /// Wraps a value as the pointer of a user object whose destructor is [`Reaper::release`].
    /// `prepare` runs on the thread before anything else.
    pub(crate) fn wrap(
        &self,
        value: Value,
        prepare: impl FnOnce() + Send + 'static,
    ) -> Result<usize> {
        let mut slot = self.0.lock();
        let sender = match &*slot {
            Some(sender) => sender.clone(),
            None => slot.insert(start(prepare)?).clone(),
        };
        Ok(Box::into_raw(Box::new((sender, value))) as usize)
    }

    /// Takes a result of [`Reaper::wrap`], once.
    pub(crate) extern "C" fn release(wrapped: usize) {
        // SAFETY: `wrap` made the pointer, and a user object is destroyed once.
        let (sender, value) = *unsafe { Box::from_raw(wrapped as *mut (Sender<Value>, Value)) };
        // Without the thread, a leak is safer than a driver call from here.
        std::mem::forget(sender.send(value));
    }
}

fn start(prepare: impl FnOnce() + Send + 'static) -> Result<Sender<Value>> {
    let (sender, receiver) = channel::<Value>();
    let reap = move || {
        prepare();
        for value in receiver {
            // The panic hook has reported it, and the other values still need this thread.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
        }
    };
    match std::thread::Builder::new().name("graphloop-reaper".into()).spawn(reap) {
        Ok(_) => Ok(sender),
        Err(error) => Err(refusal("graph_retain", Failure::Other, "no thread", error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct OnDrop(Box<dyn Fn() + Send>);

    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.0)();
        }
    }

    #[test]
    fn values_drop_on_the_prepared_thread_even_after_one_panics() {
        let (sender, receiver) = channel();
        let report = move || sender.send(std::thread::current().id()).unwrap();
        let reaper = Reaper::default();
        let panics = OnDrop(Box::new(|| panic!("a value's own fault")));
        Reaper::release(reaper.wrap(Box::new(panics), report.clone()).unwrap());
        Reaper::release(reaper.wrap(Box::new(OnDrop(Box::new(report))), || ()).unwrap());

        let threads: Vec<_> = receiver.iter().collect();
        assert_eq!(threads.len(), 2);
        assert_eq!(threads[0], threads[1]);
        assert_ne!(threads[0], std::thread::current().id());
    }
}
