//! Streams, and the two ways that a call reaches one: as work to enqueue, or as a wait.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use graphloop_driver::{CaptureState, RawStream};

use super::recording::{self, Recording};
use super::{Device, Lent, Owned, Wait};
use crate::location::Location;
use crate::{Error, Result};

/// A queue of work on a device. During a capture its work is recorded; otherwise it runs. Clones
/// are the same stream.
///
/// ```
/// let stream = graphloop::Device::auto().stream()?;
/// let (x, y) = (stream.upload(&[1u32, 2, 3])?, stream.zeros(3)?);
/// stream.copy(&y, &x)?;
/// assert_eq!(stream.read(&y)?, [1, 2, 3]);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    device: Device,
    raw: RawStream,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Device {
    /// Creates a stream that does not synchronize with the default stream.
    ///
    /// # Errors
    ///
    /// If the driver fails.
    #[track_caller]
    pub fn stream(&self) -> Result<Stream> {
        recording::blame("creating a stream", &Location::caller(), || {
            self.check_process()?;
            let owned = self.with_places(1, || self.new_stream())?;
            Ok(Stream { device: self.clone(), raw: owned.raw(), _owner: Arc::new(owned) })
        })
    }
}

impl Stream {
    /// Wraps a `CUstream`, `cudaStream_t` or `hipStream_t`. `owner` lives as long as the wrapper.
    ///
    /// # Errors
    ///
    /// If the stream belongs to another device.
    ///
    /// # Safety
    ///
    /// The stream stays valid as long as `owner` lives. If someone else captures it, whatever is
    /// enqueued outside this library's control calls must outlive their graph.
    #[track_caller]
    pub unsafe fn from_raw(
        device: &Device,
        raw: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let raw = RawStream(raw as usize);
        recording::blame("importing a stream", &Location::caller(), || {
            device.check_process()?;
            if !device.driver().stream_is_ours(raw)? {
                let cause =
                    format!("the stream belongs to another device or context than {device:?}");
                return Err(Error::invalid(cause).remedy(
                    "Open the device that made the stream, and make it in that device's primary \
                     context, as the CUDA runtime does. One from cuCtxCreate cannot be used.",
                ));
            }
            Ok(Self { device: device.clone(), raw, _owner: Arc::new(Lent::new(owner)) })
        })
    }

    /// The driver's handle, for other libraries. Whatever they enqueue during a capture is recorded.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.0 as *mut c_void
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for all its work.
    ///
    /// # Errors
    ///
    /// During a capture, or if a kernel faulted.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.blocking("synchronize", &Location::caller(), || self.drain())?;
        self.device.collect();
        Ok(())
    }

    /// Makes later work on this stream wait for the work that `other` has so far.
    ///
    /// During a capture, `side.wait_for(&main)` forks and `main.wait_for(&side)` joins. Join before
    /// the next control call.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let side = stream.device().stream()?;
    /// let (x, y) = (stream.zeros::<i32>(1)?, stream.zeros::<i32>(1)?);
    /// let graph = stream.capture(|s| {
    ///     side.wait_for(s)?; // Forks.
    ///     side.fill(&x, 1)?;
    ///     s.fill(&y, 2)?;
    ///     s.wait_for(&side) // Joins.
    /// })?;
    /// graph.launch(&stream)?;
    /// assert_eq!([stream.read(&x)?, stream.read(&y)?], [[1], [2]]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `other` is of another device, or is no part of this thread's capture.
    #[track_caller]
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        other.enqueue("wait_for", &Location::caller(), |_| {
            self.device.check_same("the other stream", &other.device)?;
            let driver = self.device.driver();
            let event = Owned::new(&self.device, driver.event_create(false)?);
            driver.event_record(event.raw(), other.raw)?;
            Ok(driver.stream_wait(self.raw, event.raw())?)
        })
    }

    /// Keeps `value` as long as the graph that is being recorded, for what other libraries' kernels
    /// use. Outside a capture it is dropped at once.
    ///
    /// # Errors
    ///
    /// If the capture has failed.
    #[track_caller]
    pub fn keep_alive(&self, value: impl Any + Send + Sync) -> Result<()> {
        let value = Lent::new(value);
        self.enqueue("keep_alive", &Location::caller(), |recording| {
            if let Some(recording) = recording {
                recording.keep(Arc::new(value));
            }
            Ok(())
        })
    }

    pub(crate) fn raw(&self) -> RawStream {
        self.raw
    }

    pub(crate) fn is(&self, other: &Stream) -> bool {
        self.raw == other.raw && self.device == other.device
    }

    /// Runs calls that enqueue work, with the capture that records them, if there is one.
    #[inline]
    pub(crate) fn enqueue<T>(
        &self,
        action: &'static str,
        location: &Location,
        calls: impl FnOnce(Option<&dyn Recording>) -> Result<T>,
    ) -> Result<T> {
        let find = || self.device.check_process().and_then(|()| recording::of(self));
        match recording::blame(action, location, find)? {
            Some(recording) => recording.attempt(location, || calls(Some(&**recording))),
            None => calls(None).map_err(|error| error.during(action, location)),
        }
    }

    /// Runs calls that cannot be recorded, and waits for them.
    pub(crate) fn blocking<T>(
        &self,
        action: &'static str,
        location: &Location,
        calls: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        recording::blame(action, location, || {
            let driver = self.device.driver();
            self.device.check_process()?;
            recording::refuse_wait(action)?;
            if driver.capture_state(self.raw)? != CaptureState::Idle {
                return Err(recording::cannot_wait(action));
            }
            if self.device.has_launches() {
                self.drain()?;
            }
            // The calls may have lent host memory to the stream, so wait even if they failed.
            let result = calls();
            let waited = driver.stream_synchronize(self.raw);
            let value = result?;
            waited?;
            Ok(value)
        })
    }

    /// If the user can interrupt, waits for the work so far, since the driver's waits cannot be.
    fn drain(&self) -> Result<()> {
        if Wait::is_interruptible() {
            let done = |_| Ok(self.device.driver().stream_done(self.raw)?.then_some(()));
            Wait::new(&self.device, Some(self.raw), None).spinning().until(done)?;
        }
        Wait::check()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} of {:?})", self.raw.0, self.device)
    }
}
