//! Devices and streams.

use std::ffi::{c_char, c_void};

use graphloop::{Device, Profile, Stream};

use crate::arguments::{Text, UserData, given, graphloop_destructor, put};
use crate::call::{Failure, call, graphloop_status, invalid};
use crate::handles::{create, get};

/// A GPU, or the cpu backend's stand-in for one.
pub struct graphloop_device(pub(crate) Device);

/// A queue of work on a device. During a capture its work is recorded; otherwise it runs.
pub struct graphloop_stream(pub(crate) Stream);

/// A device has IF and WHILE nodes (CUDA 12.4).
pub const GRAPHLOOP_FEATURE_CONDITIONAL_NODES: u32 = 1;
/// It has SWITCH nodes (CUDA 12.8).
pub const GRAPHLOOP_FEATURE_SWITCH_NODES: u32 = 2;
/// A kernel can enable and disable nodes (CUDA 12.4).
pub const GRAPHLOOP_FEATURE_DEVICE_UPDATABLE_NODES: u32 = 4;
/// A kernel can start before the previous one has finished (CUDA 12.3 and sm_90).
pub const GRAPHLOOP_FEATURE_EARLY_LAUNCH: u32 = 8;
/// A graph can be updated in place.
pub const GRAPHLOOP_FEATURE_UPDATE_IN_PLACE: u32 = 16;

/// Opens a device of the backend "cuda", "hip" or "cpu". "auto" with ordinal 0 takes the first GPU,
/// or else the cpu backend. A GPU is used through its primary context, as the CUDA runtime uses it.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_open(
    backend: Text,
    ordinal: usize,
    out: Option<&mut *mut graphloop_device>,
) -> graphloop_status {
    call(|| {
        create(out, || match (backend.get("backend")?, ordinal) {
            ("auto", 0) => Ok(graphloop_device(Device::auto())),
            ("auto", _) => Err(invalid("\"auto\" takes device 0: name a backend to get another")),
            (backend, _) => Ok(graphloop_device(Device::open(backend.parse()?, ordinal)?)),
        })
    })
}

/// Makes a new device of the cpu backend, with the features and rules of the profile "cuda-12.2",
/// "cuda-12.4", "cuda-12.8" or "hip". NULL is the newest CUDA.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_cpu(
    profile: Text,
    out: Option<&mut *mut graphloop_device>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            let profile = profile.or(Profile::default().name(), "profile")?.parse()?;
            Ok(graphloop_device(Device::cpu(profile)))
        })
    })
}

/// Describes a device. `why` says why "auto" took it, and is NULL otherwise.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_describe(
    device: *const graphloop_device,
    backend: Option<&mut *const c_char>,
    ordinal: Option<&mut usize>,
    name: Option<&mut *const c_char>,
    driver_version: Option<&mut *const c_char>,
    why: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let device = get(device)?;
        put(backend, device.text(device.0.backend().name()));
        put(ordinal, device.0.ordinal());
        put(name, device.text(device.0.name()));
        put(driver_version, device.text(device.0.driver_version()));
        put(why, device.text_or_null(device.0.why()));
        Ok(())
    })
}

/// Gives a device's `GRAPHLOOP_FEATURE_` bits.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_features(
    device: *const graphloop_device,
    out: Option<&mut u32>,
) -> graphloop_status {
    call(|| {
        let has = get(device)?.0.features();
        *given(out, "out")? = bits([
            (has.conditional_nodes, GRAPHLOOP_FEATURE_CONDITIONAL_NODES),
            (has.switch_nodes, GRAPHLOOP_FEATURE_SWITCH_NODES),
            (has.device_updatable_nodes, GRAPHLOOP_FEATURE_DEVICE_UPDATABLE_NODES),
            (has.early_launch, GRAPHLOOP_FEATURE_EARLY_LAUNCH),
            (has.update_in_place, GRAPHLOOP_FEATURE_UPDATE_IN_PLACE),
        ]);
        Ok(())
    })
}

pub(crate) fn bits(flags: impl IntoIterator<Item = (bool, u32)>) -> u32 {
    flags.into_iter().filter_map(|(is_set, bit)| is_set.then_some(bit)).sum()
}

/// Says whether the driver has what a lowering needs. A body may still rule it out.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_allows(
    device: *const graphloop_device,
    lowering: Text,
    out: Option<&mut bool>,
) -> graphloop_status {
    call(|| {
        *given(out, "out")? = get(device)?.0.allows(lowering.get("lowering")?.parse()?);
        Ok(())
    })
}

/// Returns, once, the first failure that had no caller to go to: of a release, or of tuning.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_device_take_background_error(
    device: *mut graphloop_device,
) -> graphloop_status {
    call(|| get(device)?.0.take_background_error().map(Failure::Located).map_or(Ok(()), Err))
}

/// Creates a stream that does not synchronize with the default stream.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_stream_create(
    device: *mut graphloop_device,
    out: Option<&mut *mut graphloop_stream>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_stream(get(device)?.0.stream()?))))
}

/// Wraps a `cudaStream_t`, `CUstream` or `hipStream_t`. It stays yours, and must outlive the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_stream_wrap(
    device: *mut graphloop_device,
    raw: *mut c_void,
    out: Option<&mut *mut graphloop_stream>,
) -> graphloop_status {
    // SAFETY: the caller keeps the stream alive.
    let wrap = |device: &Device| unsafe { Stream::from_raw(device, raw, ()) };
    call(|| create(out, || Ok(graphloop_stream(wrap(&get(device)?.0)?))))
}

/// Gives the driver's handle, for `<<<>>>` and other libraries. What they enqueue during a capture
/// is recorded.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_stream_raw(
    stream: *const graphloop_stream,
    out: Option<&mut *mut c_void>,
) -> graphloop_status {
    call(|| {
        *given(out, "out")? = get(stream)?.0.as_raw();
        Ok(())
    })
}

/// Gives a new handle of a stream's device.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_stream_device(
    stream: *const graphloop_stream,
    out: Option<&mut *mut graphloop_device>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_device(get(stream)?.0.device().clone()))))
}

/// Waits for all of a stream's work. It fails during a capture.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_stream_synchronize(stream: *mut graphloop_stream) -> graphloop_status {
    call(|| Ok(get(stream)?.0.synchronize()?))
}

/// Makes later work on `stream` wait for the work that `other` has so far. During a capture this
/// forks or joins; join before the next control call.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_stream_wait_for(
    stream: *mut graphloop_stream,
    other: *mut graphloop_stream,
) -> graphloop_status {
    call(|| Ok(get(stream)?.0.wait_for(&get(other)?.0)?))
}

/// Calls `destructor` when the graph that is being recorded is gone, for what other libraries'
/// kernels use. Outside a capture, and after a failure, it calls it at once.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_keep_alive(
    stream: *mut graphloop_stream,
    user: *mut c_void,
    destructor: graphloop_destructor,
) -> graphloop_status {
    call(|| {
        let data = UserData { pointer: user, destructor: Some(given(destructor, "destructor")?) };
        Ok(get(stream)?.0.keep_alive(data)?)
    })
}
