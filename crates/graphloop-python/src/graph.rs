//! Graphs and their launches, which Ctrl-C can always end.

use std::sync::Arc;
use std::time::Duration;

use graphloop::{LaunchOptions, Result, internal};
use pyo3::prelude::*;

use crate::calls::{Launch, Raised};
use crate::cancel::Cancel;
use crate::error::{Line, caller, invalid, library, library_at};
use crate::interpreter::{Detached, Held, unless_closed};
use crate::results::{Diagram, Plan, Report};
use crate::stream::Stream;

fn duration(seconds: f64) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(invalid(format!("a timeout is 0 seconds or more, not {seconds}")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[pyclass(frozen, module = "graphloop._native")]
pub struct Graph {
    pub inner: Detached<graphloop::Graph>,
}

impl Graph {
    pub fn new(graph: graphloop::Graph) -> Self {
        Self { inner: Detached::new(graph) }
    }
}

#[pymethods]
impl Graph {
    /// Errors name the line `at`, which by default takes a search of the stack.
    #[pyo3(signature = (stream, timeout, cancel, at=None))]
    fn launch(
        &self,
        py: Python<'_>,
        stream: &Stream,
        timeout: Option<f64>,
        cancel: Option<&Cancel>,
        at: Option<Line<'_>>,
    ) -> PyResult<Run> {
        let raised = Arc::<Raised>::default();
        let run = library_at(at.map_or_else(|| caller(py), Ok)?, || {
            let mut options = LaunchOptions::new();
            if let Some(seconds) = timeout {
                options = options.timeout(duration(seconds)?);
            }
            let Some(host) = &stream.host else {
                let options = cancel.iter().fold(options, |it, cancel| it.cancel(&cancel.inner));
                return self.inner.launch_with(&stream.inner, &options);
            };
            let launch = Launch::new(&raised);
            cancel.inspect(|cancel| cancel.lead(&launch));
            let options = options.cancel(&launch.cancel);
            internal::launch_through(&self.inner, &stream.inner, &options, &|piece| {
                host.enqueue(&stream.inner, &launch, piece)
            })
        })?;
        Ok(Run { inner: Detached::new(run), raised })
    }

    /// Keeps `value` until the launches so far have ended.
    fn retire(&self, py: Python<'_>, value: Py<PyAny>) {
        let value = Held::new(value);
        unless_closed(|| py.detach(|| internal::retire(&self.inner, value)));
    }

    fn explain(&self, py: Python<'_>) -> Plan {
        Plan(py.detach(|| self.inner.explain()))
    }

    fn schedule(&self, py: Python<'_>) -> String {
        py.detach(|| self.inner.schedule())
    }

    fn diagram(&self, py: Python<'_>) -> Diagram {
        Diagram(py.detach(|| self.inner.diagram()))
    }

    fn last_report(&self, py: Python<'_>) -> Option<Report> {
        py.detach(|| self.inner.last_report()).map(Report)
    }

    fn is_tuning(&self, py: Python<'_>) -> bool {
        py.detach(|| self.inner.is_tuning())
    }

    fn pin(&self, py: Python<'_>) {
        py.detach(|| self.inner.pin());
    }
}

/// One launch. Dropping it neither waits nor cancels.
#[pyclass(frozen, module = "graphloop")]
pub struct Run {
    inner: Detached<graphloop::Run>,
    raised: Arc<Raised>,
}

#[pymethods]
impl Run {
    /// Waits for the launch, without the GIL, and says what it did. Ctrl-C cancels it.
    fn wait(&self, py: Python<'_>) -> PyResult<Report> {
        let report = library(py, || self.inner.wait())?;
        self.raised.check(py).map(|()| Report(report))
    }

    /// Waits so many `seconds` at most, and says whether it has finished. If not, it runs on.
    fn finishes_within(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        library(py, || self.inner.finishes_within(duration(seconds)?))
    }

    /// Ends this launch's loops at an iteration boundary. The rest of the graph still runs.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.inner.cancel());
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.inner)
    }
}
