//! Loads the HIP runtime, once for the process, and explains its result codes.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::sys::*;
use crate::gpu::{self, call, code};
use crate::{DriverError, Failure, Result};

pub(crate) const VARIABLE: &str = "GRAPHLOOP_HIP_LIBRARY";
const OLDEST: i32 = 60_000_000;

/// The runtime's calls. `GRAPHLOOP_HIP_LIBRARY` overrides the library's path.
pub fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// A runtime's version number, for people.
pub(super) fn describe_version(version: i32) -> String {
    format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100)
}

/// Where to look for one of ROCm's libraries.
pub(crate) fn candidates(name: &str) -> Vec<String> {
    let root = std::env::var("ROCM_PATH").unwrap_or_else(|_| "/opt/rocm".into());
    let files = [".7", ".6", ""].map(|major| format!("lib{name}.so{major}"));
    let installed = files.iter().map(|file| format!("{root}/lib/{file}"));
    let mut paths: Vec<String> = files.iter().cloned().chain(installed).collect();
    // A framework's streams are valid only in the runtime that it has loaded.
    paths.sort_by_cached_key(|path| !is_loaded(path));
    paths
}

#[cfg(target_os = "linux")]
fn is_loaded(path: &str) -> bool {
    use libloading::os::unix::{Library, RTLD_LAZY};
    const RTLD_NOLOAD: i32 = 4;
    // SAFETY: with this flag no library is loaded, so no code runs.
    unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_NOLOAD) }.is_ok()
}

#[cfg(not(target_os = "linux"))]
fn is_loaded(_path: &str) -> bool {
    false
}

fn load() -> Result<Api> {
    let library = gpu::load_library(VARIABLE, &candidates("amdhip64"))?;
    // SAFETY: these are the runtime's own symbols, and it stays loaded.
    let api = unsafe { Api::resolve(|name, _| gpu::symbol(library, name)) }
        .map_err(|name| gpu::missing_symbol(name, "this HIP runtime"))?;
    let mut version = 0;
    call!(Calls { api: &api }, hipRuntimeGetVersion(&mut version))?;
    if version < OLDEST {
        let (found, oldest) = (describe_version(version), describe_version(OLDEST));
        return Err(gpu::too_old("hipRuntimeGetVersion", &found, &oldest));
    }
    Ok(api)
}

/// The runtime's calls, with no device chosen.
#[derive(Clone, Copy)]
pub(super) struct Calls<'a> {
    pub(super) api: &'a Api,
}

impl Calls<'_> {
    #[inline]
    pub(super) fn check(self, call: &'static str, code: Status) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[cold]
    pub(super) fn error(self, call: &'static str, code: Status) -> DriverError {
        // Left in place, the error would fail the next check of whoever shares this thread.
        code!(self, hipGetLastError());
        let name = code!(self, hipGetErrorName(code));
        let name = match name.is_null() {
            true => format!("HIP error {code}"),
            // SAFETY: the runtime's names are static C strings.
            false => unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned(),
        };
        DriverError { call, code, name, failure: failure(code), detail: None, node: None }
    }
}

#[allow(non_upper_case_globals)]
fn failure(code: Status) -> Failure {
    match code {
        hipErrorInsufficientDriver => Failure::DriverTooOld,
        hipErrorNoDevice | hipErrorInvalidDevice => Failure::NoDevice,
        hipErrorOutOfMemory => Failure::OutOfMemory,
        hipErrorInvalidImage
        | hipErrorNoBinaryForGpu
        | hipErrorInvalidKernelFile
        | hipErrorInvalidSource
        | hipErrorSharedObjectSymbolNotFound
        | hipErrorSharedObjectInitFailed => Failure::BadImage,
        hipErrorNotFound => Failure::NotFound,
        hipErrorStreamCaptureUnsupported
        | hipErrorStreamCaptureMerge
        | hipErrorStreamCaptureIsolation
        | hipErrorStreamCaptureImplicit
        | hipErrorCapturedEvent => Failure::CaptureUnsupported,
        hipErrorStreamCaptureInvalidated => Failure::CaptureInvalidated,
        hipErrorStreamCaptureUnjoined => Failure::CaptureUnjoined,
        hipErrorECCNotCorrectable
        | hipErrorIllegalAddress
        | hipErrorLaunchTimeOut
        | hipErrorAssert
        | hipErrorLaunchFailure => Failure::ContextLost,
        hipErrorNotSupported => Failure::NotSupported,
        _ => Failure::Other,
    }
}
