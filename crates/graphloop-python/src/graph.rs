//! Graphs and their launches, which Ctrl-C can always end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use graphloop::{LaunchOptions, Result, internal};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::calls::Raised;
use crate::cancel::Cancel;
use crate::error::{Callbacks, invalid};
use crate::interpreter::Detached;
use crate::results::{Diagram, Plan, Report};
use crate::stream::Stream;

/// The library spins through a wait this short, so the end of a launch is seen at once.
const SHORT_WAIT: Duration = Duration::from_micros(400);
/// After this long, a sleep no longer adds much to a launch's time.
const SPIN_FOR: Duration = Duration::from_millis(50);
const HEED_SIGNALS_EVERY: Duration = Duration::from_millis(10);
/// How long Ctrl-C waits for the launch to end, so that the data is at rest when it is raised.
const GRACE: Duration = Duration::from_secs(2);

/// Ends a graph's launches on Ctrl-C, since the one that is waited for may be behind the others.
#[derive(Default)]
struct Interrupt(Mutex<Arc<Cancel>>);

impl Interrupt {
    /// Runs Python's signal handlers. If one raises, cancels the launches so far.
    fn heed(&self, callbacks: &Callbacks) -> Result<()> {
        let heeded = callbacks.enter(|py| py.check_signals());
        heeded.inspect_err(|_| std::mem::take(&mut *self.0.lock()).request())
    }
}

fn duration(seconds: f64) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(invalid(format!("a timeout is 0 seconds or more, not {seconds}")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[pyclass(frozen, module = "graphloop._native")]
pub struct Graph {
    pub inner: Detached<graphloop::Graph>,
    interrupt: Arc<Interrupt>,
}

impl Graph {
    pub fn new(graph: graphloop::Graph) -> Self {
        Self { inner: Detached::new(graph), interrupt: Arc::default() }
    }
}

#[pymethods]
impl Graph {
    fn launch(
        &self,
        py: Python<'_>,
        stream: &Stream,
        timeout: Option<f64>,
        cancel: Option<&Cancel>,
    ) -> PyResult<Run> {
        let raised = Arc::<Raised>::default();
        let run = Callbacks::library(py, |callbacks| {
            let mut options = LaunchOptions::new();
            if let Some(seconds) = timeout {
                options = options.timeout(duration(seconds)?);
            }
            let interrupt = self.interrupt.0.lock().clone();
            let _turn = stream.host.as_ref().map(|_| stream.launching.lock());
            let options = match &stream.host {
                None => options.cancel(&cancel.unwrap_or(&interrupt).inner),
                Some(host) => {
                    let launch = host.announce(&stream.inner, &raised)?;
                    cancel.into_iter().chain([&*interrupt]).for_each(|by| by.lead(&launch));
                    options.cancel(&launch.cancel)
                }
            };
            let mut is_interrupted = false;
            let run =
                internal::launch_interruptibly(&self.inner, &stream.inner, &options, &mut || {
                    is_interrupted = is_interrupted || self.interrupt.heed(callbacks).is_err();
                    is_interrupted
                })?;
            if is_interrupted {
                run.cancel();
                run.finishes_within(GRACE)?;
            }
            Ok(Detached::new(run))
        })?;
        Ok(Run { inner: run, interrupt: self.interrupt.clone(), raised })
    }

    fn explain(&self, py: Python<'_>) -> Plan {
        Plan(py.detach(|| self.inner.explain()))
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
    interrupt: Arc<Interrupt>,
    raised: Arc<Raised>,
}

impl Run {
    fn finishes(&self, callbacks: &Callbacks, patience: Duration) -> Result<bool> {
        let start = Instant::now();
        let mut heeded = start;
        loop {
            let waited = start.elapsed();
            let step = if waited < SPIN_FOR { SHORT_WAIT } else { HEED_SIGNALS_EVERY };
            if self.inner.finishes_within(step.min(patience.saturating_sub(waited)))? {
                return Ok(true);
            }
            if waited >= patience {
                return Ok(false);
            }
            if heeded.elapsed() >= HEED_SIGNALS_EVERY {
                heeded = Instant::now();
                if let Err(interrupted) = self.interrupt.heed(callbacks) {
                    self.inner.cancel();
                    return self.inner.finishes_within(GRACE).and(Err(interrupted));
                }
            }
        }
    }
}

#[pymethods]
impl Run {
    /// Waits for the launch, without the GIL, and says what it did. Ctrl-C cancels it.
    fn wait(&self, py: Python<'_>) -> PyResult<Report> {
        let report = Callbacks::library(py, |callbacks| {
            self.finishes(callbacks, Duration::MAX).and_then(|_| self.inner.wait())
        })?;
        self.raised.check(py).map(|()| Report(report))
    }

    /// Waits at most this long, and says whether the launch has finished. If not, it runs on.
    fn finishes_within(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        Callbacks::library(py, |callbacks| self.finishes(callbacks, duration(seconds)?))
    }

    /// Ends this launch's loops at an iteration boundary. The rest of the graph still runs.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.inner.cancel());
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.inner)
    }
}
