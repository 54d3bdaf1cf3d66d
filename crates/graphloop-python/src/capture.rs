//! Captures and control calls. A body is a function of the number of the arm to run.

use std::cell::RefCell;

use graphloop::internal::Origin;
use graphloop::{Capture, ErrorKind, Loop, Result, Update, internal};
use pyo3::prelude::*;

use crate::array::Array;
use crate::condition::{self, Test, by_integer_type};
use crate::error::{Callbacks, invalid, library};
use crate::graph::Graph;
use crate::interpreter::Held;
use crate::results::LoopReport;
use crate::stream::Stream;

thread_local! {
    /// This thread's open captures, the latest last. They cannot leave it, as a Python object could.
    static OPEN: RefCell<Vec<Capture>> = const { RefCell::new(Vec::new()) };
}

fn take_latest() -> Result<Capture> {
    let none = || internal::fail(ErrorKind::Capture, "capture", "no capture is open".into());
    OPEN.with_borrow_mut(Vec::pop).ok_or_else(none)
}

#[pyclass(frozen, module = "graphloop._native")]
pub struct Options(graphloop::Options);

#[pymethods]
impl Options {
    #[new]
    fn new(
        py: Python<'_>,
        lowering: &str,
        device_only: bool,
        tuning: bool,
        profiling: bool,
        check: bool,
        dataflow: bool,
    ) -> PyResult<Self> {
        let options = graphloop::Options::new().lowering(library(py, || lowering.parse())?);
        Ok(Self(
            options
                .device_only(device_only)
                .tuning(tuning)
                .profiling(profiling)
                .check(check)
                .dataflow(dataflow),
        ))
    }
}

#[pyfunction]
pub fn begin(py: Python<'_>, stream: &Stream, options: &Options) -> PyResult<()> {
    library(py, || {
        let capture = stream.inner.begin_capture(&options.0)?;
        OPEN.with_borrow_mut(|open| open.push(capture));
        Ok(())
    })
}

#[pyfunction]
pub fn finish(py: Python<'_>) -> PyResult<Graph> {
    library(py, || take_latest()?.finish().map(Graph::new))
}

/// Returns why the graph was rebuilt, if it was.
#[pyfunction]
pub fn finish_update(py: Python<'_>, graph: &Graph) -> PyResult<Option<String>> {
    library(py, || match take_latest()?.finish_update(&graph.inner)? {
        Update::Rebuilt(why) => Ok(Some(why)),
        _ => Ok(None),
    })
}

#[pyfunction]
pub fn abandon(py: Python<'_>) {
    py.detach(|| drop(OPEN.with_borrow_mut(Vec::pop)));
}

/// Records `body` and adds it to the capture that other code began on `outer`.
#[pyfunction]
pub fn embed(
    py: Python<'_>,
    outer: &Stream,
    side: Option<&Stream>,
    may_upload: bool,
    check: bool,
    body: Py<PyAny>,
) -> PyResult<()> {
    Callbacks::library(py, |callbacks| {
        let side = side.map(|side| &*side.inner);
        let record = |_: &_| callbacks.enter(|py| body.call0(py).map(drop));
        let options = graphloop::Options::new().check(check);
        internal::embed(&outer.inner, side, may_upload, &options, record)
    })
}

#[pyfunction]
pub fn warm_up(py: Python<'_>, stream: &Stream, body: Py<PyAny>) -> PyResult<()> {
    Callbacks::library(py, |callbacks| {
        stream.inner.warm_up(|_| callbacks.enter(|py| body.call0(py).map(drop)))
    })
}

#[pyfunction]
pub fn checkpoint(py: Python<'_>, stream: &Stream, label: &str) -> PyResult<()> {
    library(py, || stream.inner.checkpoint(label))
}

#[pyfunction]
pub fn keep_alive(py: Python<'_>, stream: &Stream, value: Py<PyAny>) -> PyResult<()> {
    let value = Held::new(value);
    library(py, || stream.inner.keep_alive(value))
}

#[pyfunction]
pub fn insert(py: Python<'_>, stream: &Stream, graph: &Graph) -> PyResult<()> {
    library(py, || stream.inner.insert(&graph.inner))
}

fn run_arm(callbacks: &Callbacks, body: &Py<PyAny>, arm: usize) -> Result<()> {
    callbacks.enter(|py| body.call1(py, (arm,)).map(drop))
}

#[pyfunction]
pub fn branch(
    py: Python<'_>,
    stream: &Stream,
    label: &str,
    test: Test,
    body: Py<PyAny>,
) -> PyResult<()> {
    Callbacks::library(py, |callbacks| {
        let (condition, arm) = (test.on(stream.inner.device())?, |n| run_arm(callbacks, &body, n));
        stream.inner.if_else(label, condition, |_| arm(0), |_| arm(1))
    })
}

/// The default is the arm after the cases.
#[pyfunction]
pub fn switch(
    stream: &Stream,
    label: &str,
    index: &Bound<'_, PyAny>,
    cases: usize,
    body: Py<PyAny>,
) -> PyResult<()> {
    let (py, index) = (index.py(), Array::import("the index", index)?);
    Callbacks::library(py, |callbacks| {
        let (stream, index) = (&stream.inner, index.map_err(invalid)?);
        let arm = |_: &_, case: Option<usize>| run_arm(callbacks, &body, case.unwrap_or(cases));
        by_integer_type!(
            index,
            T => stream.switch(label, &index.buffer::<T>(stream.device())?, cases, arm),
            else Err(condition::wrong_type(&index, "an integer"))
        )
    })
}

/// `test` comes with what `origins` knows of its arrays.
/// `limits` are the cap, the expected passes and the counter, each of which may be missing.
#[pyfunction]
pub fn repeat(
    py: Python<'_>,
    stream: &Stream,
    label: &str,
    test: (Test, Vec<(u64, u64, bool)>),
    tests_first: bool,
    limits: (Option<u64>, Option<u64>, Option<Bound<'_, PyAny>>),
    body: Py<PyAny>,
) -> PyResult<Option<LoopReport>> {
    let ((test, origins), (cap, expected, counter)) = (test, limits);
    let origin = |(start, size, is_private)| Origin { allocation: start..start + size, is_private };
    let origins = origins.into_iter().map(origin).collect();
    let counter = counter.map(|counter| Array::import("the pass counter", &counter)).transpose()?;
    let report = Callbacks::library(py, |callbacks| {
        let stream = &stream.inner;
        let condition = internal::with_origins(test.on(stream.device())?, origins);
        let mut limits = cap.map_or(Loop::unbounded(), Loop::capped);
        if let Some(passes) = expected {
            limits = limits.expect(passes);
        }
        if let Some(counter) = counter {
            limits = limits.counter(&condition::counter(counter, stream.device())?);
        }
        let pass = |_: &_| run_arm(callbacks, &body, 0);
        if tests_first {
            stream.while_loop(label, condition, limits, pass)
        } else {
            stream.do_while(label, condition, limits, pass)
        }
    })?;
    Ok(report.map(LoopReport))
}
