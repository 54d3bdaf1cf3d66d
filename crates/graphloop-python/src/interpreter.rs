//! Values that cross between the interpreter and the library's threads, and the interpreter's exit.

use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use pyo3::prelude::*;

/// Set at exit, after which no thread of ours may enter the interpreter.
static CLOSED: AtomicBool = AtomicBool::new(false);
/// Read-locked by each thread that is entering the interpreter or is inside it.
static VISITORS: RwLock<()> = RwLock::new(());
static RELEASE_IS_DUE: AtomicBool = AtomicBool::new(false);

/// Runs `visit` unless the interpreter is exiting, and holds the exit back meanwhile.
pub fn unless_closed<T>(visit: impl FnOnce() -> T) -> Option<T> {
    let _visiting = VISITORS.read_recursive();
    (!CLOSED.load(Ordering::SeqCst)).then(visit)
}

/// Shuts the library's threads out of the interpreter, once those inside have left.
#[pyfunction]
pub fn close(py: Python<'_>) {
    CLOSED.store(true, Ordering::SeqCst);
    py.detach(|| drop(VISITORS.write()));
}

/// Python objects that the library keeps, and may drop on any thread and under its locks.
///
/// Without the GIL, pyo3 only notes the drop and carries it out when it is next entered. This
/// makes sure that it is entered soon.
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
        extern "C" fn release(_: *mut c_void) -> c_int {
            RELEASE_IS_DUE.store(false, Ordering::SeqCst);
            Python::try_attach(|_| ());
            0
        }

        self.0 = None;
        if !RELEASE_IS_DUE.swap(true, Ordering::SeqCst) {
            // SAFETY: the call needs no GIL, and the interpreter has not begun to finalize.
            let ask =
                || unsafe { pyo3::ffi::Py_AddPendingCall(Some(release), std::ptr::null_mut()) };
            if unless_closed(ask) != Some(0) {
                RELEASE_IS_DUE.store(false, Ordering::SeqCst);
            }
        }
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
