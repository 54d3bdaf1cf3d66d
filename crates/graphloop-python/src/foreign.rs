//! What the library makes for other libraries: memory, and twins of their kernels.

use pyo3::prelude::*;

use crate::interpreter::Detached;

/// Device memory whose release breaks no capture, whenever the garbage collector gets to it.
#[pyclass(frozen, module = "graphloop._native")]
pub struct Memory(pub Detached<graphloop::Buffer<u8>>);

#[pymethods]
impl Memory {
    #[getter]
    fn address(&self) -> u64 {
        self.0.address()
    }
}

/// Keeps another library's kernel guardable.
#[pyclass(frozen, module = "graphloop._native")]
pub struct Kernel(pub Detached<graphloop::Kernel>);

#[pymethods]
impl Kernel {
    #[getter]
    fn why_not_guardable(&self) -> Option<&str> {
        self.0.why_not_guardable()
    }
}
