//! Generating kernels for `gl.jit`, launching them, and reporting the loops inside them.

use graphloop::internal::driver::control::stop;
use graphloop::internal::fused;
use graphloop::{Arg, ConstructKind, Grid, Source};
use graphloop_codegen::{Device, Lanes, Layout, Meeting};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use crate::adoption::assemble;
use crate::error::library;
use crate::interpreter::{Detached, Held};
use crate::results::{Plan, Report};
use crate::stream::Stream;

/// The kernel of a program in the generator's text form, or a `ValueError` if it has none.
///
/// `device` holds the processors, the shared bytes, the largest cluster, the cost of `f64`, and
/// whether there are tensor cores.
#[pyclass(frozen, module = "graphloop._native")]
pub struct Generated(graphloop_codegen::Kernel);

#[pymethods]
impl Generated {
    #[new]
    #[pyo3(signature = (text, device, pause_cycles = None, layout = None, lanes = None, is_ordinary = false))]
    fn new(
        py: Python<'_>,
        text: &str,
        device: (u32, u32, u32, u32, bool),
        pause_cycles: Option<u32>,
        layout: Option<(u32, u32, u32, u32)>,
        lanes: Option<(u32, Vec<u64>)>,
        is_ordinary: bool,
    ) -> PyResult<Self> {
        let mut limits = Device::new(device.0, device.1);
        (limits.cluster, limits.double_cost, limits.has_tensor_cores) =
            (device.2, device.3, device.4);
        limits.pause_cycles = pause_cycles.unwrap_or(limits.pause_cycles);
        limits.layout = layout.map(|(blocks, threads, replicated, row_groups)| Layout {
            blocks,
            threads,
            replicated,
            row_groups,
        });
        let kernel = py.detach(|| match lanes {
            Some((count, strides)) => {
                graphloop_codegen::generate_lanes(text, &limits, &Lanes { count, strides })
            }
            None if is_ordinary => graphloop_codegen::generate_ordinary(text, &limits),
            None => graphloop_codegen::generate(text, &limits),
        });
        kernel.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    #[getter]
    fn source(&self) -> &str {
        &self.0.source
    }

    #[getter]
    fn outline(&self) -> &str {
        &self.0.outline
    }

    #[getter]
    fn form(&self) -> String {
        match (self.0.blocks, self.0.meeting) {
            _ if self.0.layout.threads == 1 => "lanes of one thread".into(),
            (2.., _) if self.0.layout.blocks == 1 => "lanes of one block".into(),
            (1, _) => "one block".into(),
            (blocks, Meeting::Cluster) => format!("cluster of {blocks}"),
            (blocks, _) => format!("grid of {blocks}"),
        }
    }

    #[getter]
    fn blocks(&self) -> u32 {
        self.0.blocks
    }

    #[getter]
    fn scratch_bytes(&self) -> u64 {
        self.0.scratch_bytes
    }

    #[getter]
    fn launches(&self) -> u32 {
        self.0.launches
    }

    #[getter]
    fn rows(&self) -> u32 {
        self.0.rows
    }

    #[getter]
    fn pauses(&self) -> bool {
        self.0.pauses
    }

    #[getter]
    fn counts(&self) -> usize {
        self.0.counts
    }

    #[getter]
    fn cycles(&self) -> f64 {
        self.0.cycles
    }

    #[getter]
    fn separate_cycles(&self) -> f64 {
        self.0.separate_cycles
    }
}

/// A generated kernel's machine code, loaded on a stream's device.
///
/// It can have a twin if it comes with its PTX, and a function that assembles PTX as that was.
#[pyclass(frozen, module = "graphloop._native")]
pub struct LoadedKernel(Detached<graphloop::Kernel>, Grid);

#[pymethods]
impl LoadedKernel {
    #[new]
    #[pyo3(signature = (stream, generated, binary, twin = None))]
    fn new(
        py: Python<'_>,
        stream: &Stream,
        generated: &Generated,
        binary: &[u8],
        twin: Option<(Vec<u8>, Py<PyAny>)>,
    ) -> PyResult<Self> {
        let own = &generated.0;
        let grid = Grid::new(own.blocks, own.threads).shared_bytes(own.shared_bytes);
        let grid = if own.meeting == Meeting::Grid { fused::cooperative(grid) } else { grid };
        let twin = twin.map(|(ptx, assembler)| (ptx, Held::new(assembler)));
        let load = || {
            let device = stream.inner.device();
            let kernel = device.load(&Source::new().binary(binary))?.kernel("fused_kernel")?;
            let Some((ptx, assembler)) = twin else { return Ok(kernel) };
            // SAFETY: the package has both forms from one compilation.
            unsafe { fused::with_twin(device, kernel, ptx, move |ptx| assemble(&assembler, ptx)) }
        };
        Ok(Self(Detached::new(library(py, load)?), grid))
    }

    fn launch(&self, py: Python<'_>, stream: &Stream, words: Vec<u64>) -> PyResult<()> {
        library(py, || {
            let args: Vec<_> = words.iter().map(|word| word as &dyn Arg).collect();
            // SAFETY: the package passes tensors of the layouts that it generated the kernel for.
            unsafe { stream.inner.launch(&self.0, self.1, &args) }
        })
    }
}

/// An item of the graph's own, by its position, or the makings of a new one.
#[derive(FromPyObject)]
pub enum Spliced<T> {
    Own(usize),
    New(T),
}

fn splice<T, U: Clone>(
    own: &[U],
    items: Vec<Spliced<T>>,
    make: impl Fn(T) -> Option<U>,
) -> PyResult<Vec<U>> {
    let each = items.into_iter().map(|item| match item {
        Spliced::Own(at) => own.get(at).cloned(),
        Spliced::New(parts) => make(parts),
    });
    each.collect::<Option<_>>()
        .ok_or_else(|| PyIndexError::new_err("the graph has no such construct"))
}

/// A label, the kernel's counts, and whether it was cancelled.
type Counted = (String, Vec<u64>, bool);

/// A graph's report, with the constructs that generated kernels have counted.
#[pyfunction]
pub fn spliced_report(
    report: Option<&Report>,
    loops: Vec<Spliced<Counted>>,
    branches: Vec<Spliced<Counted>>,
) -> PyResult<Report> {
    let mut new = report.map(|report| report.0.clone()).unwrap_or_default();
    new.loops = splice(&new.loops, loops, |(label, counts, is_cancelled)| {
        let [entries, passes, stops] = counts[..] else { return None };
        let cancelled = if is_cancelled { stop::CANCELLED } else { 0 };
        Some(fused::loop_report(&label, entries, passes, stops | cancelled))
    })?;
    new.branches = splice(&new.branches, branches, |(label, taken, _)| {
        Some(fused::branch_report(label, taken))
    })?;
    Ok(Report(new))
}

/// A label, whether it is a loop, its depth, its kernel's form, and the reason.
type Described = (String, bool, usize, String, String);

/// A graph's plan, with the constructs that are inside generated kernels.
#[pyfunction]
pub fn spliced_plan(plan: Option<&Plan>, entries: Vec<Spliced<Described>>) -> PyResult<Plan> {
    let mut new = plan.map_or_else(fused::empty_plan, |plan| plan.0.clone());
    new.entries = splice(&new.entries, entries, |(label, is_loop, depth, form, reason)| {
        let kind = if is_loop { ConstructKind::While } else { ConstructKind::If };
        Some(fused::plan_entry(kind, label, depth, form, reason))
    })?;
    Ok(Plan(new))
}
