//! Modules, their kernels, and the library's own kernels.

use std::ffi::{CStr, c_void};

use super::Cuda;
use super::sys::*;
use crate::control::{self, Builtin};
use crate::gpu::{self, AlignedImage, call};
use crate::{Image, RawFunction, RawModule, Result, codes};

const LOG_BYTES: usize = 16 << 10;

impl Cuda {
    pub(super) fn load(&self, image: Image<'_>) -> Result<RawModule> {
        const CALL: &str = "cuModuleLoadDataEx";
        let image = match image {
            Image::Ptx(text) => AlignedImage::new(CALL, text.as_bytes())?,
            Image::Binary(bytes) => AlignedImage::new(CALL, bytes)?,
            Image::HipSource(_) | Image::Host(_) => {
                return Err(gpu::unsupported(
                    CALL,
                    "the cuda backend loads PTX, cubins and fatbins",
                ));
            }
        };
        let (_scope, mut module, mut log) = (self.enter()?, RawModule(0), vec![0_u8; LOG_BYTES]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        call!(self, cuModuleLoadDataEx(&mut module, image.as_ptr(), 2, options, values))
            .map_err(|error| gpu::explained(error, &gpu::text(&log)))?;
        Ok(module)
    }

    pub(super) fn find_builtin(&self, kernel: Builtin, steering: bool) -> Result<RawFunction> {
        let load = || gpu::load_builtins(self, Image::Ptx(&control::ptx(steering, self.info.sm)));
        gpu::builtin(&self.builtins[usize::from(steering)], &self.loading, kernel, load)
    }

    /// Asks about a function. Launches also accept a `CUkernel` in its place, and queries do not.
    fn ask<T>(&self, function: RawFunction, query: impl Fn(RawFunction) -> Result<T>) -> Result<T> {
        let _scope = self.enter()?;
        query(function).or_else(|error| {
            let mut real = RawFunction(0);
            let is_kernel = error.code == codes::INVALID_HANDLE
                && call!(self, cuKernelGetFunction(&mut real, function.0)).is_ok();
            if is_kernel { query(real) } else { Err(error) }
        })
    }

    pub(super) fn attribute(&self, function: RawFunction, attribute: i32) -> Result<i32> {
        self.ask(function, |function| {
            let mut value = 0;
            call!(self, cuFuncGetAttribute(&mut value, attribute, function)).map(|()| value)
        })
    }

    pub(super) fn set_attribute(
        &self,
        function: RawFunction,
        attribute: i32,
        value: i32,
    ) -> Result<()> {
        self.ask(function, |function| call!(self, cuFuncSetAttribute(function, attribute, value)))
    }

    pub(super) fn name(&self, function: RawFunction) -> Result<Option<String>> {
        if self.api.cuFuncGetName.is_none() {
            return Ok(None);
        }
        self.ask(function, |function| {
            let mut name = std::ptr::null();
            call!(self, optional cuFuncGetName(&mut name, function))?;
            // SAFETY: the name is a C string that lives as long as the function's module.
            let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
            Ok(name.map(|name| name.to_string_lossy().into_owned()))
        })
    }

    /// The offset and the size of each parameter, if the driver can tell.
    pub(super) fn layout(&self, function: RawFunction) -> Result<Option<Vec<(usize, usize)>>> {
        if self.api.cuFuncGetParamInfo.is_none() {
            return Ok(None);
        }
        self.ask(function, |function| {
            let mut layout = Vec::new();
            loop {
                let (index, mut offset, mut size) = (layout.len(), 0, 0);
                match call!(self, optional cuFuncGetParamInfo(function, index, &mut offset, &mut size)) {
                    Ok(()) => layout.push((offset, size)),
                    // The driver has no count, only this answer to an index past the end.
                    Err(error) if error.code == codes::INVALID_VALUE => return Ok(Some(layout)),
                    Err(error) => return Err(error),
                }
            }
        })
    }
}
