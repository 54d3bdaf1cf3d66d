//! For testing your own code: make driver calls fail, count live resources, and withhold features.
//!
//! ```
//! use graphloop::testing::{Fault, instrument};
//! use graphloop::{Device, ErrorKind, Profile};
//!
//! # fn main() -> graphloop::Result<()> {
//! let (device, faults) = instrument(&Device::cpu(Profile::default()));
//! let stream = device.stream()?;
//! faults.fail(Fault::named("cuMemAlloc", 2))?;
//! assert_eq!(stream.zeros::<f32>(8).unwrap_err().kind(), ErrorKind::OutOfMemory);
//! assert_eq!(faults.live().device_allocations, 0);
//! # Ok(()) }
//! ```

use graphloop_driver::faults::{self, When};

use crate::{Device, Error, Result};

/// The same hardware as a separate device, whose driver calls the [`Faults`] control.
pub fn instrument(device: &Device) -> (Device, Faults) {
    let (driver, faults) = faults::wrap(device.driver().clone(), |_| {});
    (Device::from_driver(driver), Faults(faults))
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

/// A failure to inject. Its code is one of CUDA's, such as 2 for `CUDA_ERROR_OUT_OF_MEMORY`.
#[derive(Clone, Debug)]
pub struct Fault(faults::Fault);

impl Fault {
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
pub struct Faults(faults::Faults);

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
            When::Named(name) if !faults::CALLS.contains(&name.as_str()) => {
                Err(Error::invalid(format!(
                    "no driver call is named {name:?}: choose from {}",
                    faults::CALLS.join(", ")
                )))
            }
            _ => {
                self.0.fail(fault.0);
                Ok(())
            }
        }
    }

    /// Lets every call through again.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// The driver calls since the last [`fail`](Self::fail) or [`clear`](Self::clear).
    pub fn calls(&self) -> u64 {
        self.0.calls()
    }

    /// The name of the first call that the last fault made fail, if it has happened.
    pub fn injected(&self) -> Option<&'static str> {
        self.0.injected().map(|error| error.call)
    }

    /// The device's live resources.
    pub fn live(&self) -> Resources {
        let live = self.0.live();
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
