//! Values that cross between the interpreter and the library's threads, and the interpreter's exit.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::Builder;
use std::time::Duration;

use pyo3::prelude::*;

/// Set at exit, after which no thread of ours may enter the interpreter.
static CLOSED: AtomicBool = AtomicBool::new(false);
/// The threads that are entering the interpreter or are inside it.
static VISITORS: AtomicUsize = AtomicUsize::new(0);
static RELEASE_IS_DUE: AtomicBool = AtomicBool::new(false);

/// Runs `visit` unless the interpreter is exiting, and holds the exit back meanwhile.
pub fn unless_closed<T>(visit: impl FnOnce() -> T) -> Option<T> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            // The count starts anew in a forked child.
            _ = VISITORS.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        }
    }
    VISITORS.fetch_add(1, Ordering::SeqCst);
    let _leave = Leave;
    (!CLOSED.load(Ordering::SeqCst)).then(visit)
}

/// Shuts the library's threads out of the interpreter, once those inside have left.
#[pyfunction]
pub fn close(py: Python<'_>) {
    CLOSED.store(true, Ordering::SeqCst);
    py.detach(|| {
        while VISITORS.load(Ordering::SeqCst) > 0 {
            std::thread::sleep(Duration::from_micros(200));
        }
    });
}

/// In a forked child, forgets the threads that stayed with the parent, and their cpu devices.
#[pyfunction]
pub fn forked() {
    VISITORS.store(0, Ordering::SeqCst);
    RELEASE_IS_DUE.store(false, Ordering::SeqCst);
    crate::stream::forget_cpu_devices();
}

/// Python objects that the library keeps, and may drop on any thread and under its locks.
///
/// Without the GIL, pyo3 only notes the drop and carries it out when it is next entered. A thread
/// of Python's does that as its call returns. For any other, this sees to it.
pub struct Held<T>(Option<T>);

impl<T> Held<T> {
    pub fn new(objects: T) -> Self {
        Self(Some(objects))
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes the value")
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.0 = None;
        // SAFETY: this reads a value of the thread's own, while the interpreter is whole.
        let is_foreign = || unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
        if unless_closed(is_foreign) == Some(true) {
            release_soon();
        }
    }
}

/// Enters the interpreter from a new thread, since this one may hold a lock that Python waits for.
///
/// `Py_AddPendingCall` will not do. Before Python 3.12 it reads the state of whichever thread has
/// the GIL, which is freed if that thread ends meanwhile.
fn release_soon() {
    let release = || {
        unless_closed(|| {
            Python::try_attach(|_| {
                // Drops are noted until the GIL is ours, and one thread serves them all.
                RELEASE_IS_DUE.store(false, Ordering::SeqCst);
                Python::attach(|_| ());
            })
        });
    };
    if !RELEASE_IS_DUE.swap(true, Ordering::SeqCst) && Builder::new().spawn(release).is_err() {
        RELEASE_IS_DUE.store(false, Ordering::SeqCst);
    }
}

/// A value of the library inside a Python object. It is dropped without the GIL.
pub struct Detached<T: Send>(Option<T>);

impl<T: Send> Detached<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes the value")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if CLOSED.load(Ordering::SeqCst) {
            // A free waits for the device, where a loop may still be running.
            std::mem::forget(value);
        } else {
            Python::try_attach(|py| py.detach(|| drop(value)));
        }
    }
}
