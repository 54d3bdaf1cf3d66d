//! Holds the caller's closures and values, whose destructors may call the driver.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use super::queue;

type Values = Vec<Box<dyn Send>>;

thread_local! {
    /// `Some` while this thread holds a device's lock. It has no destructor, so that it still
    /// works while other thread-local values are dropped.
    static POSTPONED: RefCell<ManuallyDrop<Option<Values>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// A value that is never dropped under a device's lock, nor on a worker, where it could wait for
/// the worker's own stream.
pub(super) struct Kept<T: Send + 'static>(Option<T>);

impl<T: Send> Kept<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn get(&self) -> &T {
        self.0.as_ref().expect("the value is only taken on drop")
    }
}

impl<T: Send> Drop for Kept<T> {
    fn drop(&mut self) {
        let mut value = self.0.take();
        POSTPONED.with_borrow_mut(|postponed| {
            if let Some(values) = postponed.as_mut() {
                values.push(Box::new(value.take()));
            }
        });
        if value.is_some() {
            drop_off_worker(value);
        }
    }
}

fn drop_off_worker(value: impl Send + 'static) {
    if queue::serving().is_some() {
        // Without a thread the value is dropped here, where a wait is refused and cannot hang.
        drop(std::thread::Builder::new().spawn(move || drop(value)));
    }
}

/// While this lives, the thread's [`Kept`] values are not dropped.
pub(super) struct Postponed(());

impl Postponed {
    pub fn begin() -> Self {
        POSTPONED.with_borrow_mut(|postponed| **postponed = Some(Vec::new()));
        Self(())
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        let values = POSTPONED.with_borrow_mut(|postponed| postponed.take());
        if let Some(values) = values.filter(|values| !values.is_empty()) {
            drop_off_worker(values);
        }
    }
}
