//! Footprints that users declare, for kernels whose PTX is not at hand.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Weak};

use graphloop_driver::RawFunction;
use graphloop_ptx::{Origin, Role, Use};
use parking_lot::Mutex;

use super::recording;
use super::{Device, Kernel};
use crate::location::Location;
use crate::{Error, Result};

const ACTION: &str = "declaring a footprint";

/// Each declaration, with the owner for whose life it holds. After that, the driver may give the
/// handle to another kernel.
pub(super) type Table = Mutex<HashMap<RawFunction, (Weak<dyn Any + Send + Sync>, Arc<[Use]>)>>;

/// A pointer among a kernel's arguments, and what the kernel does in the allocation that it points
/// into. See [`Kernel::declare_footprint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    argument: usize,
    offset: usize,
    writes: bool,
}

impl Access {
    /// The kernel only reads through this argument, counted from 0.
    pub const fn reads(argument: usize) -> Self {
        Self { argument, offset: 0, writes: false }
    }

    /// The kernel may write through it, by atomics too, and read.
    pub const fn writes(argument: usize) -> Self {
        Self { argument, offset: 0, writes: true }
    }

    /// The argument is a struct, and the pointer is this many bytes into it.
    #[must_use]
    pub const fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Refuses a pointer that is not within arguments of these sizes.
    fn check(self, sizes: &[usize]) -> Result<()> {
        let Self { argument, offset, .. } = self;
        let cause = match sizes.get(argument) {
            Some(&size) if offset.checked_add(8).is_some_and(|end| end <= size) => return Ok(()),
            Some(size) => {
                format!("argument {argument} has {size} bytes, so no pointer is at offset {offset}")
            }
            None => format!("there is no argument {argument}: the kernel takes {}", sizes.len()),
        };
        Err(Error::invalid(cause).remedy("Count all the arguments from 0, pointers or not."))
    }
}

/// Keeps a footprint declared. See [`Device::declare_footprint`].
#[derive(Debug)]
#[must_use = "the footprint is declared only while this lives"]
pub struct Declaration(#[expect(dead_code, reason = "it is only held")] Arc<()>);

impl Kernel {
    /// Says all the memory that this kernel touches, so that it can run beside other work. This is
    /// for binaries and closures: a kernel from PTX needs no declaration. It holds while this kernel
    /// or a clone of it lives, and replaces an earlier one.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// use graphloop::{Access, Source};
    ///
    /// let text = r#"extern "C" __global__ void copy_one(float* to, float* from) { *to = *from; }"#;
    /// let kernel = stream.device().load(&Source::new().cuda(text))?.kernel("copy_one")?;
    /// // SAFETY: the kernel writes through its first argument, and reads through its second.
    /// unsafe { kernel.declare_footprint(&[Access::writes(0), Access::reads(1)]) }?;
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a pointer is not within the kernel's parameters, where those are known.
    ///
    /// # Safety
    ///
    /// The kernel touches no global memory but the allocations that these pointers point into,
    /// writes only where they say so, and does not signal or wait for other work.
    #[track_caller]
    pub unsafe fn declare_footprint(&self, accesses: &[Access]) -> Result<()> {
        recording::blame(ACTION, &Location::caller(), || {
            self.device().declare(self.0.function, self.parameters(), &self.0, accesses)
        })
    }
}

impl Device {
    /// As [`Kernel::declare_footprint`], for a kernel that another library loaded. Keep the result
    /// for as long as graphs use the kernel, since they ask while they are tuned.
    ///
    /// # Errors
    ///
    /// If the handle is null, or a pointer is not within the kernel's parameters.
    ///
    /// # Safety
    ///
    /// As there. `function` is a `CUfunction` of this device, and stays loaded as long as the result
    /// lives.
    #[track_caller]
    pub unsafe fn declare_footprint(
        &self,
        function: *mut c_void,
        accesses: &[Access],
    ) -> Result<Declaration> {
        recording::blame(ACTION, &Location::caller(), || {
            if function.is_null() {
                return Err(Error::invalid("the kernel's handle is null"));
            }
            let (function, owner) = (RawFunction(function as usize), Arc::new(()));
            let sizes = self.relaxed(|| Ok(self.driver().function_parameters(function)?))?;
            self.declare(function, sizes.as_deref(), &owner, accesses)?;
            Ok(Declaration(owner))
        })
    }

    fn declare(
        &self,
        function: RawFunction,
        sizes: Option<&[usize]>,
        owner: &Arc<impl Any + Send + Sync>,
        accesses: &[Access],
    ) -> Result<()> {
        if let Some(sizes) = sizes {
            accesses.iter().try_for_each(|access| access.check(sizes))?;
        }
        let uses = accesses.iter().map(|&Access { argument: index, offset, writes }| Use {
            looks_back: true,
            origin: Origin::Argument { index, offset },
            writes,
            role: Role::Base,
        });
        let mut table = self.shared.declared.lock();
        table.retain(|_, (owner, _)| owner.strong_count() > 0);
        table.insert(function, (Arc::downgrade(owner) as _, uses.collect()));
        Ok(())
    }

    /// What was declared of a kernel, if anything still is.
    pub(crate) fn declared(&self, function: RawFunction) -> Option<Arc<[Use]>> {
        let table = self.shared.declared.lock();
        table.get(&function).filter(|(owner, _)| owner.strong_count() > 0).map(|it| it.1.clone())
    }
}
