//! The boundary that every call crosses: its source line, its status and its error message.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use graphloop::{Error, ErrorKind, internal};

use crate::arguments::{Text, c_string};

/// What a call returns: `GRAPHLOOP_OK` or an error. Later releases may add errors.
pub type graphloop_status = i32;

/// Success.
pub const GRAPHLOOP_OK: graphloop_status = 0;
/// There is no driver, it is too old, or there is no such device.
pub const GRAPHLOOP_ERROR_UNAVAILABLE: graphloop_status = 1;
/// The device cannot do what was asked for, such as a lowering.
pub const GRAPHLOOP_ERROR_UNSUPPORTED: graphloop_status = 2;
/// An argument is wrong.
pub const GRAPHLOOP_ERROR_INVALID_ARGUMENT: graphloop_status = 3;
/// A rule of recording was broken.
pub const GRAPHLOOP_ERROR_CAPTURE: graphloop_status = 4;
/// A module did not load, or lacks a kernel.
pub const GRAPHLOOP_ERROR_MODULE: graphloop_status = 5;
/// Memory ran out.
pub const GRAPHLOOP_ERROR_OUT_OF_MEMORY: graphloop_status = 6;
/// A kernel faulted. Every later call on the device fails.
pub const GRAPHLOOP_ERROR_CONTEXT_LOST: graphloop_status = 7;
/// Any other driver call failed.
pub const GRAPHLOOP_ERROR_DRIVER: graphloop_status = 8;
/// A body failed for a reason of its own.
pub const GRAPHLOOP_ERROR_OTHER: graphloop_status = 9;
/// A bug in graphloop.
pub const GRAPHLOOP_ERROR_INTERNAL: graphloop_status = 10;
/// A cancel or a timeout ended a launch's wait for its turn, so that nothing was enqueued.
pub const GRAPHLOOP_ERROR_CANCELLED: graphloop_status = 11;

const KINDS: [(graphloop_status, ErrorKind); 10] = [
    (GRAPHLOOP_ERROR_UNAVAILABLE, ErrorKind::Unavailable),
    (GRAPHLOOP_ERROR_UNSUPPORTED, ErrorKind::Unsupported),
    (GRAPHLOOP_ERROR_INVALID_ARGUMENT, ErrorKind::InvalidArgument),
    (GRAPHLOOP_ERROR_CAPTURE, ErrorKind::Capture),
    (GRAPHLOOP_ERROR_MODULE, ErrorKind::Module),
    (GRAPHLOOP_ERROR_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
    (GRAPHLOOP_ERROR_CONTEXT_LOST, ErrorKind::ContextLost),
    (GRAPHLOOP_ERROR_DRIVER, ErrorKind::Driver),
    (GRAPHLOOP_ERROR_OTHER, ErrorKind::Other),
    (GRAPHLOOP_ERROR_CANCELLED, ErrorKind::Cancelled),
];

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) enum Failure {
    /// The core has said where it happened, and failed the thread's capture with it.
    Located(Error),
    Bare(ErrorKind, String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.location() {
            Some(_) => Self::Located(error),
            None => Self::Bare(error.kind(), error.to_string()),
        }
    }
}

pub(crate) fn invalid(cause: impl Into<String>) -> Failure {
    Failure::Bare(ErrorKind::InvalidArgument, cause.into())
}

struct LastError {
    status: graphloop_status,
    error: Error,
    message: CString,
    driver_call: Option<CString>,
}

thread_local! {
    static NEXT_CALL: Cell<Option<(Text, u32)>> = const { Cell::new(None) };
    static LAST_ERROR: RefCell<Option<LastError>> = const { RefCell::new(None) };
    static ERRORS: Cell<u64> = const { Cell::new(0) };
}

/// Runs the work of an exported function, which must be the one that `work` is written in.
pub(crate) fn call<F: FnOnce() -> Result>(work: F) -> graphloop_status {
    let name = type_name::<F>().rsplit("::").find(|part| part.starts_with("graphloop_"));
    let name = name.unwrap_or("a C function");
    let place = NEXT_CALL.take();
    let place = place.as_ref().and_then(|(file, line)| Some((file.get("file").ok()?, *line)));
    let action = if place.is_some() && name != "graphloop_fail" { name } else { "the call" };
    let (file, line) = place.unwrap_or((name, 0));
    let locate = |failure| match failure {
        Failure::Located(error) => error,
        Failure::Bare(kind, cause) => internal::fail(kind, action, cause),
    };
    let work = || internal::with_location(file, line, || work().map_err(locate));
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => GRAPHLOOP_OK,
        Ok(Err(error)) => {
            let known = KINDS.iter().find(|(_, kind)| *kind == error.kind());
            remember(known.map_or(GRAPHLOOP_ERROR_OTHER, |(status, _)| *status), error)
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            let error = Error::other(format!("{name} met a bug in graphloop: {text}"));
            remember(GRAPHLOOP_ERROR_INTERNAL, error)
        }
    }
}

pub(crate) fn remember(status: graphloop_status, error: Error) -> graphloop_status {
    let (message, driver_call) = (c_string(&error.to_string()), error.call().map(c_string));
    ERRORS.set(ERRORS.get() + 1);
    _ = LAST_ERROR
        .try_with(|last| last.replace(Some(LastError { status, error, message, driver_call })));
    status
}

fn last_error<T>(read: impl FnOnce(&LastError) -> Option<T>) -> Option<T> {
    LAST_ERROR.try_with(|last| last.borrow().as_ref().and_then(read)).ok().flatten()
}

/// Runs a caller's function. If it hands on the status of a call that it made, the result is that
/// call's error.
pub(crate) fn call_back(
    what: &str,
    function: impl FnOnce() -> graphloop_status,
) -> graphloop::Result<()> {
    let errors = ERRORS.get();
    let status = function();
    if status == GRAPHLOOP_OK {
        return Ok(());
    }
    let is_its = |last: &LastError| last.status == status && ERRORS.get() != errors;
    let handed_on = last_error(|last| is_its(last).then(|| last.error.clone()));
    Err(handed_on.unwrap_or_else(|| Error::other(format!("the {what} returned {status}"))))
}

/// The release of the library, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The full message of this thread's last error: what happened, where, and what to do. It is empty
/// if there has been none, and lives until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_error_message() -> *const c_char {
    last_error(|last| Some(last.message.as_ptr())).unwrap_or(c"".as_ptr())
}

/// The driver call that caused this thread's last error, or NULL. It lives as long as the message.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_error_driver_call() -> *const c_char {
    last_error(|last| Some(last.driver_call.as_ref()?.as_ptr())).unwrap_or(ptr::null())
}

/// The driver's code for this thread's last error, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_error_driver_code() -> i32 {
    last_error(|last| Some(last.error.code()?.0)).unwrap_or(0)
}

/// Makes an error of your own, for a body or a host kernel to return. As with any other, this
/// thread's capture fails with it.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_fail(status: graphloop_status, message: Text) -> graphloop_status {
    call(|| {
        let known = KINDS.iter().find(|(known, _)| *known == status);
        let (_, kind) =
            known.ok_or_else(|| invalid(format!("{status} is no status to fail with")))?;
        Err(Failure::Bare(*kind, message.lossy("message")?))
    })
}

/// Gives the source line of this thread's next call that returns a status, for errors and plans.
/// `file` must live until then. `GRAPHLOOP_HERE` and graphloop.hpp call this for you.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_at(file: Text, line: u32) {
    NEXT_CALL.set(Some((file, line)));
}
