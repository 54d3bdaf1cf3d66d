//! What a test is given, and how it ends.

use std::fmt::Display;

use graphloop::testing::{self, Faults};
use graphloop::{Backend, Device, ErrorKind, Graph, Lowering, Options, Report, Result, Stream};

use super::Kernels;

/// Why a test did not pass. Any error converts to a failure.
#[derive(Clone, Debug)]
pub enum Problem {
    /// It cannot run on this target, and shows as ignored with this reason.
    Skipped(String),
    Failed(String),
}

impl<E: std::error::Error> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

pub type Outcome<T = ()> = std::result::Result<T, Problem>;

/// Skips the test, for `reason`, unless it can run.
pub fn need(can_run: bool, reason: impl Display) -> Outcome {
    if can_run { Ok(()) } else { Err(Problem::Skipped(reason.to_string())) }
}

/// A device with a stream and the test kernels, and the lowering that is under test.
#[derive(Clone)]
pub struct Rig {
    pub device: Device,
    pub stream: Stream,
    pub kernels: Kernels,
    pub lowering: Lowering,
}

impl Rig {
    pub fn new(device: &Device, lowering: Lowering) -> Result<Self> {
        let kernels = Kernels::load(device)?;
        Ok(Self { device: device.clone(), stream: device.stream()?, kernels, lowering })
    }

    /// The same hardware, behind a driver that counts resources and injects faults.
    pub fn instrumented(&self) -> Result<(Self, Faults)> {
        let (device, faults) = testing::instrument(&self.device);
        Ok((Self::new(&device, self.lowering)?, faults))
    }

    pub fn is_cpu(&self) -> bool {
        self.device.backend() == Backend::Cpu
    }

    pub fn options(&self) -> Options {
        Options::new().lowering(self.lowering)
    }

    /// Records with the lowering under test.
    #[track_caller]
    pub fn capture(&self, body: impl FnMut(&Stream) -> Result<()>) -> Outcome<Graph> {
        self.capture_with(&self.options(), body)
    }

    /// Skips the test if `guarded` is under test, and a loop needs a node that the driver lacks.
    #[track_caller]
    pub fn capture_with(
        &self,
        options: &Options,
        body: impl FnMut(&Stream) -> Result<()>,
    ) -> Outcome<Graph> {
        const REASON: &str = "the cap is too large to unroll to";
        let graph = self.stream.capture_with(options, body);
        let is_excused = |error: &graphloop::Error| {
            self.lowering == Lowering::Guarded
                && !self.device.features().conditional_nodes
                && error.kind() == ErrorKind::Unsupported
                && error.to_string().contains(REASON)
        };
        need(
            !graph.as_ref().is_err_and(is_excused),
            format!("no conditional nodes, and {REASON}"),
        )?;
        Ok(graph?)
    }

    /// Launches on the rig's stream, and waits: for rival plans too, so that tuning takes a known
    /// number of launches.
    #[track_caller]
    pub fn run(&self, graph: &Graph) -> Result<Report> {
        let run = graph.launch(&self.stream)?;
        graphloop::internal::testing::await_rivals(graph);
        run.wait()
    }
}

/// Waits for another thread to bring something about. If it never does, the test is ended as hung.
pub fn eventually(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
