//! Compiles CUDA C++ at run time: by NVRTC or hipRTC for a GPU, and by `c++` for the host. None of
//! it needs a GPU, and what it makes is cached on disk.

mod cache;
mod host;
mod imitate;
mod rewrite;
pub mod rtc;

pub use cache::cached;
pub use host::HostLibrary;
pub use imitate::host_kernels;
