//! Modules and kernel launches.

use std::sync::Arc;

use crate::{Address, RawFunction};

/// Appended to a kernel's name, this names its twin: the same kernel with one more parameter, a
/// [`Twin`](crate::control::Twin), and a prologue that obeys it.
pub const TWIN_SUFFIX: &str = "__graphloop_twin";

/// What a module is loaded from. A backend answers `NotSupported` to the forms of the others.
#[derive(Clone, Copy)]
pub enum Image<'a> {
    /// PTX text, without NUL bytes.
    Ptx(&'a str),
    /// The same, compiled without holding up other threads' calls, and put on the device when a
    /// kernel of it is first looked up. Its variables cannot be looked up.
    DeferredPtx(&'a str),
    /// A cubin, a fatbin or an AMD code object.
    Binary(&'a [u8]),
    /// HIP source, compiled by hiprtc. It may include `graphloop/device.cuh`.
    HipSource(&'a str),
    /// Functions of the host, for the cpu backend.
    Host(&'a [HostKernel]),
}

/// What tells a kernel from others of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The virtual architecture that it was compiled for, as in `compute_75`.
    pub architecture: u32,
    /// The names of its module's kernels, its own among them.
    pub kernels: Vec<String>,
}

/// One kernel launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The kernel.
    pub function: RawFunction,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The bytes of each argument, at any alignment.
    pub args: &'a [&'a [u8]],
}

/// What a closure sees of the launch that it serves.
pub trait HostCall {
    /// Blocks in the grid.
    fn grid(&self) -> [u32; 3];
    /// Threads in a block.
    fn block(&self) -> [u32; 3];
    /// The bytes of an argument.
    fn arg(&self, index: usize) -> Option<&[u8]>;
    /// Bytes from `address` to the end of the live allocation that holds it, if one does.
    fn bytes_at(&self, address: Address) -> Option<usize>;
}

/// A closure that stands for a whole grid. An error or a panic is a kernel fault.
pub type HostFn = Arc<dyn Fn(&dyn HostCall) -> Result<(), String> + Send + Sync>;

/// A kernel of the cpu backend.
#[derive(Clone)]
pub struct HostKernel {
    /// Its name in the module.
    pub name: String,
    /// Whether the module also holds its twin, under [`TWIN_SUFFIX`].
    pub guardable: bool,
    /// Its code.
    pub function: HostFn,
    /// Code that comes first, after which the kernel waits for those before it. Behind a
    /// programmatic edge it may run before they have finished, and without it so may `function`.
    pub before_wait: Option<HostFn>,
    /// What it stands for.
    pub role: HostRole,
    /// The size of each parameter of the kernel that it stands for, if that is known.
    pub parameters: Option<Vec<usize>>,
    /// The most threads that such a kernel takes in a block, if it has a limit of its own.
    pub max_threads: Option<u32>,
    /// The only block that it takes, if there is one.
    pub required_block: Option<[u32; 3]>,
}

impl HostKernel {
    /// An ordinary kernel with a twin.
    pub fn new(name: &str, function: HostFn) -> Self {
        let (name, role) = (name.into(), HostRole::Kernel);
        let (before_wait, parameters, max_threads, required_block) = Default::default();
        Self {
            name,
            guardable: true,
            function,
            before_wait,
            role,
            parameters,
            max_threads,
            required_block,
        }
    }
}

/// What a closure stands for, so that tests meet the rules on work that only other libraries make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRole {
    /// An ordinary kernel.
    Kernel,
    /// A kernel that is launched cooperatively.
    Cooperative,
    /// A kernel that launches kernels. As on a GPU, its node does not show it.
    Launcher,
    /// A copy to or from a CUDA array.
    ArrayCopy,
}
