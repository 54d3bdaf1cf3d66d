//! Compiles HIP source with hiprtc, which is loaded on first use and needs no GPU.

#![allow(missing_docs, non_camel_case_types, non_snake_case)]

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::sync::OnceLock;

use super::loader;
use crate::gpu::declare::declare;
use crate::gpu::{self, call, code};
use crate::{DEVICE_HEADER, DriverError, Failure};

declare! {
    types {
        Status = i32 as "hiprtcResult";
        hiprtcProgram = usize;
    }
    constants {
        HIPRTC_ERROR_OUT_OF_MEMORY: i32 = 1;
        HIPRTC_ERROR_COMPILATION: i32 = 6;
    }
    structs {}
    required {
        hiprtcGetErrorString(Status) -> *const c_char;
        hiprtcCreateProgram(
            *mut hiprtcProgram, *const c_char, *const c_char, i32, *mut *const c_char,
            *mut *const c_char,
        );
        hiprtcDestroyProgram(*mut hiprtcProgram);
        hiprtcCompileProgram(hiprtcProgram, i32, *mut *const c_char);
        hiprtcGetProgramLogSize(hiprtcProgram, *mut usize);
        hiprtcGetProgramLog(hiprtcProgram, *mut c_char);
        hiprtcGetCodeSize(hiprtcProgram, *mut usize);
        hiprtcGetCode(hiprtcProgram, *mut c_char);
    }
    optional {}
}

/// Compiles source, which may include `graphloop/device.cuh`, to a code object for an architecture
/// such as `gfx1100`. `GRAPHLOOP_HIPRTC_LIBRARY` overrides the compiler's path.
pub fn compile(source: &str, architecture: &str) -> crate::Result<Vec<u8>> {
    static API: OnceLock<crate::Result<Api>> = OnceLock::new();
    let api = API.get_or_init(load).as_ref().map_err(Clone::clone)?;

    let (source, header) = (c_text(source)?, c_text(DEVICE_HEADER)?);
    let (mut headers, mut names) = ([header.as_ptr()], [c"graphloop/device.cuh".as_ptr()]);
    let (headers, names, file) = (headers.as_mut_ptr(), names.as_mut_ptr(), c"source.cu".as_ptr());
    let (mut program, mut raw) = (Program { api, raw: 0 }, 0);
    call!(program, hiprtcCreateProgram(&mut raw, source.as_ptr(), file, 1, headers, names))?;
    program.raw = raw;

    let target = c_text(&format!("--offload-arch={architecture}"))?;
    let mut options = [target.as_ptr(), c"-std=c++17".as_ptr()];
    call!(program, hiprtcCompileProgram(program.raw, options.len() as i32, options.as_mut_ptr()))
        .map_err(|error| gpu::explained(error, &program.log().unwrap_or_default()))?;

    let mut size = 0;
    call!(program, hiprtcGetCodeSize(program.raw, &mut size))?;
    let mut object = vec![0_u8; size];
    call!(program, hiprtcGetCode(program.raw, object.as_mut_ptr().cast()))?;
    Ok(object)
}

fn load() -> crate::Result<Api> {
    let mut paths = loader::candidates("hiprtc");
    if let Some(runtime) = std::env::var_os(loader::VARIABLE) {
        let beside = |file| Path::new(&runtime).with_file_name(file).display().to_string();
        paths.splice(..0, ["libhiprtc.so.7", "libhiprtc.so.6"].map(beside));
    }
    let library = gpu::load_library("GRAPHLOOP_HIPRTC_LIBRARY", &paths)?;
    // SAFETY: these are the compiler's own symbols, and it stays loaded.
    unsafe { Api::resolve(|name, _| gpu::symbol(library, name)) }
        .map_err(|name| gpu::missing_symbol(name, "this hiprtc"))
}

fn c_text(text: &str) -> crate::Result<CString> {
    CString::new(text).map_err(|error| {
        gpu::refusal("hiprtcCreateProgram", Failure::BadImage, "invalid source", error.to_string())
    })
}

struct Program {
    api: &'static Api,
    raw: hiprtcProgram,
}

impl Program {
    fn check(&self, call: &'static str, code: Status) -> crate::Result<()> {
        let failure = match code {
            0 => return Ok(()),
            HIPRTC_ERROR_OUT_OF_MEMORY => Failure::OutOfMemory,
            HIPRTC_ERROR_COMPILATION => Failure::BadImage,
            _ => Failure::Other,
        };
        // SAFETY: hiprtc has a static C string for every code.
        let name = unsafe { CStr::from_ptr((self.api.hiprtcGetErrorString)(code)) };
        let name = name.to_string_lossy().into_owned();
        Err(DriverError { call, code, name, failure, detail: None, node: None })
    }

    fn log(&self) -> crate::Result<String> {
        let mut size = 0;
        call!(self, hiprtcGetProgramLogSize(self.raw, &mut size))?;
        let mut log = vec![0_u8; size + 1];
        call!(self, hiprtcGetProgramLog(self.raw, log.as_mut_ptr().cast()))?;
        Ok(gpu::text(&log))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.raw != 0 {
            code!(self, hiprtcDestroyProgram(&mut self.raw));
        }
    }
}
