//! For testing your own code: make driver calls fail, count live resources, and withhold features.
//!
//! All of it works on any device, and on the cpu backend it needs no GPU.
//!
//! ```
//! use graphloop::testing::{Fault, instrument};
//! use graphloop::{Device, ErrorKind, Profile};
//!
//! # fn main() -> graphloop::Result<()> {
//! let (device, faults) = instrument(&Device::cpu(Profile::default()));
//! let stream = device.stream()?;
//!
//! // One error path.
//! faults.fail(Fault::named("cuMemAlloc", Fault::OUT_OF_MEMORY))?;
//! assert_eq!(stream.zeros::<f32>(8).unwrap_err().kind(), ErrorKind::OutOfMemory);
//! assert_eq!(faults.live().device_allocations, 0);
//!
//! // Every error path: each driver call fails in turn, and must be reported and leak nothing.
//! faults.sweep(|| {
//!     let (flag, x) = (stream.upload(&[1u8])?, stream.zeros::<f32>(2)?);
//!     let graph = stream.capture(|s| s.if_then("set", &flag, |s| s.fill(&x, 1.5)))?;
//!     graph.launch(&stream)?.wait()?;
//!     assert_eq!(stream.read(&x)?, [1.5, 1.5]);
//!     Ok(())
//! })?;
//! # Ok(()) }
//! ```

mod sweep;

use std::sync::Weak;
use std::time::{Duration, Instant};

use graphloop_driver::cpu;
use graphloop_driver::faults::{self, When};

use crate::device::Shared;
use crate::{Device, Error, ErrorKind, Profile, Result};

/// How long a release on another thread may take before it counts as a leak.
const RELEASE_TIME: Duration = Duration::from_secs(10);

/// The same hardware as a separate device, whose driver calls the [`Faults`] control. Make the
/// streams, buffers and modules under test on that device.
pub fn instrument(device: &Device) -> (Device, Faults) {
    let (driver, controls) = faults::wrap(device.driver().clone(), |_| {});
    let device = Device::from_driver(driver);
    let faults = Faults { controls, device: device.downgrade() };
    (device, faults)
}

/// The same hardware as a separate device that has no conditional nodes, device-updatable nodes or
/// early launch, as on HIP and older CUDA.
pub fn without_graph_features(device: &Device) -> Device {
    let (driver, _) = faults::wrap(device.driver().clone(), |can| {
        (can.conditional_nodes, can.switch_nodes) = (false, false);
        (can.switchable_nodes, can.early_launch) = (false, false);
    });
    Device::from_driver(driver)
}

/// A new device of the cpu backend that runs each launch of a graph in another order, of all those
/// that a GPU may choose. One `seed` gives the same orders to the same calls.
///
/// A graph whose forked streams lack a wait gives wrong results on it, sooner or later.
pub fn cpu_in_any_order(profile: Profile, seed: u64) -> Device {
    // SAFETY: as in `Device::cpu`.
    Device::from_driver(unsafe { cpu::open_in_any_order(profile.of_driver(), seed) })
}

/// A failure to inject. Its code is any of CUDA's, on every backend.
#[derive(Clone, Debug)]
pub struct Fault(faults::Fault);

impl Fault {
    /// `CUDA_ERROR_OUT_OF_MEMORY`, which gives [`ErrorKind::OutOfMemory`].
    pub const OUT_OF_MEMORY: i32 = 2;
    /// `CUDA_ERROR_ILLEGAL_ADDRESS`, which gives [`ErrorKind::ContextLost`]. After a real one, every
    /// call fails: see [`persistent`](Self::persistent).
    pub const ILLEGAL_ADDRESS: i32 = 700;
    /// `CUDA_ERROR_UNKNOWN`, which gives [`ErrorKind::Driver`].
    pub const UNKNOWN: i32 = 999;

    /// Fails the `n`th driver call from now, counted from 1.
    pub fn nth(n: u64, code: i32) -> Self {
        Self(faults::Fault { when: When::Nth(n), code, persistent: false })
    }

    /// Fails the next call of this name, such as `cuGraphLaunch`.
    pub fn named(call: &str, code: i32) -> Self {
        Self(faults::Fault { when: When::Named(call.into()), code, persistent: false })
    }

    /// Also fails every later call, or every later call of that name.
    #[must_use]
    pub fn persistent(self) -> Self {
        Self(faults::Fault { persistent: true, ..self.0 })
    }
}

/// Controls and counts the driver calls of an [`instrument`]ed device. It may outlive the device.
#[derive(Clone, Debug)]
pub struct Faults {
    controls: faults::Faults,
    device: Weak<Shared>,
}

/// What has been created and not yet released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Allocations of device memory.
    pub device_allocations: usize,
    /// Their bytes.
    pub device_bytes: usize,
    /// Allocations of pinned memory.
    pub pinned_allocations: usize,
    /// Streams.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Modules.
    pub modules: usize,
    /// Driver graphs.
    pub graphs: usize,
    /// Instantiated graphs.
    pub executables: usize,
    /// Open captures.
    pub captures: usize,
}

impl Faults {
    /// Arms a fault in place of any earlier one. A release that fails is still carried out.
    ///
    /// # Errors
    ///
    /// If it could never happen: call 0, code 0, or an unknown name. The error lists the names.
    pub fn fail(&self, fault: Fault) -> Result<()> {
        match &fault.0.when {
            _ if fault.0.code == 0 => Err(Error::invalid("code 0 is success")),
            When::Nth(0) => Err(Error::invalid("calls are counted from 1")),
            When::Named(name) if !faults::calls().contains(name.as_str()) => {
                Err(Error::invalid(format!(
                    "no driver call is named {name:?}: choose from {}",
                    Vec::from_iter(faults::calls()).join(", ")
                )))
            }
            _ => {
                self.controls.fail(fault.0);
                Ok(())
            }
        }
    }

    /// Lets every call through again.
    pub fn clear(&self) {
        self.controls.clear();
    }

    /// The driver calls since the last [`fail`](Self::fail) or [`clear`](Self::clear).
    pub fn calls(&self) -> u64 {
        self.controls.calls()
    }

    /// The name of the first call that the last fault made fail, if it has happened.
    pub fn injected(&self) -> Option<&'static str> {
        self.controls.injected().map(|error| error.call)
    }

    /// Checks that the live resources are back at `before`, which is an earlier
    /// [`live`](Self::live) or the default. A graph that is dropped while it runs is released on
    /// another thread, so this waits for up to 10 seconds.
    ///
    /// # Errors
    ///
    /// If they are not. The error has both counts.
    pub fn check_released(&self, before: Resources) -> Result<()> {
        let start = Instant::now();
        let is_releasing = || self.device().is_some_and(|device| device.is_releasing());
        while self.live() != before || is_releasing() {
            if start.elapsed() > RELEASE_TIME {
                let cause = format!("something leaked: {:?} are live, not {before:?}", self.live());
                return Err(Error::new(ErrorKind::Other, cause));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    }

    fn device(&self) -> Option<Device> {
        Device::upgrade(&self.device)
    }

    /// The device's live resources.
    pub fn live(&self) -> Resources {
        let live = self.controls.live();
        Resources {
            device_allocations: live.device_allocations,
            device_bytes: live.device_bytes,
            pinned_allocations: live.pinned_allocations,
            streams: live.streams,
            events: live.events,
            modules: live.modules,
            graphs: live.graphs,
            executables: live.executables,
            captures: live.captures,
        }
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/backends.md")]
struct Manual;
