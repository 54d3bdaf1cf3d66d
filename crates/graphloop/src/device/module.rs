//! Loading modules, with a twin for each kernel that can have one.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use graphloop_driver::{Failure, Image, RawFunction, RawModule, TWIN_SUFFIX};
use graphloop_ptx::TwinInfo;

use super::{Backend, Buffer, Device, Kernel, KernelData, Owned, Source, TwinKernel, image};
use crate::capture::Recorder;
use crate::location::Location;
use crate::{Error, ErrorKind, Result};

const NO_PTX: &str = "it was not loaded from PTX, and has no guard macro";
const OPTED_OUT: &str = "its source was marked as not guardable";

/// Loaded kernels. It is unloaded when its last kernel, and the last graph that uses one, is gone.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    module: Owned<RawModule>,
    /// What is known of each kernel beforehand, by name.
    known: HashMap<String, graphloop_ptx::Kernel>,
    /// Why the other kernels have no twin.
    otherwise: String,
}

impl Device {
    /// Loads the form of `source` that this device's backend understands.
    ///
    /// # Errors
    ///
    /// If there is no such form, or it is malformed or too new. The error has the compiler's log.
    #[track_caller]
    pub fn load(&self, source: &Source<'_>) -> Result<Module> {
        Recorder::blame("loading a module", &Location::caller(), || {
            self.relaxed(|| self.load_any(source))
        })
    }

    /// Makes a kernel that another library loaded guardable, for as long as the result, or a graph
    /// that uses it, lives. [`Kernel::why_not_guardable`] says whether that worked.
    ///
    /// `fmad` is false if the PTX was assembled with `--fmad=false`.
    ///
    /// # Errors
    ///
    /// If the PTX is malformed or has no kernel of this name.
    ///
    /// # Safety
    ///
    /// `function` is a `CUfunction` of this device that was compiled from the kernel `name` of
    /// `ptx`, and stays loaded as long as the result lives.
    #[track_caller]
    pub unsafe fn adopt(
        &self,
        function: *mut c_void,
        ptx: &[u8],
        name: &str,
        fmad: bool,
    ) -> Result<Kernel> {
        Recorder::blame("adopting a kernel", &Location::caller(), || {
            if function.is_null() {
                return Err(Error::invalid("the kernel's handle is null"));
            }
            let function = RawFunction(function as usize);
            // A library that loads machine code may have a newer compiler than the driver's, and a
            // compiler declares its own ISA whatever the code needs.
            let mut text = graphloop_ptx::decode(ptx).map_err(malformed)?;
            if let Some(newest) = self.info().ptx_isa {
                graphloop_ptx::limit_isa(&mut text, newest);
            }
            let load = || self.load_ptx(&text, true, fmad)?.describe(function, name);
            let kernel = self.relaxed(load)?;
            let mut adopted = self.shared().adopted.lock();
            adopted.retain(|_, kernel| kernel.strong_count() > 0);
            adopted.insert(function, Arc::downgrade(&kernel.0));
            Ok(kernel)
        })
    }

    fn load_any(&self, source: &Source<'_>) -> Result<Module> {
        let backend = self.backend();
        match (backend, source.ptx, &source.hip, source.binary) {
            (Backend::Cpu, ..) if !source.host.is_empty() => self.load_host(source),
            (Backend::Cuda, Some(ptx), ..) if source.opaque => {
                self.load_image(Image::Ptx(&self.decode(ptx)?), Vec::new(), OPTED_OUT)
            }
            (Backend::Cuda, Some(ptx), ..) => self.load_ptx(&self.decode(ptx)?, false, true),
            (Backend::Hip, _, Some(text), _) => {
                self.load_image(Image::HipSource(text), Vec::new(), NO_PTX)
            }
            (Backend::Cuda | Backend::Hip, .., Some(binary)) => {
                image::check_whole(binary)?;
                self.load_image(Image::Binary(binary), Vec::new(), NO_PTX)
            }
            _ => {
                // Bad PTX is named as such on every backend, so that it can be found without a GPU.
                source.ptx.map(|ptx| self.decode(ptx)).transpose()?;
                let cause = format!("the source has no form that the {backend} backend loads");
                Err(Error::unsupported(cause).remedy(
                    "cuda loads PTX or a binary, hip loads HIP source or a binary, and cpu loads \
                     host closures.",
                ))
            }
        }
    }

    fn load_image(
        &self,
        image: Image<'_>,
        known: Vec<graphloop_ptx::Kernel>,
        otherwise: &str,
    ) -> Result<Module> {
        let module = Owned::new(self, self.driver().module_load(image)?);
        let known = known.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect();
        Ok(Module(Arc::new(Loaded { module, known, otherwise: otherwise.into() })))
    }

    fn load_host(&self, source: &Source<'_>) -> Result<Module> {
        let mut kernels = source.host.clone();
        kernels.iter_mut().for_each(|kernel| kernel.guardable = !source.opaque);
        let known = kernels.iter().filter(|kernel| kernel.guardable).map(|kernel| {
            let twin = Ok(TwinInfo { early: true, foldable: true });
            graphloop_ptx::Kernel { name: kernel.name.clone(), parameters: None, twin }
        });
        self.load_image(Image::Host(&kernels), known.collect(), OPTED_OUT)
    }

    fn decode(&self, ptx: &[u8]) -> Result<String> {
        let text = graphloop_ptx::decode(ptx).map_err(malformed)?;
        match graphloop_ptx::isa(&text).zip(self.info().ptx_isa) {
            Some((its, ours)) if its > ours => {
                let cause = format!(
                    "the PTX is too new: its ISA is {}.{}, and this driver ({}) loads up to {}.{}",
                    its.0,
                    its.1,
                    self.driver_version(),
                    ours.0,
                    ours.1
                );
                Err(Error::new(ErrorKind::Module, cause)
                    .remedy("Compile it with an older toolkit, or upgrade the driver."))
            }
            _ => Ok(text),
        }
    }

    fn load_ptx(&self, text: &str, foreign: bool, fmad: bool) -> Result<Module> {
        let (sm, early_launch) = (self.info().sm, self.can().early_launch);
        let options = graphloop_ptx::Options { sm, early_launch, foreign, fmad };
        let why_not = match graphloop_ptx::rewrite(text, &options) {
            Ok(new) => match self.load_image(Image::Ptx(&new.text), new.kernels, "") {
                Err(error) if error.failure() == Some(Failure::BadImage) => error.brief(),
                loaded => return loaded,
            },
            Err(error) => error.to_string(),
        };
        // If the fault is the module's own, this reports it with the user's line numbers.
        let otherwise = format!("its PTX could not be rewritten: {why_not}");
        self.load_image(Image::Ptx(text), Vec::new(), &otherwise)
    }
}

fn malformed(error: graphloop_ptx::PtxError) -> Error {
    Error::new(ErrorKind::Module, error.to_string())
        .remedy("Pass the whole text that `nvcc --ptx`, NVRTC or Triton wrote.")
}

impl Module {
    /// Finds a kernel.
    ///
    /// # Errors
    ///
    /// If the module has none of this name.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let device = self.device();
        Recorder::blame("finding a kernel", &Location::caller(), || {
            device.relaxed(|| {
                let function = device.driver().module_function(self.0.module.raw(), name);
                self.describe(function.map_err(|error| missing(error, "kernel", name))?, name)
            })
        })
    }

    /// Finds a global variable. The buffer keeps the module loaded.
    ///
    /// # Errors
    ///
    /// If the module has none of this name.
    #[track_caller]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let device = self.device();
        Recorder::blame("finding a global", &Location::caller(), || {
            let (address, bytes) = device.relaxed(|| {
                let found = device.driver().module_global(self.0.module.raw(), name);
                found.map_err(|error| missing(error, "global", name))
            })?;
            Ok(Buffer::<u8>::wrap(device, address, bytes, true, Box::new(self.clone())).cast())
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.0.module.device()
    }

    fn describe(&self, function: RawFunction, name: &str) -> Result<Kernel> {
        let driver = self.device().driver();
        let known = self.0.known.get(name);
        let twin = match known.map(|kernel| &kernel.twin) {
            Some(Ok(TwinInfo { early, foldable })) => {
                let twin_name = format!("{name}{TWIN_SUFFIX}");
                let function = driver.module_function(self.0.module.raw(), &twin_name)?;
                let max_threads = driver.function_max_threads(function)?;
                Ok(TwinKernel { function, max_threads, early: *early, foldable: *foldable })
            }
            Some(Err(why)) => Err(why.clone()),
            None if self.0.otherwise.is_empty() => {
                let cause = format!("the PTX has no kernel {name:?}");
                return Err(Error::new(ErrorKind::Module, cause));
            }
            None => Err(self.0.otherwise.clone()),
        };
        let parameters = match known.and_then(|kernel| kernel.parameters.clone()) {
            Some(sizes) => Some(sizes),
            None => driver.function_parameters(function)?,
        };
        let (module, name, launched_with) = (self.clone(), name.into(), OnceLock::new());
        Ok(Kernel(Arc::new(KernelData { module, name, function, parameters, launched_with, twin })))
    }
}

fn missing(error: graphloop_driver::DriverError, what: &str, name: &str) -> Error {
    match error.failure {
        Failure::NotFound => Error::from(error).because(format!("there is no {what} {name:?}")),
        _ => error.into(),
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:#x} of {:?})", self.0.module.raw().0, self.device())
    }
}
