//! Compiling a generated kernel's source, for a GPU or for the host.

use graphloop::internal::driver::compile::{HostLibrary, rtc};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// A cubin and its PTX from the NVRTC of a major version of CUDA, or a `ValueError` if that gives none.
#[pyfunction]
pub fn compile_for_gpu(
    py: Python<'_>,
    source: &str,
    sm: u32,
    cuda: u32,
) -> PyResult<(Vec<u8>, Vec<u8>)> {
    let made = py.detach(|| rtc::cubin(source, sm, cuda)).map(|made| (made.cubin, made.ptx));
    made.map_err(|error| PyValueError::new_err(error.to_string()))
}

type Imitate = unsafe extern "C" fn(*const u64, u64) -> i32;

/// A generated kernel, built for the host.
#[pyclass(frozen, module = "graphloop._native")]
pub struct ImitatedKernel {
    imitate: Imitate,
    _library: HostLibrary,
}

#[pymethods]
impl ImitatedKernel {
    #[new]
    fn new(py: Python<'_>, source: &str) -> PyResult<Self> {
        let built =
            py.detach(|| HostLibrary::build(&[graphloop_codegen::HOST_PRELUDE, source].concat()));
        let library = built.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let address = library
            .symbol("imitate")
            .ok_or_else(|| PyValueError::new_err("it exports no kernel"))?;
        // SAFETY: the prelude exports it with this signature.
        let imitate = unsafe { std::mem::transmute::<usize, Imitate>(address) };
        Ok(Self { imitate, _library: library })
    }

    /// Runs its threads in the order of `seed`, and gives a failure or 0. It keeps the GIL, since the
    /// prelude has static variables.
    fn __call__(&self, addresses: Vec<u64>, seed: u64) -> i32 {
        // SAFETY: the package passes tensors of the layouts that it generated the kernel for.
        unsafe { (self.imitate)(addresses.as_ptr(), seed) }
    }
}
