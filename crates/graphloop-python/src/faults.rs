//! Fault injection on the cpu backend.

use std::collections::BTreeMap;

use graphloop::Device;
use graphloop::testing::{self, Fault};
use pyo3::prelude::*;

use crate::calls::Host;
use crate::error::library;
use crate::stream::Stream;

/// A cpu stream on a device of its own, and the controls of that device's driver.
///
/// `profile` is as for `cpu_stream`.
#[pyfunction]
#[pyo3(signature = (profile = "cuda-12.8"))]
pub fn instrumented_stream(py: Python<'_>, profile: &str) -> PyResult<(Stream, Faults)> {
    library(py, || {
        let (device, faults) = testing::instrument(&Device::cpu(profile.parse()?));
        Ok((Stream::of_host(Host::new(device)?)?, Faults(faults)))
    })
}

#[derive(FromPyObject)]
enum Call {
    Nth(u64),
    Named(String),
}

/// Makes driver calls fail, and counts live resources.
#[pyclass(frozen, module = "graphloop.testing")]
pub struct Faults(testing::Faults);

#[pymethods]
impl Faults {
    /// Fails the nth driver `call` from now, or the next of this name, with CUDA's error `code`.
    ///
    /// If it is `persistent`, every later call fails too, or every later one of that name.
    #[pyo3(signature = (call, code = 2, *, persistent = false))]
    fn fail(&self, py: Python<'_>, call: Call, code: i32, persistent: bool) -> PyResult<()> {
        let fault = match call {
            Call::Nth(n) => Fault::nth(n, code),
            Call::Named(name) => Fault::named(&name, code),
        };
        library(py, || self.0.fail(if persistent { fault.persistent() } else { fault }))
    }

    /// Lets every call through again.
    fn clear(&self) {
        self.0.clear();
    }

    /// The driver calls since the last `fail` or `clear`.
    #[getter]
    fn calls(&self) -> u64 {
        self.0.calls()
    }

    /// The name of the first call that the last fault made fail, if it has happened.
    #[getter]
    fn injected(&self) -> Option<&'static str> {
        self.0.injected()
    }

    /// How many of each kind of resource are alive.
    fn live(&self) -> BTreeMap<&'static str, usize> {
        graphloop::internal::counts_by_name(self.0.live()).into()
    }
}
