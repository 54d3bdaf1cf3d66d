//! The backend over the CUDA driver, 12.0 or newer, which is loaded at run time.

mod allocations;
mod driver;
mod executable;
mod loader;
mod log;
mod modules;
mod nodes;
pub mod sys;
mod topology;

use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;

use self::loader::{Calls, Pushed};
use self::sys::*;
use crate::gpu::{self, Builtins, Reaper, call};
use crate::parts::{Conditionals, Graphs};
use crate::{
    BackendKind, Capabilities, Conditional, DeviceInfo, Driver, Failure, RawStream, Result,
};

/// How many CUDA devices there are. With none, the driver usually answers [`Failure::NoDevice`].
pub fn device_count() -> Result<usize> {
    let (calls, mut count) = (Calls { api: api()? }, 0);
    call!(calls, cuDeviceGetCount(&mut count))?;
    Ok(count as usize)
}

/// The driver of a device's primary context, which the CUDA runtime and its libraries use too.
///
/// # Safety
///
/// The caller keeps the promises in the crate's documentation.
pub unsafe fn open(ordinal: usize) -> Result<Arc<dyn Driver>> {
    // The context is never released, since threads are left with it current. So each context
    // keeps one driver, and compiles the control kernels once. A reset gives it a new id.
    static OPENED: Mutex<Vec<(u64, Arc<Cuda>)>> = Mutex::new(Vec::new());

    gpu::check_ordinal("cuDeviceGet", ordinal, device_count()?)?;
    let (calls, mut device, mut context, mut id) = (Calls { api: api()? }, 0, 0, 0);
    call!(calls, cuDeviceGet(&mut device, ordinal as i32))?;
    call!(calls, cuDevicePrimaryCtxRetain(&mut context, device))?;
    call!(calls, cuCtxGetId(context, &mut id))?;

    let mut opened = OPENED.lock();
    if let Some((_, cuda)) = opened.iter().find(|(known, _)| *known == id) {
        return Ok(cuda.clone());
    }
    let cuda = Arc::new(Cuda::new(calls, ordinal, device, context)?);
    opened.push((id, cuda.clone()));
    Ok(cuda)
}

/// The device of a stream. For a default stream it is that of the thread's current context, or 0.
///
/// # Safety
///
/// `stream` is a live CUDA stream.
pub unsafe fn stream_ordinal(stream: RawStream) -> Result<usize> {
    let (calls, mut context, mut device) = (Calls { api: api()? }, 0, 0);
    if stream.0 <= 2 {
        call!(calls, cuCtxGetCurrent(&mut context))?;
    } else {
        // Unlike cuStreamGetDevice, this is allowed during a capture.
        call!(calls, cuStreamGetCtx(stream, &mut context))?;
    }
    if context == 0 {
        return Ok(0);
    }
    let _scope = calls.push(context)?;
    call!(calls, cuCtxGetDevice(&mut device))?;
    for ordinal in 0..device_count()? {
        let mut candidate = 0;
        call!(calls, cuDeviceGet(&mut candidate, ordinal as i32))?;
        if candidate == device {
            return Ok(ordinal);
        }
    }
    Err(gpu::refusal("cuCtxGetDevice", Failure::NoDevice, "no such device", "it has no ordinal"))
}

struct Cuda {
    api: &'static Api,
    context: CUcontext,
    info: DeviceInfo,
    /// The plain form, then the steering form.
    builtins: [OnceLock<Builtins>; 2],
    loading: Mutex<()>,
    /// The modules that are `CUlibrary` handles, which compile without holding the context's lock.
    libraries: Mutex<Vec<crate::RawModule>>,
    reaper: Reaper,
    pinned_block: Once,
    has_shared_memory_mode: OnceLock<bool>,
}

impl Cuda {
    fn new(
        calls: Calls<'static>,
        ordinal: usize,
        device: CUdevice,
        context: CUcontext,
    ) -> Result<Self> {
        let attribute = |attribute| {
            let mut value = 0;
            call!(calls, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
        };
        let (mut version, mut name) = (0, [0_u8; 256]);
        call!(calls, cuDriverGetVersion(&mut version))?;
        call!(calls, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        let info = DeviceInfo {
            backend: BackendKind::Cuda,
            ordinal,
            name: gpu::text(&name),
            driver: loader::describe_version(version),
            sm: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ptx_isa: newest_isa(version),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            threads_per_multiprocessor: attribute(
                CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
            )?,
            // %globaltimer counts nanoseconds.
            clock_khz: 1_000_000,
            capabilities: Capabilities::default(),
        };
        let mut cuda = Self {
            api: calls.api,
            context,
            info,
            builtins: Default::default(),
            loading: Mutex::new(()),
            libraries: Mutex::default(),
            reaper: Reaper::default(),
            pinned_block: Once::new(),
            has_shared_memory_mode: OnceLock::new(),
        };
        // Older drivers do not know the attribute, and have no use for it.
        let is_shared = version >= 12060 && attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED)? != 0;
        cuda.info.capabilities = cuda.probe(version, is_shared)?;
        Ok(cuda)
    }

    /// `is_shared` says whether MPS shares the device among processes.
    fn probe(&self, version: i32, is_shared: bool) -> Result<Capabilities> {
        let conditional_nodes = version >= 12040 && self.accepts(Conditional::While)?;
        Ok(Capabilities {
            conditional_nodes,
            switch_nodes: conditional_nodes
                && version >= 12080
                && self.accepts(Conditional::Switch(2))?,
            cooperative_bodies: conditional_nodes && version >= 12060 && !is_shared,
            // One module holds the kernels that steer both kinds of node.
            switchable_nodes: conditional_nodes,
            early_launch: self.info.sm >= 90 && self.api.cuGraphAddDependencies_v2.is_some(),
            capture_to_graph: self.api.cuStreamBeginCaptureToGraph.is_some(),
            update: true,
        })
    }

    /// Whether the driver lets a graph have a conditional node of this kind.
    fn accepts(&self, kind: Conditional) -> Result<bool> {
        let graph = self.graph_create()?;
        let added = self
            .condition_create(graph, None)
            .and_then(|handle| self.add_conditional(graph, &[], handle, kind));
        self.graph_destroy(graph)?;
        match added {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.failure, Failure::OutOfMemory | Failure::ContextLost) => {
                Err(error)
            }
            Err(_) => Ok(false),
        }
    }

    /// Whether a stream's work runs in our context, or in a green context, which is a part of it.
    fn owns(&self, stream: RawStream) -> Result<bool> {
        // SAFETY: whoever opened the driver vouches for the stream.
        let is_of_device = || Ok(unsafe { stream_ordinal(stream) }? == self.info.ordinal);
        let (mut context, mut green) = (0, 0);
        if stream <= RawStream::PER_THREAD {
            // A default stream is that of the current context. With another device's current, it
            // is taken to mean ours.
            call!(self, cuCtxGetCurrent(&mut context))?;
            return Ok(context == 0 || context == self.context || !is_of_device()?);
        }
        let _scope = self.enter()?;
        call!(self, cuStreamGetCtx(stream, &mut context))?;
        if context != self.context && self.api.cuStreamGetGreenCtx.is_some() {
            call!(self, optional cuStreamGetGreenCtx(stream, &mut green))?;
        }
        Ok(context == self.context || green != 0 && is_of_device()?)
    }

    #[inline]
    fn check(&self, call: &'static str, code: Status) -> Result<()> {
        Calls { api: self.api }.check(call, code)
    }

    /// Makes our context current: for good on a thread that has none, as the CUDA runtime does,
    /// and otherwise until the result is dropped.
    #[inline]
    fn enter(&self) -> Result<Option<Pushed<'static>>> {
        let mut current = 0;
        call!(self, cuCtxGetCurrent(&mut current))?;
        if current == self.context {
            Ok(None)
        } else if current == 0 {
            call!(self, cuCtxSetCurrent(self.context)).map(|()| None)
        } else {
            Calls { api: self.api }.push(self.context).map(Some)
        }
    }
}

/// The newest PTX ISA that a driver of this version loads.
fn newest_isa(version: i32) -> Option<(u32, u32)> {
    match (version / 1000, (version % 1000 / 10) as u32) {
        (12, minor @ 0..=5) => Some((8, minor)),
        (12, minor @ 6..=9) => Some((8, minor - 1)),
        (13, minor) => Some((9, minor)),
        _ => None,
    }
}

#[test]
fn each_driver_takes_the_isa_of_its_toolkit() {
    let found = [12040, 12060, 12090, 13000, 13020, 13040, 14000].map(newest_isa);
    let known = [(8, 4), (8, 5), (8, 8), (9, 0), (9, 2), (9, 4)].map(Some);
    assert_eq!((&found[..6], found[6]), (&known[..], None));
}
