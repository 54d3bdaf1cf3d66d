//! Other libraries' modules and kernels, as the package's `_adoption` hands them over.

use std::sync::Arc;

use graphloop::Error;
use graphloop::internal::driver::RawFunction;
use graphloop::internal::{Assembler, Foreign, Registration};
use object::{Object, ObjectSection};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::library;
use crate::interpreter::{Detached, Held, unless_closed};
use crate::stream::Stream;

/// A module that another library loaded. Its PTX is pending until `supply` or `withhold` is called.
///
/// Its `assembler` is `None` for the driver's, a function from PTX to a cubin, which any thread may
/// call, or the reason why it is not at hand.
#[pyclass(frozen, module = "graphloop._native")]
pub struct ForeignModule(Detached<Arc<Foreign>>);

#[pymethods]
impl ForeignModule {
    #[new]
    fn new(stream: &Stream, fmad: bool, assembler: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let assembler = match assembler {
            None => Assembler::Driver,
            Some(function) if function.is_callable() => {
                let function = Held::new(function.unbind());
                Assembler::Own(Box::new(move |ptx| assemble(&function, ptx)))
            }
            Some(why) => Assembler::Unknown(why.extract()?),
        };
        Ok(Self(Detached::new(Foreign::new(stream.inner.device(), fmad, assembler))))
    }

    fn supply(&self, ptx: &[u8]) {
        self.0.supply(Ok(ptx.into()));
    }

    fn has_arrays_of(&self, bytes: usize) {
        self.0.has_arrays_of(bytes);
    }

    fn withhold(&self, why: String) {
        self.0.supply(Err(why));
    }

    fn register(
        &self,
        py: Python<'_>,
        function: usize,
        name: Option<String>,
    ) -> PyResult<Option<Kernel>> {
        // SAFETY: the package takes the handle and the module from one kernel, which it ends the
        // registration with, and hands to each graph that uses it.
        let registered = library(py, || unsafe { self.0.register(RawFunction(function), name) })?;
        Ok(registered.map(|kernel| Kernel(Detached::new(kernel))))
    }
}

pub fn assemble(function: &Py<PyAny>, ptx: &str) -> graphloop::Result<Result<Vec<u8>, String>> {
    let call = |py: Python<'_>| {
        match function.call1(py, (ptx,)).and_then(|cubin| Ok(cubin.extract::<PyBackedBytes>(py)?)) {
            Ok(cubin) => Some(Ok(cubin.to_vec())),
            Err(raised) if raised.is_instance_of::<PyException>(py) => {
                let why = raised.value(py).to_string();
                Some(Err(format!("its own failed: {}", why.lines().next().unwrap_or_default())))
            }
            Err(_) => {
                // SAFETY: it may be called at any time. Ctrl-C is raised again once we return.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() };
                None
            }
        }
    };
    let answer = unless_closed(|| Python::attach(call)).flatten();
    answer.ok_or_else(|| Error::other("the assembler was interrupted"))
}

/// Keeps another library's kernel adopted.
#[pyclass(frozen, module = "graphloop._native")]
pub struct Kernel(Detached<Registration>);

#[pymethods]
impl Kernel {
    /// Makes its twin now, or says why it can have none.
    fn make_twin(&self, py: Python<'_>) -> PyResult<Option<&str>> {
        library(py, || self.0.make_twin())
    }
}

/// Whether two cubins hold the same instructions and data. Names and debug information may differ,
/// since compilers derive them from the paths of temporary files.
#[pyfunction]
pub fn same_code(first: &[u8], second: &[u8]) -> bool {
    fn code(cubin: &[u8]) -> Option<Vec<&[u8]>> {
        let mut parts = Vec::new();
        for section in object::File::parse(cubin).ok()?.sections() {
            let name = section.name().ok()?;
            if [".text.", ".nv.constant", ".nv.global.init"]
                .iter()
                .any(|kind| name.starts_with(kind))
            {
                parts.push(section.data().ok()?);
            }
        }
        parts.sort_unstable();
        Some(parts).filter(|parts| !parts.is_empty())
    }
    code(first).is_some_and(|first| Some(first) == code(second))
}
