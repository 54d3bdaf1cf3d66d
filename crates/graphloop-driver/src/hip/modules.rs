//! Modules, their kernels, and the library's own kernels.

use std::collections::HashMap;

use super::Hip;
use super::sys::*;
use crate::compile::rtc;
use crate::control::{self, Builtin};
use crate::gpu::{self, AlignedImage, call};
use crate::{Image, RawFunction, RawModule, Result};

/// What has been loaded through this backend.
#[derive(Default)]
pub(super) struct Modules {
    /// The runtime does not promise to copy an image.
    images: HashMap<RawModule, AlignedImage>,
    /// A node of another library holds a host stub in place of a function, and the runtime's own
    /// queries crash on one. So only these are asked about.
    functions: HashMap<RawFunction, (RawModule, String)>,
}

impl Hip {
    pub(super) fn load(&self, image: Image<'_>) -> Result<RawModule> {
        const CALL: &str = "hipModuleLoadData";
        let image = match image {
            Image::Binary(bytes) => AlignedImage::new(CALL, bytes)?,
            Image::HipSource(source) => {
                AlignedImage::new(CALL, &rtc::code_object(source, &self.architecture)?)?
            }
            Image::Ptx(_) | Image::DeferredPtx(_) | Image::Host(_) => {
                return Err(gpu::unsupported(
                    CALL,
                    "the hip backend loads code objects and HIP source",
                ));
            }
        };
        let (_scope, mut module) = (self.enter()?, RawModule(0));
        call!(self, hipModuleLoadData(&mut module, image.as_ptr()))?;
        self.modules.lock().images.insert(module, image);
        Ok(module)
    }

    pub(super) fn unload(&self, module: RawModule) -> Result<()> {
        let _scope = self.enter()?;
        // Forgotten first, since another thread may be given the same handles right after.
        let mut modules = self.modules.lock();
        modules.functions.retain(|_, (owner, _)| *owner != module);
        let image = modules.images.remove(&module);
        drop(modules);
        call!(self, hipModuleUnload(module)).inspect_err(|_| std::mem::forget(image))
    }

    pub(super) fn find_function(&self, module: RawModule, name: &str) -> Result<RawFunction> {
        let (_scope, mut function) = (self.enter()?, RawFunction(0));
        let c_name = gpu::c_name("hipModuleGetFunction", name)?;
        call!(self, hipModuleGetFunction(&mut function, module, c_name.as_ptr()))
            .map_err(|error| gpu::explained(error, name))?;
        self.modules.lock().functions.insert(function, (module, name.to_owned()));
        Ok(function)
    }

    pub(super) fn find_builtin(&self, kernel: Builtin, steering: bool) -> Result<RawFunction> {
        if steering {
            return Err(gpu::unsupported("builtin", "HIP has no nodes that a kernel can steer"));
        }
        let load = || gpu::load_builtins(self, Image::HipSource(control::SOURCE));
        gpu::builtin(&self.builtins, &self.loading, kernel, load)
    }

    pub(super) fn name(&self, function: RawFunction) -> Option<String> {
        self.modules.lock().functions.get(&function).map(|(_, name)| name.clone())
    }

    pub(super) fn max_threads(&self, function: RawFunction) -> Result<u32> {
        let (_scope, mut real, mut threads) = (self.enter()?, RawFunction(0), 0);
        let is_stub = self.name(function).is_none()
            && call!(self, optional hipGetFuncBySymbol(&mut real, function.0 as *const _)).is_ok();
        let function = if is_stub { real } else { function };
        call!(
            self,
            hipFuncGetAttribute(&mut threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
        )?;
        Ok(threads as u32)
    }
}
