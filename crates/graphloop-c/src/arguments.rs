//! Reading a caller's arguments, and writing its results.

use std::ffi::{CStr, CString, c_char, c_void};
use std::time::Duration;

use crate::call::{Result, invalid};

/// A string argument. Only a caller can make one, and it promises that it is null or ends in a NUL.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn raw(&self, name: &str) -> Result<&CStr> {
        // SAFETY: the caller's promise, which holds for the call that was given the string.
        given((!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }), name)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&str> {
        self.raw(name)?.to_str().map_err(|_| invalid(format!("`{name}` is not UTF-8")))
    }

    /// The string, or `default` for null.
    pub(crate) fn or<'a>(&'a self, default: &'a str, name: &str) -> Result<&'a str> {
        if self.0.is_null() { Ok(default) } else { self.get(name) }
    }

    pub(crate) fn lossy(&self, name: &str) -> Result<String> {
        Ok(self.raw(name)?.to_string_lossy().into_owned())
    }
}

/// Refuses a null argument.
pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("`{name}` is null")))
}

/// Writes a result, if the caller wants it.
pub(crate) fn put<T>(out: Option<&mut T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

/// An array argument, which may be null if it is empty.
///
/// # Safety
///
/// `start` is null or points to `len` elements that live for `'a`.
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    given((!start.is_null()).then_some(()), name)?;
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have {len} elements")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A span of time, where infinity is one that never ends.
pub(crate) fn duration(seconds: f64) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(invalid(format!("`seconds` is {seconds}: it must be 0 or more")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Releases `user`, on any thread, when the library has finished with it.
pub type graphloop_destructor = Option<extern "C" fn(user: *mut c_void)>;

/// A caller's data, which the library owns from the start of the call that takes it.
pub(crate) struct UserData {
    pub pointer: *mut c_void,
    pub destructor: graphloop_destructor,
}

// SAFETY: the header says that the data is used and released on any thread.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            destructor(self.pointer);
        }
    }
}
