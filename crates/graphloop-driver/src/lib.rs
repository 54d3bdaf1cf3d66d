//! Graph primitives, as a [`Driver`] made of [`parts`], and its backends.
//!
//! Backends translate and hold no policy. This crate is an implementation detail of `graphloop`,
//! which pins its exact version: its interface may change in any release.
//!
//! # Safety
//!
//! Handles and addresses are plain integers, so the one `unsafe` gate is getting a driver. Whoever
//! holds one promises to pass it only live handles that it made, and addresses and kernel
//! arguments that are valid until the work that uses them has finished.

mod calls;
mod codes;
pub mod compile;
pub mod cpu;
pub mod cuda;
mod driver;
mod error;
pub mod faults;
mod gpu;
mod graph;
mod handles;
pub mod hip;
mod info;
mod kernel;
pub mod parts;

pub use driver::Driver;
pub use error::{DriverError, Failure, Result};
pub use graph::{
    Allocation, CaptureMode, CaptureState, Conditional, CopyNode, Dependency, Edge, EdgeData,
    FillNode, KernelNode, NewNode, Node, NodeKind, Topology, UpdateOutcome,
};
/// The kernels that a backend loads for the library, and their arguments.
pub use graphloop_control as control;
pub use handles::{
    Address, ConditionHandle, LeftAllocated, MemoryKind, Pinned, RawEvent, RawExec, RawFunction,
    RawGraph, RawModule, RawNode, RawStream,
};
pub use info::{BackendKind, Capabilities, DeviceInfo};
pub use kernel::{HostCall, HostFn, HostKernel, HostRole, Image, Launch, Origin, TWIN_SUFFIX};

/// The text of `graphloop/device.cuh`, the header through which a kernel makes itself guardable.
pub const DEVICE_HEADER: &str = include_str!("../include/graphloop/device.cuh");
