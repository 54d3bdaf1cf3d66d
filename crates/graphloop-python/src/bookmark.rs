//! A place in a capture that other code began, at which work can be added later.

use graphloop::internal::driver::{CaptureState, Driver, NewNode, RawGraph, RawNode, RawStream};
use graphloop::{ErrorKind, Options, Result, internal};
use pyo3::prelude::*;

use crate::error::library;
use crate::graph::Graph;
use crate::stream::Stream;

/// An empty node, which all that the stream captures from now on follows.
#[pyclass(frozen, module = "graphloop._native")]
pub struct Bookmark {
    stream: Py<Stream>,
    /// What the node follows.
    before: Vec<RawNode>,
    node: RawNode,
}

/// Hands `call` the driver, the stream and the graph that it is capturing.
fn in_capture<T>(
    stream: &Stream,
    call: impl FnOnce(&dyn Driver, RawStream, RawGraph) -> Result<T>,
) -> Result<T> {
    // SAFETY: only nodes and edges are added to the graph that the stream is capturing.
    let driver = unsafe { internal::driver_of(stream.inner.device()) };
    let raw = RawStream(stream.inner.as_raw() as usize);
    let CaptureState::Active { graph, .. } = driver.capture_state(raw)? else {
        let cause = "the surrounding capture is broken or has ended";
        return Err(internal::fail(ErrorKind::Capture, "capture", cause.into()));
    };
    call(&*driver, raw, graph)
}

fn frontier(driver: &dyn Driver, stream: RawStream) -> Result<Vec<RawNode>> {
    Ok(driver.capture_frontier(stream)?.iter().map(|last| last.node).collect())
}

#[pymethods]
impl Bookmark {
    #[new]
    fn new(py: Python<'_>, stream: Py<Stream>) -> PyResult<Self> {
        let place = |driver: &dyn Driver, raw, graph| {
            let before = frontier(driver, raw)?;
            let node = driver.add_node(graph, &driver.capture_frontier(raw)?, &NewNode::Empty)?;
            driver.capture_set_frontier(raw, &[node])?;
            Ok((before, node))
        };
        let (before, node) = library(py, || in_capture(stream.get(), place))?;
        Ok(Self { stream, before, node })
    }

    /// Whether the stream has captured nothing since.
    fn is_last(&self, py: Python<'_>) -> PyResult<bool> {
        let last = || in_capture(self.stream.get(), |driver, raw, _| frontier(driver, raw));
        Ok(library(py, last)? == [self.node])
    }

    /// Adds a graph's work at this place, by way of the idle stream `side`. The capture's owner
    /// must be one that never uploads its graph.
    fn insert(&self, py: Python<'_>, graph: &Graph, side: &Stream) -> PyResult<()> {
        let outer = self.stream.get();
        let add = |driver: &dyn Driver, raw, theirs| {
            let last = frontier(driver, raw)?;
            driver.capture_set_frontier(raw, &self.before)?;
            let insert = |side: &graphloop::Stream| side.insert(&graph.inner);
            let ends =
                internal::embed(&outer.inner, Some(&side.inner), false, &Options::new(), insert)
                    .and_then(|()| frontier(driver, raw));
            driver.capture_set_frontier(raw, &last)?;
            let mut new = ends?.into_iter().filter(|end| !self.before.contains(end));
            Ok(new.try_for_each(|end| driver.capture_add_edge(theirs, end, self.node))?)
        };
        library(py, || in_capture(outer, add))
    }
}
