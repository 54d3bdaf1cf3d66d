//! What the cuda and hip backends have in common.
//!
//! Each has a table `api` of its driver's calls, a method `check` that turns a result code into an
//! error, and a method `enter` that makes its device current for as long as the result lives.

mod arguments;
mod builtins;
pub(crate) mod declare;
mod errors;
mod image;
mod library;
mod lists;
mod methods;
mod retain;

use std::ffi::CString;

pub(crate) use arguments::{ArgumentPointers, point_to, read_arguments};
pub(crate) use builtins::{Builtins, builtin, load_builtins};
pub(crate) use errors::*;
pub(crate) use image::AlignedImage;
pub(crate) use library::{load_library, symbol};
pub(crate) use lists::{edges, nodes, topology};
pub(crate) use methods::shared_methods;
pub(crate) use retain::Reaper;

use crate::{Failure, Result};

/// Calls `$name` of the backend's table and checks its result. `optional` is for a call that older
/// drivers lack.
macro_rules! call {
    ($this:expr, optional $name:ident($($argument:expr),* $(,)?)) => {
        match $this.api.$name {
            Some(function) => {
                // SAFETY: as below.
                let code = unsafe { function($($argument),*) };
                $this.check(stringify!($name), code)
            }
            None => Err($crate::gpu::unsupported(stringify!($name), "this driver lacks the call")),
        }
    };
    ($this:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $this.check(stringify!($name), $crate::gpu::code!($this, $name($($argument),*)))
    };
}

/// Calls `$name` of the backend's table, and gives its result unchecked.
macro_rules! code {
    ($this:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: the signature is the header's. Whoever opened the driver vouches for handles and
        // addresses, and every other pointer is to a local that outlives the call.
        unsafe { ($this.api.$name)($($argument),*) }
    }};
}

pub(crate) use {call, code};

/// The name of a kernel or a global, for the driver.
pub(crate) fn c_name(call: &'static str, name: &str) -> Result<CString> {
    CString::new(name)
        .map_err(|_| refusal(call, Failure::NotFound, "invalid name", "it holds a NUL byte"))
}

/// The text that a driver wrote into a buffer.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Copies an array that the driver owns.
///
/// # Safety
///
/// `items` is null, or points to `count` values.
pub(crate) unsafe fn copied<T: Copy>(items: *const T, count: usize) -> Vec<T> {
    if items.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(items, count) }.to_vec()
}

/// A slice's pointer, or null if it is empty: drivers refuse a pointer that comes with no count.
pub(crate) fn first<T>(items: &[T]) -> *const T {
    if items.is_empty() { std::ptr::null() } else { items.as_ptr() }
}
