//! The forms that a module's kernels come in.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use graphloop_driver::{HostCall, HostKernel};

/// The kernels of one module. [CUDA C++](Self::cuda) serves every backend. Each other form serves
/// one, which then prefers it.
#[derive(Clone, Default)]
pub struct Source<'a> {
    pub(super) cuda: Option<Cow<'a, str>>,
    pub(super) ptx: Option<&'a [u8]>,
    pub(super) binary: Option<&'a [u8]>,
    pub(super) hip: Option<Cow<'a, str>>,
    pub(super) host: Vec<HostKernel>,
    pub(super) opaque: bool,
}

impl<'a> Source<'a> {
    /// A source with no form yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// CUDA C++, which [`Device::load`](crate::Device::load) compiles: with NVRTC for `cuda`,
    /// hipRTC for `hip`, and the host's `c++` for `cpu`. Declare the kernels `extern "C"`. They
    /// become guardable, but on `hip` only by the guard macro.
    ///
    /// ```
    /// use graphloop::{Device, Grid, Source};
    ///
    /// let source = Source::new().cuda(
    ///     r#"extern "C" __global__ void scale(float* x, float by, int n) {
    ///         int i = blockIdx.x * blockDim.x + threadIdx.x;
    ///         if (i < n) x[i] *= by;
    ///     }"#,
    /// );
    /// let stream = Device::auto().stream()?;
    /// let scale = stream.device().load(&source)?.kernel("scale")?;
    /// let x = stream.upload(&[1.5f32; 1000])?;
    /// // SAFETY: these are the kernel's parameters, and `x` has 1000 elements.
    /// unsafe { stream.launch(&scale, Grid::covering(1000, 256), &[&x, &2.0f32, &1000]) }?;
    /// assert_eq!(stream.read(&x)?, [3.0; 1000]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    #[must_use]
    pub fn cuda(self, source: impl Into<Cow<'a, str>>) -> Self {
        Self { cuda: Some(source.into()), ..self }
    }

    /// PTX of at most 256 MiB, for `cuda`. Its kernels become guardable.
    #[must_use]
    pub fn ptx(self, ptx: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { ptx: Some(ptx.as_ref()), ..self }
    }

    /// A cubin or fatbin for `cuda`, or a code object for `hip`, used if there is no PTX or HIP source.
    /// Its kernels are guardable if they use the guard macro.
    #[must_use]
    pub fn binary(self, binary: &'a [u8]) -> Self {
        Self { binary: Some(binary), ..self }
    }

    /// HIP source, for `hip`. Its kernels are guardable if they use the guard macro.
    #[must_use]
    pub fn hip(self, source: impl Into<Cow<'a, str>>) -> Self {
        Self { hip: Some(source.into()), ..self }
    }

    /// Adds a kernel for `cpu`: a closure that does the work of the whole grid, on the stream's
    /// thread. An error or a panic in it counts as a kernel fault. If the source has PTX too, the
    /// closure stands for the kernel of this name there, and takes only the launches that that would.
    #[must_use]
    pub fn host(
        mut self,
        name: &str,
        kernel: impl Fn(&HostLaunch<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(move |call: &dyn HostCall| kernel(&HostLaunch(call)));
        self.host.push(HostKernel::new(name, function));
        self
    }

    /// With `false`, PTX loads exactly as it is, and no kernel gets a twin.
    #[must_use]
    pub fn guardable(self, guardable: bool) -> Self {
        Self { opaque: !guardable, ..self }
    }
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("cuda", &self.cuda.is_some())
            .field("ptx", &self.ptx.is_some())
            .field("binary", &self.binary.is_some())
            .field("hip", &self.hip.is_some())
            .field("host", &self.host.len())
            .finish()
    }
}

/// What a kernel of the cpu backend sees of its launch.
pub struct HostLaunch<'a>(&'a dyn HostCall);

impl HostLaunch<'_> {
    /// Blocks in the grid.
    pub fn blocks(&self) -> [u32; 3] {
        self.0.grid()
    }

    /// Threads in a block.
    pub fn threads(&self) -> [u32; 3] {
        self.0.block()
    }

    /// The bytes of an argument, if there is one at this index.
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.0.arg(index)
    }

    /// An argument that was passed by value.
    ///
    /// # Errors
    ///
    /// If it is missing or of another size.
    pub fn value<T: Pod>(&self, index: usize) -> Result<T, String> {
        let bytes = self.bytes(index).ok_or_else(|| format!("there is no argument {index}"))?;
        bytemuck::try_pod_read_unaligned(bytes).map_err(|_| {
            format!("argument {index} has {} bytes, not {}", bytes.len(), size_of::<T>())
        })
    }

    /// The memory that an argument points to, up to the end of its allocation.
    ///
    /// # Errors
    ///
    /// If it is not an aligned pointer into the device's memory.
    pub fn slice<T: Pod>(&self, index: usize) -> Result<&[Cell<T>], String> {
        let address: u64 = self.value(index)?;
        let bytes = self.0.bytes_at(address).filter(|_| (address as *const T).is_aligned());
        let bytes =
            bytes.ok_or_else(|| format!("argument {index} is a bad address: {address:#x}"))?;
        let len = bytes.checked_div(size_of::<T>()).unwrap_or(0);
        // SAFETY: the range is aligned and allocated, and a free waits for this kernel. Whoever
        // launched the kernel promised that it races with nothing.
        Ok(unsafe { std::slice::from_raw_parts(address as *const Cell<T>, len) })
    }
}

impl fmt::Debug for HostLaunch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostLaunch({:?} x {:?})", self.blocks(), self.threads())
    }
}
