//! For testing the caller's own code: failing driver calls, live resources and withheld features.

use std::ffi::{c_char, c_void};

use graphloop::testing::{self, Fault, Faults, Resources};
use parking_lot::Mutex;

use crate::arguments::{Text, given, put};
use crate::call::{Result, call, call_back, graphloop_status, invalid};
use crate::device::graphloop_device;
use crate::handles::{add, create, get};

/// Fails and counts the driver calls of an instrumented device. It may outlive the device.
pub struct graphloop_faults(Faults, Mutex<Resources>);

/// Work whose error paths are tested. It releases what it makes, and returns the status of its first
/// call that failed. No exception or `longjmp` may leave it.
pub type graphloop_scenario = Option<extern "C" fn(user: *mut c_void) -> graphloop_status>;

/// Gives the same hardware as a separate device, whose driver calls `out_faults` controls.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_instrument(
    device: *mut graphloop_device,
    out: Option<&mut *mut graphloop_device>,
    out_faults: Option<&mut *mut graphloop_faults>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            let out_faults = given(out_faults, "out_faults")?;
            *out_faults = std::ptr::null_mut();
            let (device, faults) = testing::instrument(&get(device)?.0);
            *out_faults = add(graphloop_faults(faults, Mutex::default()));
            Ok(graphloop_device(device))
        })
    })
}

/// Gives the same hardware as a separate device without conditional nodes, device-updatable nodes
/// or early launch, as on HIP and older CUDA.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_without_graph_features(
    device: *mut graphloop_device,
    out: Option<&mut *mut graphloop_device>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_device(testing::without_graph_features(&get(device)?.0)))))
}

fn arm(faults: *mut graphloop_faults, fault: Fault, persistent: bool) -> Result {
    Ok(get(faults)?.0.fail(if persistent { fault.persistent() } else { fault })?)
}

/// Fails the `n`th driver call from now, counted from 1, and with `persistent` all later ones too.
/// `code` is one of CUDA's, such as 2 for out of memory. It replaces any earlier fault.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_fail_nth(
    faults: *mut graphloop_faults,
    n: u64,
    code: i32,
    persistent: bool,
) -> graphloop_status {
    call(|| arm(faults, Fault::nth(n, code), persistent))
}

/// As `graphloop_faults_fail_nth`, for the next call of a name such as "cuGraphLaunch".
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_fail_named(
    faults: *mut graphloop_faults,
    name: Text,
    code: i32,
    persistent: bool,
) -> graphloop_status {
    call(|| arm(faults, Fault::named(name.get("name")?, code), persistent))
}

/// Lets every call through again.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_clear(faults: *mut graphloop_faults) -> graphloop_status {
    call(|| get(faults).map(|faults| faults.0.clear()))
}

/// Counts the driver calls since a fault was set or cleared, and names the first that was made to
/// fail, or gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_describe(
    faults: *const graphloop_faults,
    calls: Option<&mut u64>,
    injected: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let faults = get(faults)?;
        put(calls, faults.0.calls());
        put(injected, faults.text_or_null(faults.0.injected()));
        Ok(())
    })
}

/// Counts the live "device_allocations", "device_bytes", "pinned_allocations", "streams", "events",
/// "modules", "graphs", "executables" or "captures". NULL adds them up.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_live(
    faults: *const graphloop_faults,
    resource: Text,
    out: Option<&mut usize>,
) -> graphloop_status {
    call(|| {
        let counts = graphloop::internal::counts_by_name(get(faults)?.0.live());
        let wanted = resource.or("", "resource")?;
        let chosen = counts.iter().filter(|(name, _)| wanted.is_empty() || *name == wanted);
        let sum = chosen.map(|(_, count)| *count).reduce(|sum, count| sum + count);
        *given(out, "out")? = sum.ok_or_else(|| {
            let names = counts.map(|(name, _)| name).join(", ");
            invalid(format!("{wanted:?} is not a resource: choose from {names}"))
        })?;
        Ok(())
    })
}

/// Notes what is live now, for `graphloop_faults_check_released`.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_mark(faults: *mut graphloop_faults) -> graphloop_status {
    call(|| get(faults).map(|faults| *faults.1.lock() = faults.0.live()))
}

/// Fails unless the live resources are back at the last mark, or at none if there is no mark. A
/// graph that is released mid-run goes on another thread, so this waits for up to 10 seconds.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_check_released(
    faults: *const graphloop_faults,
) -> graphloop_status {
    call(|| {
        let faults = get(faults)?;
        let mark = *faults.1.lock();
        Ok(faults.0.check_released(mark)?)
    })
}

/// Runs `scenario` again and again, and fails its first driver call and then every `stride`th in
/// turn. It checks that each error is reported, that nothing leaks, and that the scenario works
/// afterwards. `swept` gets the number of calls that were made to fail.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_faults_sweep(
    faults: *mut graphloop_faults,
    stride: u64,
    scenario: graphloop_scenario,
    user: *mut c_void,
    swept: Option<&mut u64>,
) -> graphloop_status {
    call(|| {
        let (faults, scenario) = (get(faults)?, given(scenario, "scenario")?);
        put(swept, faults.0.sweep_every(stride, || call_back("scenario", || scenario(user)))?);
        Ok(())
    })
}
