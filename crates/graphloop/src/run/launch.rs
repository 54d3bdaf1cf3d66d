//! Launching a graph, and the handle of a launch.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use graphloop_driver::CaptureState;

use super::cancel::{Cancel, cancel_at};
use super::graph::{Graph, Shared, State};
use super::instance::Instance;
use super::patience::Patience;
use super::queue::{Queue, Ticket};
use super::script::{Player, silent};
use super::{Report, Ring};
use crate::capture::Recorder;
use crate::location::Location;
use crate::program::Outline;
use crate::trace::stage;
use crate::{Error, Result, Stream};

/// How a launch can be ended early.
#[derive(Clone, Debug, Default)]
pub struct LaunchOptions {
    cancel: Option<Cancel>,
    timeout: Option<Duration>,
}

impl LaunchOptions {
    /// No cancel handle and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `cancel` end the launch. Unlike [`Run::cancel`], it also reaches a launch that has not
    /// returned yet, as under the `host` lowering.
    #[must_use]
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Cancels the launch this long after the call, whether or not anyone waits for it.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// One launch. Dropping it neither waits nor cancels.
pub struct Run {
    ticket: Ticket,
    number: u64,
    /// The graph's updates before it.
    updates: u64,
    /// `None` if the program has no loop or branch.
    control: Option<(Arc<Ring>, Arc<Outline>)>,
    graph: Arc<Shared>,
}

impl Graph {
    /// Enqueues the graph on `stream`, after its earlier launches on any stream.
    ///
    /// It returns at once, unless the plan has a `host` construct, or 256 launches are under way
    /// (fewer for programs of over 40 constructs). Once tuning has settled it allocates nothing.
    ///
    /// # Errors
    ///
    /// During a capture (use [`Stream::insert`]), on a stream of another device, or after a failed
    /// update. If the driver fails part-way, what was enqueued runs as a cancelled launch.
    #[track_caller]
    pub fn launch(&self, stream: &Stream) -> Result<Run> {
        self.launch_with(stream, &LaunchOptions::new())
    }

    /// As [`launch`](Self::launch), with a cancel handle or a timeout.
    ///
    /// # Errors
    ///
    /// As [`launch`](Self::launch).
    #[track_caller]
    pub fn launch_with(&self, stream: &Stream, options: &LaunchOptions) -> Result<Run> {
        self.launch_interruptibly(stream, options, None)
    }

    #[track_caller]
    pub(crate) fn launch_interruptibly(
        &self,
        stream: &Stream,
        options: &LaunchOptions,
        interrupted: Option<&mut dyn FnMut() -> bool>,
    ) -> Result<Run> {
        let _stage = stage!("launch");
        let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        stream.enqueue("launch", &Location::caller(), |recorder| {
            let driver = &**self.device().driver();
            self.device().check_same("the stream", stream.device())?;
            if recorder.is_some() || driver.capture_state(stream.raw())? != CaptureState::Idle {
                return Err(Error::capture("a graph cannot be launched into a capture")
                    .remedy("Insert it, which makes it part of the graph being recorded."));
            }
            let State { instance, queue } = &mut *self.0.state();
            if instance.torn {
                return Err(Error::invalid("the graph's last update failed part-way")
                    .remedy("Update it again before launching it."));
            }

            let ticket = queue.begin(stream)?;
            let (number, memory) = (instance.launches, instance.basis.memory.clone());
            let ring = memory.as_ref().map(|memory| &memory.ring);
            let interrupt =
                interrupted.map(|ask| (ask as &mut dyn FnMut() -> bool, Instant::now()));
            let mut player = Player {
                driver,
                stream: stream.raw(),
                ring: ring.map(|ring| &**ring),
                launch: number,
                interrupt,
            };
            if let Some(ring) = ring {
                instance.make_room(ring, &mut player)?;
                deadline.map_or(Ok(()), |deadline| cancel_at(deadline, &ring.port, number))?;
                options.cancel.iter().for_each(|cancel| cancel.watch(&ring.port, number));
            }

            instance.launches += 1;
            let enqueued = instance.enqueue(&mut player, queue);
            queue.end(stream, &ticket, enqueued).inspect_err(|_| {
                instance.clean_since = None;
                ring.iter().for_each(|ring| ring.port.cancel(number));
            })?;
            ring.iter().for_each(|ring| ring.add_reader(number, &ticket));
            let control = ring.map(|ring| (ring.clone(), instance.basis.outline.clone()));
            let updates = self.0.last.lock().updates;
            Ok(Run { ticket, number, updates, control, graph: self.0.clone() })
        })
    }
}

impl Instance {
    /// Waits until the launch that had this launch's slot is done with it.
    fn make_room(&self, ring: &Ring, player: &mut Player<'_>) -> Result<()> {
        if let Some(old) = player.launch.checked_sub(ring.slots() as u64) {
            if self.clean_since.is_some_and(|since| old >= since) {
                player.until(|| ring.has_published(old))?;
            }
            ring.vacate(player.launch)?;
        }
        Ok(())
    }

    fn enqueue(&mut self, player: &mut Player<'_>, queue: &mut Queue) -> Result<()> {
        if let Some(memory) = self.basis.memory.as_ref().filter(|_| self.clean_since.is_none()) {
            (0..self.basis.outline.sites.len()).for_each(|site| memory.ring.clear_mailbox(site));
            memory.reset(player.stream, player.launch)?;
            self.clean_since = Some(player.launch);
        }
        self.tuner.advance(&self.basis, &mut self.current, queue, player.launch);
        self.tuner.launch(&self.basis, &mut self.current, player)
    }
}

impl Run {
    /// Waits for the launch, and says what it did.
    ///
    /// # Errors
    ///
    /// During a capture, or if a kernel faulted, which loses the context.
    #[track_caller]
    pub fn wait(&self) -> Result<Report> {
        Recorder::blame("wait", &Location::caller(), || {
            Recorder::refuse_wait("wait")?;
            let device = &self.graph.device;
            device.driver().event_synchronize(self.ticket.raw())?;
            self.graph.sweep();
            let report = match &self.control {
                None => Report::default(),
                Some((ring, outline)) => {
                    let tallies = ring.read(self.number).ok_or_else(silent)?;
                    Report::new(outline, &tallies, device.info().clock_khz)
                }
            };
            let mut last = self.graph.last.lock();
            if last.updates == self.updates {
                last.report = Some(report.clone());
            }
            Ok(report)
        })
    }

    /// Waits at most `patience` for the launch, and says whether it has finished. It goes on
    /// running if it has not.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait).
    #[track_caller]
    pub fn finishes_within(&self, patience: Duration) -> Result<bool> {
        Recorder::blame("wait", &Location::caller(), || {
            Recorder::refuse_wait("wait")?;
            let (start, waiting) = (Instant::now(), Patience::new());
            while !self.graph.device.driver().event_done(self.ticket.raw())? {
                if start.elapsed() >= patience {
                    return Ok(false);
                }
                waiting.pause();
            }
            Ok(true)
        })
    }

    /// Ends this launch's loops at an iteration boundary. The rest of the graph still runs.
    pub fn cancel(&self) {
        self.control.iter().for_each(|(ring, _)| ring.port.cancel(self.number));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let Some((ring, outline)) = self.control.take() else { return };
        ring.remove_reader(self.number);
        // After an update these may be the last references, and a free waits for running work.
        let stale = (Arc::into_inner(ring), Arc::into_inner(outline));
        if stale.0.is_some() || stale.1.is_some() {
            self.graph.retire(stale);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({})", self.number)
    }
}
