//! Gives the interpreter's other threads a trace function, as Python code can only from 3.12 on.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::ptr::null_mut;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyInterpreterState, PyObject, PyThreadState};
use pyo3::prelude::*;

type Step = unsafe extern "C" fn(*mut PyObject, *mut PyObject, c_int, *mut PyObject) -> c_int;
type First = unsafe extern "C" fn(*mut PyInterpreterState) -> *mut PyThreadState;
type Next = unsafe extern "C" fn(*mut PyThreadState) -> *mut PyThreadState;
type SetTrace = unsafe extern "C" fn(*mut PyThreadState, Step, *mut PyObject) -> c_int;

unsafe extern "C" fn step(
    hook: *mut PyObject,
    frame: *mut PyObject,
    _event: c_int,
    _argument: *mut PyObject,
) -> c_int {
    // SAFETY: the interpreter calls this with the GIL and live objects. The hook may remove itself,
    // so it is held meanwhile.
    unsafe {
        ffi::Py_IncRef(hook);
        let result = ffi::PyObject_CallFunctionObjArgs(hook, frame, null_mut::<PyObject>());
        ffi::Py_DecRef(hook);
        ffi::Py_DecRef(result);
        -c_int::from(result.is_null())
    }
}

/// One of the interpreter's functions that its stable interface lacks.
fn function(name: &CStr) -> PyResult<*mut c_void> {
    // SAFETY: it only looks a name up.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
        .filter(|found| !found.is_null())
        .ok_or_else(|| PyRuntimeError::new_err(format!("this Python has no {name:?}")))
}

/// Has each other thread call `hook(frame)` as it goes, until it calls `sys.settrace`. It is for
/// Python 3.10 and 3.11.
#[pyfunction]
pub fn trace_other_threads(hook: &Bound<'_, PyAny>) -> PyResult<()> {
    // SAFETY: the types are those of both versions' headers. A thread leaves the list only while it
    // has the GIL, which this keeps.
    unsafe {
        let first = transmute::<*mut c_void, First>(function(c"PyInterpreterState_ThreadHead")?);
        let next = transmute::<*mut c_void, Next>(function(c"PyThreadState_Next")?);
        let set_trace = transmute::<*mut c_void, SetTrace>(function(c"_PyEval_SetTrace")?);
        let mut thread = first(ffi::PyInterpreterState_Get());
        while !thread.is_null() {
            if thread != ffi::PyThreadState_Get() && set_trace(thread, step, hook.as_ptr()) != 0 {
                return Err(PyErr::fetch(hook.py()));
            }
            thread = next(thread);
        }
    }
    Ok(())
}
