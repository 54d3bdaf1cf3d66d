//! Kernels, their arguments and their launch.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use graphloop_driver::control::Guard;
use graphloop_driver::{Launch, RawFunction};

use super::buffer::Memory;
use super::foreign::Foreign;
use super::{Buffer, Device, Module, Ptx, Stream, TwinKernel};
use crate::location::Location;
use crate::{Error, Result};

/// Dynamic shared memory beyond this must be asked for.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// A kernel of a [`Module`], which it keeps loaded.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<KernelData>);

pub(crate) struct KernelData {
    pub(super) home: Home,
    pub name: String,
    pub function: RawFunction,
    /// The size of each parameter, where the PTX or the driver tells.
    pub parameters: Option<Vec<usize>>,
    /// Otherwise, the sizes of the first recorded launch's arguments, or those that were found when
    /// its twin was made.
    pub launched_with: OnceLock<Vec<usize>>,
    /// Unset until an adopted kernel's twin has been asked for.
    pub(super) twin: OnceLock<std::result::Result<TwinKernel, String>>,
}

/// The module that a kernel is of.
pub(super) enum Home {
    Loaded(Module),
    Foreign(Arc<Foreign>),
}

impl Kernel {
    pub(super) fn new(
        home: Home,
        name: &str,
        function: RawFunction,
        parameters: Option<Vec<usize>>,
        twin: Option<std::result::Result<TwinKernel, String>>,
    ) -> Self {
        let twin = twin.map_or_else(OnceLock::new, OnceLock::from);
        let (name, launched_with) = (name.into(), OnceLock::new());
        Self(Arc::new(KernelData { home, name, function, parameters, launched_with, twin }))
    }

    /// Its name in the module.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn device(&self) -> &Device {
        match &self.0.home {
            Home::Loaded(module) => module.device(),
            Home::Foreign(module) => &module.device,
        }
    }

    /// Its module's PTX, in which it is the entry [`Self::name`].
    pub(crate) fn ptx(&self) -> Option<&Arc<Ptx>> {
        match &self.0.home {
            Home::Loaded(module) => module.ptx(),
            Home::Foreign(module) => Some(&module.ptx),
        }
    }

    /// The size of each parameter, if that is known.
    pub(crate) fn parameters(&self) -> Option<&[usize]> {
        self.0.parameters.as_deref().or(self.0.launched_with.get().map(Vec::as_slice))
    }

    #[inline]
    fn check_arguments(&self, args: &[&[u8]]) -> Result<()> {
        let Some(sizes) = &self.0.parameters else { return Ok(()) };
        let name = self.name();
        if sizes.len() != args.len() {
            let (wanted, given) = (sizes.len(), args.len());
            return Err(Error::invalid(format!("{name} takes {wanted} arguments, not {given}")));
        }
        match sizes.iter().zip(args).enumerate().find(|(_, (size, arg))| **size != arg.len()) {
            None => Ok(()),
            Some((index, (size, arg))) => Err(Error::invalid(format!(
                "argument {index} of {name} has {} bytes, and the kernel takes {size}",
                arg.len()
            ))
            .remedy("Give literals their type: `1.0f32`, `n as u32`.")),
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.name())
    }
}

/// The dimensions of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    pub(crate) is_cooperative: bool,
}

impl Grid {
    /// `blocks` blocks of `threads` threads.
    pub fn new(blocks: u32, threads: u32) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// The same in three dimensions.
    pub fn new_3d(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0, is_cooperative: false }
    }

    /// Enough blocks of `threads` threads for one thread an element, and at least one block.
    pub fn covering(elements: usize, threads: u32) -> Self {
        let blocks = elements.div_ceil(threads.max(1) as usize).max(1);
        // Too many blocks stay too many, so the launch is refused rather than cut short.
        Self::new(blocks.try_into().unwrap_or(u32::MAX), threads)
    }

    /// Gives each block this much dynamic shared memory.
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}

pub(crate) mod sealed {
    pub trait Passed {
        fn bytes(&self) -> &[u8];

        fn memory(&self) -> Option<&std::sync::Arc<super::Memory>> {
            None
        }
    }
}

/// A kernel argument: plain data by value, a [`Buffer`] as its address, or [`GuardArg`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    note = "pass plain data (`Pod`) by value, and an array as a `Buffer`"
)]
pub trait Arg: sealed::Passed {}

#[diagnostic::do_not_recommend]
impl<T: Pod> Arg for T {}
impl<T: Pod> sealed::Passed for T {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T> Arg for Buffer<T> {}
impl<T> sealed::Passed for Buffer<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.address)
    }

    fn memory(&self) -> Option<&Arc<Memory>> {
        Some(&self.memory)
    }
}

/// The argument for the `graphloop::Guard` parameter of a kernel that uses the guard macro of
/// `graphloop/device.cuh`.
#[derive(Clone, Copy, Debug)]
pub struct GuardArg;

impl Arg for GuardArg {}
impl sealed::Passed for GuardArg {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&Guard::MARKER)
    }
}

impl Stream {
    /// Enqueues a kernel. A graph that records it keeps its module and its buffers alive.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// use graphloop::{Grid, Source};
    ///
    /// let source = Source::new().cuda(
    ///     r#"extern "C" __global__ void sum(int* total, const int* x, int n) {
    ///         extern __shared__ int parts[];
    ///         int i = blockIdx.x * blockDim.x + threadIdx.x;
    ///         parts[threadIdx.x] = i < n ? x[i] : 0;
    ///         for (int half = blockDim.x / 2; half > 0; half /= 2) {
    ///             __syncthreads();
    ///             if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    ///         }
    ///         if (threadIdx.x == 0) atomicAdd(total, parts[0]);
    ///     }"#,
    /// );
    /// let sum = stream.device().load(&source)?.kernel("sum")?;
    /// let (total, x) = (stream.zeros::<i32>(1)?, stream.upload(&[3i32; 1000])?);
    /// let grid = Grid::covering(x.len(), 128).shared_bytes(128 * 4);
    /// // SAFETY: these are the kernel's parameters, and it has room for each thread's part.
    /// unsafe { stream.launch(&sum, grid, &[&total, &x, &(x.len() as i32)]) }?;
    /// assert_eq!(stream.read(&total)?, [3000]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the dimensions are out of range, something is of another device, or the arguments differ
    /// from the parameters in number or size, where those are known.
    ///
    /// # Safety
    ///
    /// The arguments are of the types that the kernel takes, it stays within their memory, and it
    /// races with no other work.
    #[track_caller]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &[&dyn Arg]) -> Result<()> {
        self.enqueue("launch", &Location::caller(), |recording| {
            self.device().check_same("the kernel", kernel.device())?;
            let (mut few, mut many) = ([&[][..]; 8], Vec::new());
            let bytes = few.get_mut(..args.len()).unwrap_or_else(|| {
                many.resize(args.len(), &[][..]);
                &mut many
            });
            for (bytes, arg) in bytes.iter_mut().zip(args) {
                *bytes = arg.bytes();
                if let Some(memory) = arg.memory() {
                    self.device().check_same("a buffer", &memory.device)?;
                    recording.inspect(|recording| recording.keep_memory(memory));
                }
            }
            kernel.check_arguments(bytes)?;
            if let Some(recording) = recording {
                kernel.0.launched_with.get_or_init(|| bytes.iter().map(|arg| arg.len()).collect());
                recording.keep_kernel(kernel);
            }

            let (driver, function) = (self.device().driver(), kernel.0.function);
            let Grid { blocks, threads, shared_bytes, is_cooperative } = grid;
            if shared_bytes > DEFAULT_SHARED_BYTES {
                driver.function_allow_shared(function, shared_bytes)?;
            }
            let launch =
                Launch { function, grid: blocks, block: threads, shared_bytes, args: bytes };
            let launched = if is_cooperative {
                driver.launch_cooperative(self.raw(), &launch)
            } else {
                driver.launch(self.raw(), &launch)
            };
            launched.map_err(|error| match error.failure {
                graphloop_driver::Failure::CaptureInvalidated => error.into(),
                _ => Error::from(error).because(format!(
                    "launching {} with {blocks:?} blocks of {threads:?} threads and \
                     {shared_bytes} bytes of shared memory",
                    kernel.name()
                )),
            })
        })
    }
}
