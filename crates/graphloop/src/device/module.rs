//! Loading modules, with a twin for each kernel that can have one.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use graphloop_driver::compile::{host_kernels, rtc};
use graphloop_driver::{DriverError, Failure, Image, RawModule, TWIN_SUFFIX};
use graphloop_ptx::{PtxError, Rewritten, TwinInfo};

use super::kernel::Home;
use super::recording;
use super::{Backend, Buffer, Device, Kernel, Owned, Ptx, Source, TwinKernel, image};
use crate::location::Location;
use crate::{Error, ErrorKind, Result};

const NO_PTX: &str = "it was not loaded from PTX, and has no guard macro";
const OPTED_OUT: &str = "its source was marked as not guardable";
const FORMS: &str = "Every backend loads CUDA C++. cuda also loads PTX or a binary, hip loads HIP \
    source or a binary, and cpu loads host closures.";
const NEWEST_CUDA: u32 = 13;

/// Loaded kernels. It is unloaded when its last kernel, and the last graph that uses one, is gone.
#[derive(Clone)]
pub struct Module(Arc<Loaded>, Option<Arc<Ptx>>);

struct Loaded {
    module: Owned<RawModule>,
    verdicts: Verdicts,
}

/// What is known of a module's kernels beforehand.
pub(super) struct Verdicts {
    known: HashMap<String, graphloop_ptx::Kernel>,
    /// Why the other kernels have no twin. It is empty if there are no others.
    otherwise: String,
}

impl Verdicts {
    pub fn new(known: Vec<graphloop_ptx::Kernel>, otherwise: &str) -> Self {
        let known = known.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect();
        Self { known, otherwise: otherwise.into() }
    }

    /// What a kernel's twin can do, or why it has none.
    pub fn of(&self, name: &str) -> Result<std::result::Result<TwinInfo, String>> {
        match self.known.get(name) {
            Some(kernel) => Ok(kernel.twin.clone()),
            None if self.otherwise.is_empty() => {
                Err(Error::new(ErrorKind::Module, format!("the PTX has no kernel {name:?}")))
            }
            None => Ok(Err(self.otherwise.clone())),
        }
    }

    pub fn parameters(&self, name: &str) -> Option<Vec<usize>> {
        self.known.get(name)?.parameters.clone()
    }
}

impl Device {
    /// Loads the form of `source` that this device's backend understands.
    ///
    /// # Errors
    ///
    /// If there is no such form, if it is malformed or too new, or if it needs a compiler that is
    /// missing. The error has the compiler's log.
    #[track_caller]
    pub fn load(&self, source: &Source<'_>) -> Result<Module> {
        recording::blame("loading a module", &Location::caller(), || {
            self.relaxed(|| self.load_any(source))
        })
    }

    fn load_any(&self, source: &Source<'_>) -> Result<Module> {
        let backend = self.backend();
        match (backend, source.ptx, &source.hip, source.binary) {
            (Backend::Cpu, ..) if !source.host.is_empty() => {
                let text = source.ptx.map(|ptx| self.decode(ptx)).transpose()?;
                source.binary.filter(|_| text.is_none()).map(image::check_whole).transpose()?;
                let Module(loaded, _) = self.load_host(source, text.as_deref())?;
                Ok(Module(loaded, text.map(Ptx::decoded)))
            }
            (Backend::Cuda, Some(ptx), ..) => self.load_decoded(self.decode(ptx)?, source.opaque),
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
                let text = source.cuda.as_deref().ok_or_else(|| {
                    let cause = format!("the source has no form that the {backend} backend loads");
                    Error::unsupported(cause).remedy(FORMS)
                })?;
                self.compile(text, source)
            }
        }
    }

    /// Loads the CUDA C++ of `source`.
    fn compile(&self, text: &str, source: &Source<'_>) -> Result<Module> {
        match self.backend() {
            Backend::Cuda => {
                // CUDA 12 has PTX 8.
                let release = self.info().ptx_isa.map_or(NEWEST_CUDA, |isa| isa.0 + 4);
                let ptx = rtc::ptx(text, self.info().sm, release).map_err(not_compiled)?;
                let mut ptx = graphloop_ptx::decode(&ptx).map_err(malformed)?;
                self.limit_isa(&mut ptx);
                self.load_decoded(ptx, source.opaque)
            }
            Backend::Hip => self.load_image(Image::HipSource(text), Vec::new(), NO_PTX),
            Backend::Cpu => {
                let host = host_kernels(text).map_err(not_compiled)?;
                self.load_host(&Source { host, ..source.clone() }, None)
            }
        }
    }

    fn load_decoded(&self, ptx: String, is_opaque: bool) -> Result<Module> {
        let Module(loaded, _) = if is_opaque {
            self.load_image(Image::Ptx(&ptx), Vec::new(), OPTED_OUT)?
        } else {
            self.load_ptx(&ptx, false, true)?
        };
        Ok(Module(loaded, Some(Ptx::decoded(ptx))))
    }

    pub(super) fn load_image(
        &self,
        image: Image<'_>,
        known: Vec<graphloop_ptx::Kernel>,
        otherwise: &str,
    ) -> Result<Module> {
        let module = Owned::new(self, self.driver().module_load(image)?);
        Ok(Module(Arc::new(Loaded { module, verdicts: Verdicts::new(known, otherwise) }), None))
    }

    /// With `ptx`, each closure stands for the kernel of its name there, and is held to what a driver
    /// would ask of that.
    fn load_host(&self, source: &Source<'_>, ptx: Option<&str>) -> Result<Module> {
        let mut kernels = source.host.clone();
        if let Some(entries) = ptx.map(graphloop_ptx::validate).transpose().map_err(malformed)? {
            let entries: HashMap<_, _> = entries.iter().map(|it| (&it.name, it)).collect();
            kernels.retain_mut(|kernel| {
                let Some(entry) = entries.get(&kernel.name) else { return false };
                kernel.parameters.clone_from(&entry.parameters);
                (kernel.max_threads, kernel.required_block) =
                    (entry.max_threads, entry.required_block);
                true
            });
        }
        kernels.iter_mut().for_each(|kernel| kernel.guardable = !source.opaque);
        let known = kernels.iter().filter(|kernel| kernel.guardable).map(|kernel| {
            let twin = Ok(TwinInfo { early: true, foldable: true });
            graphloop_ptx::Kernel {
                name: kernel.name.clone(),
                parameters: None,
                twin,
                is_exact: true,
            }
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

    /// A library that loads machine code may have a newer compiler than the driver's, and a
    /// compiler declares its own ISA whatever the code needs.
    pub(super) fn limit_isa(&self, text: &mut String) {
        if let Some(newest) = self.info().ptx_isa {
            graphloop_ptx::limit_isa(text, newest);
        }
    }

    pub(super) fn rewrite(
        &self,
        text: &str,
        foreign: bool,
        fmad: bool,
    ) -> std::result::Result<Rewritten, PtxError> {
        let (sm, early_launch) = (self.info().sm, self.can().early_launch);
        graphloop_ptx::rewrite(text, &graphloop_ptx::Options { sm, early_launch, foreign, fmad })
    }

    pub(super) fn load_ptx(&self, text: &str, foreign: bool, fmad: bool) -> Result<Module> {
        let why_not = match self.rewrite(text, foreign, fmad) {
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

fn not_compiled(error: DriverError) -> Error {
    let remedy = match error.failure {
        Failure::NoDriver => {
            "CUDA C++ needs NVRTC, from the CUDA toolkit or pip's nvidia-cuda-nvrtc, or `c++` on the \
             cpu backend. PTX and host closures need no compiler."
        }
        _ => "The message is the compiler's.",
    };
    Error::from(error).remedy(remedy)
}

pub(super) fn malformed(error: PtxError) -> Error {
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
        recording::blame("finding a kernel", &Location::caller(), || {
            device.relaxed(|| {
                let function = device.driver().module_function(self.0.module.raw(), name);
                let function = function.map_err(|error| missing(error, "kernel", name))?;
                let twin = Some(self.twin(name)?);
                let parameters = match self.0.verdicts.parameters(name) {
                    None => device.driver().function_parameters(function)?,
                    known => known,
                };
                Ok(Kernel::new(Home::Loaded(self.clone()), name, function, parameters, twin))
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
        recording::blame("finding a global", &Location::caller(), || {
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

    pub(super) fn ptx(&self) -> Option<&Arc<Ptx>> {
        self.1.as_ref()
    }

    pub(super) fn verdicts(&self) -> &Verdicts {
        &self.0.verdicts
    }

    /// The twin of a kernel, or why it has none.
    pub(super) fn twin(&self, name: &str) -> Result<std::result::Result<TwinKernel, String>> {
        let TwinInfo { early, foldable } = match self.0.verdicts.of(name)? {
            Ok(info) => info,
            Err(why) => return Ok(Err(why)),
        };
        let driver = self.device().driver();
        let function =
            driver.module_function(self.0.module.raw(), &format!("{name}{TWIN_SUFFIX}"))?;
        let max_threads = driver.function_max_threads(function)?;
        Ok(Ok(TwinKernel { function, max_threads, early, foldable }))
    }
}

fn missing(error: DriverError, what: &str, name: &str) -> Error {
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
