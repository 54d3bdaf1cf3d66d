//! The backend over the HIP runtime, 6.0 or newer, which is loaded at run time.

#![allow(non_upper_case_globals)]

mod capture;
mod driver;
mod ledger;
pub(crate) mod loader;
mod modules;
mod nodes;
mod singles;
pub mod sys;

use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;

use self::ledger::Ledger;
use self::loader::Calls;
use self::modules::Modules;
use self::singles::Singles;
use self::sys::*;
use crate::gpu::{self, Builtins, Reaper, call, code};
use crate::{BackendKind, Capabilities, DeviceInfo, Driver, Result};

/// How many HIP devices there are. With none, the runtime answers
/// [`Failure::NoDevice`](crate::Failure::NoDevice).
pub fn device_count() -> Result<usize> {
    let (calls, mut count) = (Calls { api: api()? }, 0);
    call!(calls, hipGetDeviceCount(&mut count))?;
    Ok(count as usize)
}

/// The driver of a device.
///
/// # Safety
///
/// The caller keeps the promises in the crate's documentation.
pub unsafe fn open(ordinal: usize) -> Result<Arc<dyn Driver>> {
    // Each device keeps one driver, so that the control kernels are compiled once.
    static OPENED: Mutex<Vec<Arc<Hip>>> = Mutex::new(Vec::new());

    gpu::check_ordinal("hipSetDevice", ordinal, device_count()?)?;
    let mut opened = OPENED.lock();
    if let Some(hip) = opened.iter().find(|hip| hip.info.ordinal == ordinal) {
        return Ok(hip.clone());
    }
    let hip = Arc::new(Hip::new(Calls { api: api()? }, ordinal as i32)?);
    opened.push(hip.clone());
    Ok(hip)
}

struct Hip {
    api: &'static Api,
    device: i32,
    /// Such as `gfx90a:sramecc+:xnack-`.
    architecture: String,
    info: DeviceInfo,
    builtins: OnceLock<Builtins>,
    loading: Mutex<()>,
    modules: Mutex<Modules>,
    ledger: Mutex<Ledger>,
    singles: Mutex<Singles>,
    reaper: Reaper,
    pinned_block: Once,
}

impl Hip {
    fn new(calls: Calls<'static>, device: i32) -> Result<Self> {
        let (mut version, mut clock_khz, mut properties) = (0, 0, hipDeviceProp_tR0600::default());
        call!(calls, hipRuntimeGetVersion(&mut version))?;
        call!(calls, hipGetDevicePropertiesR0600(&mut properties, device))?;
        call!(
            calls,
            hipDeviceGetAttribute(&mut clock_khz, hipDeviceAttributeWallClockRate, device)
        )?;
        let info = DeviceInfo {
            backend: BackendKind::Hip,
            ordinal: device as usize,
            name: gpu::text(&properties.name),
            driver: loader::describe_version(version),
            sm: 0,
            ptx_isa: None,
            multiprocessors: properties.multiProcessorCount as u32,
            threads_per_multiprocessor: properties.maxThreadsPerMultiProcessor as u32,
            // Where the rate is not reported, take the usual 100 MHz rather than divide by 0.
            clock_khz: if clock_khz > 0 { clock_khz as u64 } else { 100_000 },
            capabilities: Capabilities::default(),
        };
        Ok(Self {
            api: calls.api,
            device,
            architecture: gpu::text(&properties.gcnArchName),
            info,
            builtins: OnceLock::new(),
            loading: Mutex::default(),
            modules: Mutex::default(),
            ledger: Mutex::default(),
            singles: Mutex::default(),
            reaper: Reaper::default(),
            pinned_block: Once::new(),
        })
    }

    #[inline]
    fn check(&self, call: &'static str, code: Status) -> Result<()> {
        Calls { api: self.api }.check(call, code)
    }

    /// Makes our device current until the result is dropped.
    #[inline]
    fn enter(&self) -> Result<Option<Restore>> {
        let mut earlier = 0;
        call!(self, hipGetDevice(&mut earlier))?;
        if earlier == self.device {
            return Ok(None);
        }
        call!(self, hipSetDevice(self.device))?;
        Ok(Some(Restore { api: self.api, earlier }))
    }
}

/// Makes a device current again when dropped.
struct Restore {
    api: &'static Api,
    earlier: i32,
}

impl Drop for Restore {
    fn drop(&mut self) {
        // This fails only for a device that does not exist.
        code!(self, hipSetDevice(self.earlier));
    }
}
