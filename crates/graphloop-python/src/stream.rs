//! Streams, and the devices behind them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use graphloop::internal::driver::control::Span;
use graphloop::internal::driver::{CaptureMode, CaptureState, RawStream, cuda, hip};
use graphloop::internal::{self, Captured};
use graphloop::{Backend, Device, ErrorKind, Pod, Profile, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::allocations::Allocations;
use crate::calls::Host;
use crate::error::{Line, invalid, library, library_at};
use crate::foreign::Memory;
use crate::interpreter::{Detached, Held};

/// Found without opening a device, which would take memory on a GPU that this process may not use.
static GPU_BACKEND: LazyLock<Option<Backend>> = LazyLock::new(|| {
    let cuda = cuda::device_count().is_ok_and(|count| count > 0).then_some(Backend::Cuda);
    cuda.or_else(|| hip::device_count().is_ok_and(|count| count > 0).then_some(Backend::Hip))
});
/// Devices stay open, since each holds the control kernels and the adopted kernels.
static GPUS: LazyLock<Mutex<HashMap<usize, Device>>> = LazyLock::new(Mutex::default);
static CPUS: LazyLock<Mutex<HashMap<Profile, Arc<Host>>>> = LazyLock::new(Mutex::default);

fn gpu(ordinal: usize) -> Result<Device> {
    let Some(backend) = *GPU_BACKEND else {
        let cause = Device::auto().why().unwrap_or_default().into();
        return Err(internal::fail(ErrorKind::Unavailable, "opening the device", cause));
    };
    let mut open = GPUS.lock();
    if let Some(device) = open.get(&ordinal) {
        return Ok(device.clone());
    }
    Ok(open.entry(ordinal).or_insert(Device::open(backend, ordinal)?).clone())
}

pub fn forget_cpu_devices() {
    CPUS.try_lock().iter_mut().for_each(|open| open.drain().for_each(std::mem::forget));
}

/// Whether there is a GPU with a driver that graphloop can use.
#[pyfunction]
pub fn has_gpu(py: Python<'_>) -> bool {
    py.detach(|| GPU_BACKEND.is_some())
}

/// A stream of the cpu backend, where NumPy arrays are memory and `call` functions are kernels.
///
/// It has the features and rules of the driver that `profile` names: "cuda-12.2", "cuda-12.4",
/// "cuda-12.8" or "hip". The streams of one profile are of one device.
#[pyfunction]
#[pyo3(signature = (profile = "cuda-12.8"))]
pub fn cpu_stream(py: Python<'_>, profile: &str) -> PyResult<Stream> {
    library(py, || {
        let (profile, mut open) = (profile.parse()?, CPUS.lock());
        let host = match open.get(&profile) {
            Some(host) => host.clone(),
            None => open.entry(profile).or_insert(Host::new(Device::cpu(profile))?).clone(),
        };
        Stream::of_host(host)
    })
}

#[pyfunction]
pub fn gpu_stream(py: Python<'_>, ordinal: usize) -> PyResult<Stream> {
    library(py, || Ok(Stream::new(gpu(ordinal)?.stream()?, None)))
}

#[pyfunction]
pub fn import_stream(
    py: Python<'_>,
    handle: usize,
    ordinal: Option<usize>,
    owner: Py<PyAny>,
) -> PyResult<Stream> {
    let owner = Held::new(owner);
    library(py, || {
        let ordinal = match (ordinal, *GPU_BACKEND) {
            // SAFETY: the user passed this as a stream.
            (None, Some(Backend::Cuda)) => unsafe { cuda::stream_ordinal(RawStream(handle)) }?,
            _ => ordinal.unwrap_or(0),
        };
        // SAFETY: the user passed this as a stream, and its owner is kept.
        let stream = unsafe { graphloop::Stream::from_raw(&gpu(ordinal)?, handle as _, owner) }?;
        Ok(Stream::new(stream, None))
    })
}

/// A queue of work on a device.
#[pyclass(frozen, weakref, module = "graphloop")]
pub struct Stream {
    pub inner: Detached<graphloop::Stream>,
    /// Present on the cpu backend.
    pub host: Option<Detached<Arc<Host>>>,
}

impl Stream {
    fn new(stream: graphloop::Stream, host: Option<Arc<Host>>) -> Self {
        Self { inner: Detached::new(stream), host: host.map(Detached::new) }
    }

    pub fn of_host(host: Arc<Host>) -> Result<Self> {
        Ok(Self::new(host.device.stream()?, Some(host)))
    }

    fn driver(&self) -> Arc<dyn internal::driver::Driver> {
        // SAFETY: it is only asked about this stream and this thread.
        unsafe { internal::driver_of(self.inner.device()) }
    }
}

#[pymethods]
impl Stream {
    /// "cuda", "hip" or "cpu".
    #[getter]
    fn backend(&self) -> &'static str {
        self.inner.device().backend().name()
    }

    /// Waits for all its work.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        library(py, || self.inner.synchronize())
    }

    fn __cuda_stream__(&self, py: Python<'_>) -> PyResult<(u32, usize)> {
        match self.host {
            Some(_) => library(py, || Err(invalid("a cpu stream has no handle that a GPU knows"))),
            None => Ok((0, self._handle())),
        }
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.inner)
    }

    #[getter]
    fn _handle(&self) -> usize {
        self.inner.as_raw() as usize
    }

    #[getter]
    fn _ordinal(&self) -> usize {
        self.inner.device().ordinal()
    }

    #[getter]
    fn _device_name(&self) -> &str {
        self.inner.device().name()
    }

    /// Calls `function`, which may wait for the whole device, unless a launch is under way.
    fn _if_idle(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<bool> {
        let call = || Python::attach(|py| function.call0(py));
        Ok(py.detach(|| internal::if_idle(self.inner.device(), call)).transpose()?.is_some())
    }

    fn _wait_for(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        library(py, || self.inner.wait_for(&other.inner))
    }

    fn _is_captured(&self, py: Python<'_>) -> PyResult<bool> {
        // Asking about the legacy default stream is an error while a blocking stream is captured.
        Ok(!RawStream(self._handle()).is_legacy_default()
            && library(py, || internal::captured(&self.inner))? != Captured::No)
    }

    fn _capture_id(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        library(py, || match self.driver().capture_state(RawStream(self._handle()))? {
            CaptureState::Active { id, .. } => Ok(Some(id)),
            _ => Ok(None),
        })
    }

    /// Sets which calls this thread may make during captures, and returns the earlier mode. Without
    /// a mode it allows them all.
    fn _swap_capture_mode(&self, py: Python<'_>, mode: Option<usize>) -> PyResult<usize> {
        const MODES: [CaptureMode; 3] =
            [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
        let mode = mode.and_then(|mode| MODES.get(mode).copied()).unwrap_or(CaptureMode::Relaxed);
        library(py, || Ok(self.driver().swap_capture_mode(mode)? as usize))
    }

    /// Fills device memory with `count` elements of `width` bytes.
    fn _fill(
        &self,
        py: Python<'_>,
        to: u64,
        value: u64,
        width: usize,
        count: usize,
    ) -> PyResult<()> {
        fn fill<T: Pod>(s: &graphloop::Stream, to: u64, value: T, count: usize) -> Result<()> {
            // SAFETY: the package passes the extent of an array, which its framework keeps.
            s.fill(&unsafe { graphloop::Buffer::from_raw(s.device(), to, count, ()) }, value)
        }
        library(py, || match width {
            2 => fill(&self.inner, to, value as u16, count),
            4 => fill(&self.inner, to, value as u32, count),
            8 => fill(&self.inner, to, value, count),
            _ => Err(invalid(format!("a fill has no element of {width} bytes"))),
        })
    }

    /// Enqueues copies, each of a target, a source and a size. Errors name the line `at`.
    fn _copy(&self, at: Line<'_>, spans: Vec<(u64, u64, u64)>) -> PyResult<()> {
        let spans = spans.into_iter().map(|(to, from, bytes)| Span { to, from, bytes });
        // SAFETY: the package passes the extents of arrays, which their framework keeps for the
        // work of this stream. The targets are its own.
        library_at(at, || unsafe { internal::copy_spans(&self.inner, spans) })
    }

    fn _bound_by(&self, py: Python<'_>, allocations: &Allocations) -> PyResult<()> {
        library(py, || internal::bound_by(&self.inner, &allocations.0))
    }

    fn _allocate(&self, py: Python<'_>, bytes: usize) -> PyResult<Memory> {
        let memory = library(py, || internal::allocate(self.inner.device(), bytes))?;
        Ok(Memory(Detached::new(memory)))
    }
}
