//! Keeps the cuFFT plans of PyTorch that a graph uses.
//!
//! A plan owns the tables and the code of its kernels. PyTorch destroys it when it leaves a cache
//! that offers no way to hold one. So two of its imports from cuFFT are led here: the call that it
//! makes before each transform, and the one that destroys a plan, which then waits for the graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use graphloop::{ErrorKind, internal};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::library;
use crate::imports::Library;

type Plan = c_int;
type SetStream = unsafe extern "C" fn(Plan, *mut c_void) -> c_int;
type Destroy = unsafe extern "C" fn(Plan) -> c_int;

static CUFFT: OnceLock<(SetStream, Destroy)> = OnceLock::new();
static PLANS: Mutex<Plans> = Mutex::new(Plans {
    last_key: 0,
    open: BTreeMap::new(),
    graphs: BTreeMap::new(),
    evicted: Vec::new(),
});

struct Plans {
    last_key: u64,
    /// Those that any thread has used since each open recording began.
    open: BTreeMap<u64, BTreeSet<Plan>>,
    /// How many recordings and graphs keep each.
    graphs: BTreeMap<Plan, usize>,
    /// Those that PyTorch has let go of.
    evicted: Vec<Plan>,
}

unsafe extern "C" fn set_stream(plan: Plan, stream: *mut c_void) -> c_int {
    {
        let Plans { open, graphs, .. } = &mut *PLANS.lock();
        for used in open.values_mut() {
            *graphs.entry(plan).or_default() += usize::from(used.insert(plan));
        }
    }
    // SAFETY: these are PyTorch's own arguments.
    CUFFT.get().map_or(0, |(set_stream, _)| unsafe { set_stream(plan, stream) })
}

/// Also destroys the plans whose graphs have gone meanwhile. That waits for the GPU, as the caller
/// expects, and as a graph's release must not.
unsafe extern "C" fn destroy(plan: Plan) -> c_int {
    let due: Vec<_> = {
        let Plans { graphs, evicted, .. } = &mut *PLANS.lock();
        evicted.push(plan);
        evicted.extract_if(.., |plan| !graphs.contains_key(plan)).collect()
    };
    // SAFETY: PyTorch has let go of each, and no graph uses it.
    let destroy = |plan| CUFFT.get().map_or(0, |(_, destroy)| unsafe { destroy(plan) });
    due.into_iter().map(destroy).max().unwrap_or(0)
}

/// Does nothing for a PyTorch that does not import cuFFT.
fn intercept() -> Result<(), String> {
    let Some(torch) = Library::loaded(c"libtorch_cuda.so") else { return Ok(()) };
    let (Some(sets), Some(destroys)) =
        (torch.function(c"cufftSetStream"), torch.function(c"cufftDestroy"))
    else {
        return Ok(());
    };
    // SAFETY: the types are those of cuFFT's header, which the replacements have too.
    unsafe {
        use std::mem::transmute;
        type Raw = *mut c_void;
        CUFFT.get_or_init(|| {
            (transmute::<Raw, SetStream>(sets), transmute::<Raw, Destroy>(destroys))
        });
        torch.redirect("cufftSetStream", set_stream as SetStream as usize)?;
        torch.redirect("cufftDestroy", destroy as Destroy as usize)
    }
}

/// Keeps, for as long as it exists, the plans that PyTorch uses until `close`.
#[pyclass(frozen, module = "graphloop._native")]
pub struct FftPlans {
    key: u64,
    used: OnceLock<BTreeSet<Plan>>,
}

#[pymethods]
impl FftPlans {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        static INTERCEPTED: OnceLock<Result<(), String>> = OnceLock::new();
        library(py, || {
            INTERCEPTED.get_or_init(intercept).as_ref().map_err(|why| {
                let cause = format!("PyTorch's FFT plans cannot be kept: {why}");
                internal::fail(ErrorKind::Unsupported, "capture", cause)
            })?;
            let plans = &mut *PLANS.lock();
            plans.last_key += 1;
            plans.open.insert(plans.last_key, BTreeSet::new());
            Ok(Self { key: plans.last_key, used: OnceLock::new() })
        })
    }

    /// False for a PyTorch that does not import cuFFT.
    #[getter]
    fn are_kept(&self) -> bool {
        CUFFT.get().is_some()
    }

    fn close(&self) {
        self.used.get_or_init(|| PLANS.lock().open.remove(&self.key).unwrap_or_default());
    }
}

impl Drop for FftPlans {
    fn drop(&mut self) {
        self.close();
        let graphs = &mut PLANS.lock().graphs;
        for plan in self.used.take().unwrap_or_default() {
            if let Some(others @ 1..) = graphs.remove(&plan).map(|count| count - 1) {
                graphs.insert(plan, others);
            }
        }
    }
}
