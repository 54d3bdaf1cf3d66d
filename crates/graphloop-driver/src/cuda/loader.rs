//! Loads and initialises the CUDA driver, once for the process.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use super::sys::{Api, CUcontext, Status};
use crate::codes::cuda_error;
use crate::gpu::{self, call, code};
use crate::{DriverError, Result};

const OLDEST: i32 = 12000;
const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

type GetVersion = unsafe extern "C" fn(*mut i32) -> Status;
type GetProcAddress = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut i32) -> Status;

/// The driver's calls, after `cuInit`. `GRAPHLOOP_CUDA_LIBRARY` overrides the library's path.
pub fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// A driver's version number, for people.
pub(super) fn describe_version(version: i32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

fn load() -> Result<Api> {
    let library = gpu::load_library("GRAPHLOOP_CUDA_LIBRARY", &[LIBRARY.into()])?;
    let exported = |name| {
        gpu::symbol(library, name).ok_or_else(|| gpu::missing_symbol(name, "the CUDA driver"))
    };

    let (address, mut version) = (exported("cuDriverGetVersion")?, 0);
    // SAFETY: the symbol has had this signature in every version.
    match unsafe { std::mem::transmute::<usize, GetVersion>(address)(&mut version) } {
        0 => {}
        code => return Err(cuda_error("cuDriverGetVersion", code)),
    }
    let found = describe_version(version);
    if version < OLDEST {
        return Err(gpu::too_old("cuDriverGetVersion", &found, &describe_version(OLDEST)));
    }

    let address = exported("cuGetProcAddress_v2")?;
    // SAFETY: the suffix fixes the signature.
    let get_address = unsafe { std::mem::transmute::<usize, GetProcAddress>(address) };
    let find = |field: &str, since: i32| {
        // Asked for a version beyond its own, a driver may answer with an older signature.
        if since > version {
            return None;
        }
        let name = CString::new(field.split('_').next()?).ok()?;
        let (mut address, mut status) = (0, 0);
        // SAFETY: the name ends in NUL, and the other pointers are to locals.
        let code = unsafe { get_address(name.as_ptr(), &mut address, since, 0, &mut status) };
        (code == 0 && address != 0).then_some(address)
    };
    // SAFETY: the driver gives each function at the version that is asked for, and stays loaded.
    let api = unsafe { Api::resolve(find) }
        .map_err(|name| gpu::missing_symbol(name, &format!("the driver for {found}")))?;
    call!(Calls { api: &api }, cuInit(0))?;
    Ok(api)
}

/// The driver's calls, with no device chosen.
#[derive(Clone, Copy)]
pub(super) struct Calls<'a> {
    pub(super) api: &'a Api,
}

impl<'a> Calls<'a> {
    #[inline]
    pub(super) fn check(self, call: &'static str, code: Status) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[cold]
    fn error(self, call: &'static str, code: Status) -> DriverError {
        let mut error = cuda_error(call, code);
        let mut name = std::ptr::null();
        if !error.name.starts_with("CUDA_ERROR_")
            && code!(self, cuGetErrorName(code, &mut name)) == 0
            && !name.is_null()
        {
            // SAFETY: the driver's names are static C strings.
            error.name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
        }
        error
    }

    /// Makes a context current until the result is dropped.
    pub(super) fn push(self, context: CUcontext) -> Result<Pushed<'a>> {
        call!(self, cuCtxPushCurrent(context))?;
        Ok(Pushed(self))
    }
}

/// Pops a context when dropped.
pub(super) struct Pushed<'a>(Calls<'a>);

impl Drop for Pushed<'_> {
    fn drop(&mut self) {
        // After a push, this fails only if the driver has shut down, and every other call with it.
        code!(self.0, cuCtxPopCurrent(&mut 0));
    }
}
