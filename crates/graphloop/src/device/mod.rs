//! Devices, and all that a whole program needs of them: streams, buffers, modules and launches.

mod adopt;
mod allocations;
mod buffer;
mod claims;
mod declared;
mod foreign;
mod image;
mod kernel;
mod module;
mod moves;
mod open;
mod owned;
mod process;
mod ptx;
pub(crate) mod recording;
mod release;
mod reserve;
mod ring;
mod source;
mod stream;
mod timeouts;
mod traffic;
mod transfer;
mod twins;
mod wait;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use graphloop_driver::{BackendKind, Capabilities, CaptureMode, DeviceInfo, Driver, RawFunction};
use parking_lot::Mutex;

pub use adopt::{Finder, Registration};
pub use allocations::Allocations;
pub(crate) use allocations::Told;
#[cfg(feature = "candle")]
pub(crate) use buffer::Borrowed;
pub use buffer::Buffer;
pub(crate) use buffer::Memory;
pub(crate) use claims::Claimant;
pub use declared::{Access, Declaration};
pub use foreign::{Assemble, Assembler, Foreign};
pub(crate) use kernel::KernelData;
pub(crate) use kernel::sealed::Passed;
pub use kernel::{Arg, Grid, GuardArg, Kernel};
pub use module::Module;
pub(crate) use moves::{MOVE_THREADS, move_dimensions};
pub(crate) use open::by_name;
pub use open::{Backend, Profile};
pub(crate) use owned::{Lent, Owned, hold_deferred, release_deferred};
pub(crate) use process::{spawn, unless_exiting};
pub(crate) use ptx::Ptx;
pub(crate) use ring::{Port, Ring, Target, Targets};
pub use source::{HostLaunch, Source};
pub use stream::Stream;
pub(crate) use traffic::{Entry, Lane, Ticket};
pub(crate) use twins::TwinKernel;
pub(crate) use wait::Wait;
pub use wait::interruptibly;

use crate::{Error, ErrorKind, Result};

/// A GPU, or the cpu backend's stand-in for one. Clones are the same device.
///
/// ```
/// use graphloop::{Backend, Device, Profile};
///
/// let best = Device::auto();
/// println!("{} on {}", best.backend(), best.name());
///
/// let old_driver = Device::cpu(Profile::Cuda12_2);
/// assert_eq!(old_driver.backend(), Backend::Cpu);
/// assert!(!old_driver.features().conditional_nodes);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    shared: Arc<Shared>,
    why: Option<Arc<str>>,
}

pub(crate) struct Shared {
    driver: Arc<dyn Driver>,
    /// The captures that are open on any thread.
    pub recordings: Mutex<Vec<recording::Shared>>,
    /// Kernels loaded elsewhere whose PTX was handed over.
    adopted: Mutex<HashMap<RawFunction, Weak<KernelData>>>,
    finders: Mutex<Vec<Arc<Finder>>>,
    /// Bytes that graphs hold as the fixed memory of stream-ordered allocations.
    pub fixed_bytes: AtomicU64,
    declared: declared::Table,
    claimants: claims::Claimants,
    background_error: Mutex<Option<Error>>,
    process: process::Process,
    traffic: traffic::Traffic,
    releases: release::Releases,
    reserve: reserve::Reserve,
    timeouts: timeouts::Timeouts,
}

/// What a device's driver can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// IF and WHILE nodes (CUDA 12.4).
    pub conditional_nodes: bool,
    /// SWITCH nodes (CUDA 12.8).
    pub switch_nodes: bool,
    /// Nodes that a kernel can enable and disable (CUDA 12.4).
    pub device_updatable_nodes: bool,
    /// A kernel can start before the previous one has finished (CUDA 12.3 and sm_90).
    pub early_launch: bool,
    /// A graph can be updated in place.
    pub update_in_place: bool,
}

impl Device {
    pub(crate) fn from_driver(driver: Arc<dyn Driver>) -> Self {
        let shared = Shared {
            driver,
            recordings: Mutex::default(),
            adopted: Mutex::default(),
            finders: Mutex::default(),
            fixed_bytes: AtomicU64::new(0),
            declared: Mutex::default(),
            claimants: Mutex::default(),
            background_error: Mutex::default(),
            process: process::Process::current(),
            traffic: Default::default(),
            releases: Default::default(),
            reserve: Default::default(),
            timeouts: Default::default(),
        };
        Self { shared: Arc::new(shared), why: None }
    }

    /// The backend that it belongs to.
    pub fn backend(&self) -> Backend {
        match self.info().backend {
            BackendKind::Cuda => Backend::Cuda,
            BackendKind::Hip => Backend::Hip,
            BackendKind::Cpu => Backend::Cpu,
        }
    }

    /// Its number within that backend.
    pub fn ordinal(&self) -> usize {
        self.info().ordinal
    }

    /// The product's name.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// The driver and its version, for people.
    pub fn driver_version(&self) -> &str {
        &self.info().driver
    }

    /// Why [`Device::auto`] took this device, if it did.
    pub fn why(&self) -> Option<&str> {
        self.why.as_deref()
    }

    /// What its driver can do.
    pub fn features(&self) -> Features {
        let can = self.can();
        Features {
            conditional_nodes: can.conditional_nodes,
            switch_nodes: can.switch_nodes,
            device_updatable_nodes: can.switchable_nodes,
            early_launch: can.early_launch,
            update_in_place: can.update,
        }
    }

    /// Takes the first failure that had no caller to go to: of a release when something was
    /// dropped, or of tuning. Each is also logged through `tracing`.
    pub fn take_background_error(&self) -> Option<Error> {
        self.shared.background_error.lock().take()
    }

    pub(crate) fn note_background<T, E: Into<Error>>(
        &self,
        result: std::result::Result<T, E>,
    ) -> Option<T> {
        let note = |error: E| {
            let error = error.into();
            tracing::warn!(target: "graphloop", %error, "a call with no caller failed");
            // The clean-up after a failure may fail too, and be noted before it.
            let mut first = self.shared.background_error.lock();
            if first.as_ref().is_none_or(|first| error.precedes(first)) {
                *first = Some(error);
            }
        };
        result.map_err(note).ok()
    }

    /// Whether another process opened it, and forked this one.
    pub(crate) fn is_inherited(&self) -> bool {
        !self.shared.process.is_current()
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() { Err(self.inherited()) } else { Ok(()) }
    }

    #[cold]
    fn inherited(&self) -> Error {
        let cause = format!("{self:?} was opened before this process was forked");
        Error::new(ErrorKind::Unavailable, cause).remedy(
            "Spawn the child, or fork before the first use of a GPU. On the cpu backend, the \
             child can make new devices, streams and graphs.",
        )
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.shared)
    }

    pub(crate) fn upgrade(shared: &Weak<Shared>) -> Option<Self> {
        shared.upgrade().map(|shared| Self { shared, why: None })
    }

    pub(crate) fn driver(&self) -> &Arc<dyn Driver> {
        &self.shared.driver
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        self.shared.driver.info()
    }

    pub(crate) fn can(&self) -> Capabilities {
        self.info().capabilities
    }

    /// Runs calls that touch no captured stream, but that an open capture would otherwise forbid.
    pub(crate) fn relaxed<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore<'a>(&'a Device, CaptureMode);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                // The calls have had their effect, so to fail them now would mislead the caller.
                self.0.note_background(self.0.driver().swap_capture_mode(self.1));
            }
        }
        let _restore = Restore(self, self.driver().swap_capture_mode(CaptureMode::Relaxed)?);
        calls()
    }

    /// Refuses `what` if it belongs to `other`, and that is another device or another process's.
    #[inline]
    pub(crate) fn check_same(&self, what: &str, other: &Device) -> Result<()> {
        if self == other { self.check_process() } else { Err(self.not_ours(what, other)) }
    }

    #[cold]
    fn not_ours(&self, what: &str, other: &Device) -> Error {
        if other.is_inherited() {
            return other.inherited();
        }
        Error::invalid(format!("{what} belongs to another device: {other:?}, not {self:?}"))
            .remedy("Make a graph's streams, buffers and modules on one device.")
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} device {} ({})", self.backend(), self.ordinal(), self.name())
    }
}
