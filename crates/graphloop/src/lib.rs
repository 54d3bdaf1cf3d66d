//! Records GPU work with its loops and branches, and replays it without the host deciding each
//! step.
//!
//! A graph does exactly what its closures do when they run directly, with the host reading each
//! condition. Outside a capture, the same calls do run directly.
//!
//! ```
//! use graphloop::{Device, Grid, Loop, Source, Stop};
//!
//! # fn main() -> graphloop::Result<()> {
//! // The first GPU, or else an imitation of one.
//! let device = Device::auto();
//! let source = Source::new().cuda(r#"extern "C" __global__ void twice(float* x) { *x *= 2; }"#);
//! let twice = device.load(&source)?.kernel("twice")?;
//! let stream = device.stream()?;
//! let x = stream.zeros::<f32>(1)?;
//!
//! let graph = stream.capture(|s| {
//!     s.fill(&x, 1.0)?;
//!     s.while_loop("grow", x.less(1000.0), Loop::capped(100), |s| {
//!         // SAFETY: the kernel takes one pointer to a float.
//!         unsafe { s.launch(&twice, Grid::new(1, 1), &[&x]) }
//!     })?;
//!     Ok(())
//! })?;
//!
//! for _ in 0..2 {
//!     let report = graph.launch(&stream)?.wait()?;
//!     assert_eq!((report.loops[0].iterations, report.loops[0].stop), (10, Stop::Condition));
//!     assert_eq!(stream.read(&x)?, [1024.0]);
//! }
//! # Ok(()) }
//! ```
//!
//! That promise has these limits:
//!
//! - A body's effects on the host happen only at recording. A loop whose first two passes would
//!   differ by them, as by a swap of two buffers, is [refused](Options::check). State that first
//!   changes in a later pass cannot be seen, and is frozen.
//! - What other code enqueues on a stream outside the capture runs once, at recording. The driver
//!   does not tell of it, so it is refused only if it leaves a loop's body empty.
//! - Some kernels are not deterministic themselves, such as sums by float atomics.
//!
//! [Running nodes side by side](Options::dataflow) assumes two things. A kernel stays inside the
//! allocations that its arguments lead to: no index that it loads from memory or makes up takes it
//! into another. And work outside the graph does not poll what the graph writes with plain stores or
//! atomic sums.

mod assemble;
#[cfg(feature = "candle")]
pub mod candle;
mod capture;
mod condition;
#[cfg(feature = "cudarc")]
pub mod cudarc;
mod device;
mod emit;
mod error;
#[allow(dead_code)]
mod footprint;
#[doc(hidden)]
pub mod internal;
mod location;
mod options;
mod plan;
mod program;
mod run;
mod schedule;
mod show;
pub mod testing;
mod trace;
mod warning;

pub use bytemuck::Pod;
pub use capture::Capture;
pub use condition::{Condition, Integer, Scalar};
pub use device::{
    Access, Arg, Backend, Buffer, Declaration, Device, Features, Grid, GuardArg, HostLaunch,
    Kernel, Module, Profile, Source, Stream,
};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use options::{Loop, Lowering, Options};
pub use plan::{Plan, PlanEntry};
pub use program::ConstructKind;
pub use run::{BranchReport, Cancel, Graph, LaunchOptions, LoopReport, Report, Run, Stop, Update};
pub use show::Diagram;
pub use warning::{Warning, set_warning_handler};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
