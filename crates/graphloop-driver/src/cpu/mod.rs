//! The cpu backend: closures for kernels and a thread for each stream, under the rules of a real
//! driver.
//!
//! Where a real driver would hang, crash or corrupt memory, this one answers with an error that
//! names the rule, or loses the context.

mod allocations;
mod any_order;
mod capture;
mod device;
mod events;
mod exec;
mod graph;
mod kept;
mod kernels;
mod memory;
mod module;
mod program;
mod queue;
mod streams;
mod work;

use std::any::Any;
use std::sync::Arc;

use self::device::Device;
use crate::calls::{driver_calls, each_call, has_parts};
use crate::control::Builtin;
use crate::*;

/// The driver that a cpu device imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Profile {
    /// CUDA 12.2: capture and update, and no conditional nodes.
    Cuda12_2,
    /// CUDA 12.4: IF and WHILE nodes, switchable nodes and early launch.
    Cuda12_4,
    /// CUDA 12.8: everything.
    Cuda12_8,
    /// HIP: capture, and an update that cannot be trusted.
    Hip,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 4] = [Self::Cuda12_2, Self::Cuda12_4, Self::Cuda12_8, Self::Hip];

    /// Its name on a command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda12_2 => "cuda-12.2",
            Self::Cuda12_4 => "cuda-12.4",
            Self::Cuda12_8 => "cuda-12.8",
            Self::Hip => "hip",
        }
    }

    fn info(self) -> DeviceInfo {
        DeviceInfo {
            backend: BackendKind::Cpu,
            ordinal: 0,
            name: "cpu".into(),
            driver: format!("cpu, profile {}", self.name()),
            sm: 0,
            ptx_isa: match self {
                Self::Cuda12_2 => Some((8, 2)),
                Self::Cuda12_4 => Some((8, 4)),
                // The first stands for every later driver too.
                Self::Cuda12_8 | Self::Hip => None,
            },
            multiprocessors: 132,
            threads_per_multiprocessor: 2048,
            clock_khz: control::host::CLOCK_KHZ,
            capabilities: self.capabilities(),
        }
    }

    fn capabilities(self) -> Capabilities {
        let from_12_4 = matches!(self, Self::Cuda12_4 | Self::Cuda12_8);
        Capabilities {
            conditional_nodes: from_12_4,
            switch_nodes: self == Self::Cuda12_8,
            cooperative_bodies: self == Self::Cuda12_8,
            switchable_nodes: from_12_4,
            early_launch: from_12_4,
            capture_to_graph: from_12_4,
            update: self != Self::Hip,
        }
    }
}

/// Opens a new device, which shares no stream, memory or fault with any other.
///
/// # Safety
///
/// The caller keeps the promises in the crate's documentation. Addresses are the host's own.
pub unsafe fn open(profile: Profile) -> Arc<dyn Driver> {
    Arc::new(Cpu(Device::new(profile.info(), None)))
}

/// As [`open`], but each launch of a graph runs its nodes in an order that is drawn from `seed`, of
/// all those that their edges and early launch allow.
///
/// # Safety
///
/// As [`open`].
pub unsafe fn open_in_any_order(profile: Profile, seed: u64) -> Arc<dyn Driver> {
    let driver = format!("cpu, profile {}, in any order from seed {seed}", profile.name());
    Arc::new(Cpu(Device::new(DeviceInfo { driver, ..profile.info() }, Some(seed))))
}

/// Names the call in each of a device's errors, and fails every call once the context is lost.
struct Cpu(Device);

macro_rules! method {
    ($class:ident $call:literal $name:ident($($arg:ident: $type:ty),*) -> $output:ty) => {
        fn $name(&self, $($arg: $type),*) -> Result<$output> {
            method!(@$class self.0.context, self.0.$name($($arg),*))
                .map_err(|refusal| refusal.of($call))
        }
    };
    (@local $context:expr, $answer:expr) => { $answer };
    (@releases $context:expr, $answer:expr) => {{
        let answer = $answer;
        $context.alive().and(answer)
    }};
    (@$class:ident $context:expr, $answer:expr) => { $context.alive().and_then(|()| $answer) };
}

impl Driver for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    has_parts! {
        work: Work,
        modules: Modules,
        captures: Captures,
        inspection: Inspection,
        conditionals: Conditionals,
        updates: Updates,
    }

    fn graph_memory(&self) -> Option<&dyn parts::GraphMemory> {
        (self.0.info.capabilities != Profile::Hip.capabilities()).then_some(self)
    }
}

driver_calls!(each_call(Cpu, method));
