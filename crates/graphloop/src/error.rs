//! One error type, which says what happened, where, and what to do.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use graphloop_driver::{DriverError, Failure};

use crate::location::Location;

/// The result of a call to this library.
pub type Result<T> = std::result::Result<T, Error>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no driver, it is too old, or there is no such device.
    Unavailable,
    /// The device cannot do what was asked for, such as a lowering.
    Unsupported,
    /// An argument is wrong.
    InvalidArgument,
    /// A rule of recording was broken.
    Capture,
    /// A module did not load, or lacks a kernel.
    Module,
    /// Memory ran out.
    OutOfMemory,
    /// A kernel faulted. Every later call on the device fails.
    ContextLost,
    /// Any other driver call failed.
    Driver,
    /// A body returned an error of its own: see [`Error::other`].
    Other,
    /// A cancel or a timeout ended a launch's wait for its turn, so that nothing was enqueued.
    Cancelled,
}

/// A failure. When one leads to others, this is the first.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// let flag = stream.upload(&[1u8])?;
/// let reads = |s: &graphloop::Stream| s.read(&flag).map(drop);
/// let error = stream.capture(|s| s.if_then("contacts", &flag, reads)).unwrap_err();
/// assert_eq!(error.kind(), graphloop::ErrorKind::Capture);
/// assert_eq!(error.path(), [r#"if "contacts""#]);
/// // The stream is still usable.
/// assert_eq!(stream.read(&flag)?, [1]);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    /// Its place among the process's errors.
    serial: u64,
    /// What was being done, and from which line.
    during: Option<(&'static str, Location)>,
    path: Vec<String>,
    driver: Option<DriverError>,
    cause: Option<String>,
    remedy: Option<&'static str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Wraps an error of your own, so that a body can return it. It stays available as
    /// [`source`](std::error::Error::source).
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let source: Arc<dyn std::error::Error + Send + Sync> = error.into().into();
        let mut error = Self::new(ErrorKind::Other, source.to_string());
        error.0.source = Some(source);
        error
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver call that failed, if one did.
    pub fn call(&self) -> Option<&str> {
        self.0.driver.as_ref().map(|error| error.call)
    }

    /// The driver's code, and its name for it.
    pub fn code(&self) -> Option<(i32, &str)> {
        self.0.driver.as_ref().map(|error| (error.code, error.name.as_str()))
    }

    /// The constructs around the failure, outermost first, each like `while "newton"`.
    pub fn path(&self) -> &[String] {
        &self.0.path
    }

    /// The file and line of the call that failed.
    pub fn location(&self) -> Option<(&str, u32)> {
        self.0.during.as_ref().map(|(_, location)| (&*location.file, location.line))
    }

    fn of(kind: ErrorKind) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (serial, path) = (MADE.fetch_add(1, Ordering::Relaxed), Vec::new());
        let (during, driver, cause, remedy, source) = (None, None, None, None, None);
        Self(Box::new(Details { kind, serial, during, path, driver, cause, remedy, source }))
    }

    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self::of(kind).because(cause)
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, cause)
    }

    pub(crate) fn capture(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Capture, cause)
    }

    pub(crate) fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    pub(crate) fn because(mut self, cause: impl Into<String>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    pub(crate) fn remedy(mut self, remedy: &'static str) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    /// Says what was being done, unless a call further in has said so.
    pub(crate) fn during(mut self, action: &'static str, location: &Location) -> Self {
        self.0.during.get_or_insert_with(|| (action, location.clone()));
        self
    }

    /// Puts constructs in front of the path.
    pub(crate) fn within(mut self, outer: impl IntoIterator<Item = String>) -> Self {
        self.0.path.splice(0..0, outer);
        self
    }

    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.0.serial < other.0.serial
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.0.driver.as_ref().map(|error| error.failure)
    }

    pub(crate) fn is_of_stale_event(&self) -> bool {
        self.0.driver.as_ref().is_some_and(DriverError::is_of_stale_event)
    }

    /// The cause alone, on one line.
    pub(crate) fn brief(&self) -> String {
        let driver = self.0.driver.as_ref().map(ToString::to_string);
        self.0.cause.clone().or(driver).unwrap_or_default()
    }
}

#[doc(hidden)]
impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let (kind, remedy) = advice(error.failure);
        let remedy = if error.is_of_stale_event() { STALE_EVENT_REMEDY } else { remedy };
        let mut this = Self::of(kind).remedy(remedy);
        this.0.driver = Some(error);
        this
    }
}

pub(crate) const STALE_EVENT_REMEDY: &str = "Each control call, and the end of each body, begins a new \
    capture, which cannot wait for an event from before it. Leave that wait out if the event's work \
    is on this stream or was joined to it, since that comes first anyway. Otherwise wait before \
    recording.";

fn advice(failure: Failure) -> (ErrorKind, &'static str) {
    match failure {
        Failure::NoDriver => (
            ErrorKind::Unavailable,
            "Install the GPU's driver, or name its library in GRAPHLOOP_CUDA_LIBRARY or \
             GRAPHLOOP_HIP_LIBRARY. The cpu backend needs none.",
        ),
        Failure::DriverTooOld => {
            (ErrorKind::Unavailable, "Upgrade the driver: graphloop needs CUDA 12.0 or HIP 6.0.")
        }
        Failure::NoDevice => (
            ErrorKind::Unavailable,
            "Check the device's number, and that this process can see the GPU.",
        ),
        Failure::OutOfMemory => {
            (ErrorKind::OutOfMemory, "Drop buffers and graphs that are not needed, and try again.")
        }
        Failure::BadImage => {
            (ErrorKind::Module, "Compile the module for this GPU and this driver's version.")
        }
        Failure::NotFound => {
            (ErrorKind::Module, "Check the name. C++ mangles it unless it is `extern \"C\"`.")
        }
        Failure::CaptureUnsupported => {
            (ErrorKind::Capture, "This call is not allowed while recording. Make it beforehand.")
        }
        Failure::CaptureInvalidated => (
            ErrorKind::Capture,
            "The usual causes are a synchronize, a blocking copy (reading a value on the host), a \
             plain allocation or free, and a library's first call. Warm up before recording, and \
             call checkpoint() between your calls to find the one.",
        ),
        Failure::CaptureUnjoined => (
            ErrorKind::Capture,
            "A fork is still open. Join every forked stream before each control call, and before \
             the end of each body and of the capture.",
        ),
        Failure::ContextLost => (
            ErrorKind::ContextLost,
            "A kernel faulted, and the context is lost: every later call on this device fails \
             until the process restarts. Run the same calls outside a capture, under \
             compute-sanitizer, to find the kernel.",
        ),
        Failure::NotSupported => {
            (ErrorKind::Unsupported, "`graphloop doctor` lists what this driver can do.")
        }
        Failure::NodeRefused => (ErrorKind::Unsupported, "Try the host lowering."),
        Failure::Other => (
            ErrorKind::Driver,
            "Check the call's arguments. `graphloop doctor` shows the state of the driver.",
        ),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { during, path, driver, cause, remedy, .. } = &*self.0;
        let heading = during.as_ref().map(|(action, location)| match path.as_slice() {
            [] => format!("{action} failed ({location})"),
            path => format!("{action} failed in {} ({location})", path.join(" > ")),
        });
        let lines = [
            heading,
            driver.as_ref().map(ToString::to_string),
            cause.clone(),
            remedy.map(Into::into),
        ];
        f.write_str(&lines.into_iter().flatten().collect::<Vec<_>>().join("\n  "))
    }
}

// `main` and `unwrap` print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
