//! Records GPU work with its loops and branches, and replays it without the host deciding each
//! step.
//!
//! A graph does exactly what its closures do when they run directly, with the host reading each
//! condition. Outside a capture, the same calls do run directly.
//!
//! ```
//! use graphloop::{Device, Grid, Loop, Profile, Source, Stop};
//!
//! # fn main() -> graphloop::Result<()> {
//! // The cpu backend runs closures as kernels. On a GPU, give the source `.ptx(...)`.
//! let device = Device::cpu(Profile::Cuda12_8);
//! let source = Source::new().host("double", |launch| {
//!     let x = &launch.slice::<f32>(0)?[0];
//!     x.set(2.0 * x.get());
//!     Ok(())
//! });
//! let double = device.load(&source)?.kernel("double")?;
//! let stream = device.stream()?;
//! let x = stream.zeros::<f32>(1)?;
//!
//! let graph = stream.capture(|s| {
//!     s.fill(&x, 1.0)?;
//!     s.while_loop("grow", x.less(1000.0), Loop::capped(100), |s| {
//!         // SAFETY: the kernel takes one pointer to a float.
//!         unsafe { s.launch(&double, Grid::new(1, 1), &[&x]) }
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
//! Two things are outside that promise: kernels that are not deterministic themselves (float
//! atomics), and a body's effects on the host, which happen only at recording. A loop whose work
//! depends on those, as on a swap of two buffers, is [refused](Options::check).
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
