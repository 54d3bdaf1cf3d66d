//! The registry of kernels that other libraries loaded.

use std::ffi::c_void;
use std::sync::{Arc, Weak};

use graphloop_driver::{RawFunction, RawNode};

use super::foreign::{Assembler, Foreign, Twins};
use super::kernel::Home;
use super::module::malformed;
use super::recording;
use super::{Device, Kernel, KernelData, Ptx};
use crate::location::Location;
use crate::{Error, Result};

/// Finds the module of the kernel that a node launches, given the kernel's handle and name. The
/// module's PTX is then certainly that kernel's code.
pub type Finder =
    dyn Fn(&Device, RawNode, RawFunction, &str) -> Result<Option<Arc<Foreign>>> + Send + Sync;

/// Keeps a kernel in the registry. Once its library unloads it, the driver may give its handle to
/// another, so graphs that still hold the kernel do not keep it there.
#[derive(Debug)]
pub struct Registration(Kernel);

impl Registration {
    /// Makes the kernel's twin now, or says why it can have none.
    pub fn make_twin(&self) -> Result<Option<&str>> {
        self.0.make_twin().map(|()| self.0.why_not_guardable())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (Kernel(data), mut adopted) = (&self.0, self.0.device().shared().adopted.lock());
        if adopted.get(&data.function).is_some_and(|listed| listed.as_ptr() == Arc::as_ptr(data)) {
            adopted.remove(&data.function);
        }
    }
}

impl Foreign {
    /// Adopts one of its kernels, whose twin is made when a plan asks for it. Without `name` the
    /// driver is asked, and if it cannot tell, the kernel is left alone.
    ///
    /// # Safety
    ///
    /// `function` is of this module, and stays loaded while the result or a graph that uses it lives.
    pub unsafe fn register(
        self: &Arc<Self>,
        function: RawFunction,
        name: Option<String>,
    ) -> Result<Option<Registration>> {
        let name = match name {
            None => self.device.driver().function_name(function)?,
            given => given,
        };
        let kernel = name.map(|name| self.kernel(function, &name)).transpose()?;
        let mut adopted = self.device.shared().adopted.lock();
        match &kernel {
            Some(kernel) => adopted.insert(function, Arc::downgrade(&kernel.0)),
            None => adopted.remove(&function),
        };
        Ok(kernel.map(Registration))
    }

    pub(crate) fn kernel(self: &Arc<Self>, function: RawFunction, name: &str) -> Result<Kernel> {
        let parameters = self.device.driver().function_parameters(function)?;
        Ok(Kernel::new(Home::Foreign(self.clone()), name, function, parameters, None))
    }

    /// Has `finder` asked about each recorded kernel that is not in the device's registry.
    pub fn find_with(device: &Device, finder: Arc<Finder>) {
        let mut finders = device.shared().finders.lock();
        if !finders.iter().any(|listed| Arc::ptr_eq(listed, &finder)) {
            finders.push(finder);
        }
    }
}

impl Device {
    /// Makes a kernel that another library loaded guardable, for as long as the result, or a graph
    /// that uses it, lives. [`Kernel::why_not_guardable`] says whether that worked.
    ///
    /// `fmad` is false if the PTX was assembled with `--fmad=false`. The twins of one text are
    /// compiled once, by the driver.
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
        recording::blame("adopting a kernel", &Location::caller(), || {
            if function.is_null() {
                return Err(Error::invalid("the kernel's handle is null"));
            }
            let function = RawFunction(function as usize);
            let module = self.vouched(graphloop_ptx::decode(ptx).map_err(malformed)?, fmad)?;
            let (twin, parameters) = match module.twin(name)? {
                (twin, None) => (twin, self.driver().function_parameters(function)?),
                known => known,
            };
            let kernel = Kernel::new(Home::Foreign(module), name, function, parameters, Some(twin));
            let mut adopted = self.shared().adopted.lock();
            adopted.retain(|_, kernel| kernel.strong_count() > 0);
            adopted.insert(function, Arc::downgrade(&kernel.0));
            Ok(kernel)
        })
    }

    /// The module of an adopted kernel that has this text, or else a new one with its twins.
    fn vouched(&self, text: String, fmad: bool) -> Result<Arc<Foreign>> {
        let adopted: Vec<Arc<KernelData>> =
            self.shared().adopted.lock().values().filter_map(Weak::upgrade).collect();
        let is_same = |module: &Foreign| {
            matches!(module.assembler, Assembler::Driver)
                && module.fmad == fmad
                && module.ptx.text() == Some(&text)
        };
        for kernel in adopted {
            if let Home::Foreign(module) = &kernel.home
                && is_same(module)
            {
                return Ok(module.clone());
            }
        }
        let mut limited = text.clone();
        self.limit_isa(&mut limited);
        let twins = Twins::Given(self.relaxed(|| self.load_ptx(&limited, true, fmad))?).into();
        let (device, ptx) = (self.clone(), Ptx::decoded(text));
        Ok(Arc::new(Foreign {
            device,
            ptx,
            fmad,
            assembler: Assembler::Driver,
            found: Default::default(),
            twins,
        }))
    }

    /// The adopted kernel that `node` launches as `function`, if there is one.
    pub(crate) fn adopted(&self, node: RawNode, function: RawFunction) -> Option<Kernel> {
        self.note_background(self.look_up(node, function)).flatten()
    }

    fn look_up(&self, node: RawNode, function: RawFunction) -> Result<Option<Kernel>> {
        let listed =
            self.shared().adopted.lock().get(&function).and_then(Weak::upgrade).map(Kernel);
        let finders = self.shared().finders.lock().clone();
        if listed.is_none() && finders.is_empty() {
            return Ok(None);
        }
        let Some(name) = self.driver().function_name(function)? else { return Ok(listed) };
        // A library unloads a kernel a moment before its registration ends.
        if let Some(kernel) = listed.filter(|kernel| kernel.name() == name) {
            return Ok(Some(kernel));
        }
        for finder in finders {
            if let Some(module) = self.relaxed(|| finder(self, node, function, &name))? {
                let mut found = module.found.lock();
                let kernel = match found.get(&function).and_then(Weak::upgrade) {
                    Some(kernel) => Kernel(kernel),
                    None => module.kernel(function, &name)?,
                };
                found.insert(function, Arc::downgrade(&kernel.0));
                return Ok(Some(kernel));
            }
        }
        Ok(None)
    }
}
