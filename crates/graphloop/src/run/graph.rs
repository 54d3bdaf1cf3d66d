//! The graph that users hold: its plan, its update, and the end of its life.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::embed::Handover;
use super::input::PlanInput;
use super::instance::Instance;
use super::queue::Queue;
use crate::device::{Lane, Wait};
use crate::options::Dataflow;
use crate::plan::Choices;
use crate::program::{Program, standalone};
use crate::schedule::Levels;
use crate::trace::stage;
use crate::{Device, Options, Plan, Report, Result};

/// How long a question about tuning gives the plans that are being built to catch up.
pub(super) const CATCH_UP: Duration = Duration::from_millis(20);

/// Recorded work, with its loops and branches, ready to launch.
///
/// It keeps alive the buffers and modules that it uses. Dropping it mid-run neither waits nor
/// cancels: they are released when the run has finished.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// let (flag, x) = (stream.upload(&[1u8])?, stream.zeros::<f32>(1)?);
/// let graph = stream.capture(|s| s.if_then("set", &flag, |s| s.fill(&x, 1.5)))?;
/// println!("{}", graph.explain());
/// assert_eq!(graph.explain().entries[0].label, "set");
///
/// // Launches can follow each other without a wait.
/// graph.launch(&stream)?;
/// let report = graph.launch(&stream)?.wait()?;
/// assert_eq!(report.branches[0].taken, [1, 0]);
/// # Ok::<(), graphloop::Error>(())
/// ```
pub struct Graph(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub device: Device,
    options: Options,
    pub lane: Arc<Lane>,
    /// `None` only while it is dropped. Nobody waits for the device while holding it.
    state: Mutex<Option<State>>,
    pub last: Mutex<Last>,
}

#[derive(Default)]
pub(super) struct Last {
    /// Updates so far. A launch from before one of them leaves no report here.
    pub updates: u64,
    pub report: Option<Report>,
}

pub(super) struct State {
    pub instance: Instance,
    pub queue: Queue,
    /// Whether a launch may use anything that the current recording keeps.
    pub is_in_use: bool,
}

/// How an update was made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// The graph's parameters were changed.
    InPlace,
    /// The graph was built anew, for this reason.
    Rebuilt(String),
}

impl State {
    fn plan(&self) -> Plan {
        let Instance { input, current, tuner, .. } = &self.instance;
        let choices = &current.schedule.choices;
        let in_use = if choices.free_order { "freed" } else { "recorded" };
        let order =
            tuner.order.as_ref().map(|order| format!("{order}\n  it runs in the {in_use} order"));
        let untunable = standalone(input.program.items()).filter(|_| input.options.may_tune());
        let tuning = untunable.map(|why| format!("not tuned: {why}")).or(tuner.summary());
        Plan { order, ..Plan::new(&input.outline, choices, tuning) }
    }
}

impl Shared {
    pub fn state(&self) -> MappedMutexGuard<'_, State> {
        MutexGuard::map(self.state.lock(), |state| {
            state.as_mut().expect("a graph in use is not dropped")
        })
    }

    pub fn await_rivals(&self, limit: Duration) {
        let is_built = || !self.state().instance.tuner.is_building();
        let wait = Wait::new(&self.device, None, None);
        _ = wait.until(|waited| Ok((waited >= limit || is_built()).then_some(())));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let state = self.state.get_mut().take();
        if self.device.is_inherited() {
            // Its threads, and the locks that they held, stayed with the parent.
            return std::mem::forget((state, self.lane.clone()));
        }
        let Some(mut state) = state else { return };
        state.instance.tuner.pin(&mut state.queue);
        let end = state.queue.tail().cloned();
        self.device.retire(end, (state, self.lane.clone()));
    }
}

impl Graph {
    pub(crate) fn new(device: &Device, program: Program, options: Options) -> Result<Self> {
        let mut input = PlanInput::new(device, &options, program);
        let untuned = input.first_plan()?;
        let (instance, queue) =
            device.relaxed(|| Ok((Instance::new(input, untuned)?, Queue::new(device)?)))?;
        let lane = Arc::new(Lane::new(device));
        instance.input.ring().inspect(|ring| lane.add_port(&ring.port));
        let state = Mutex::new(Some(State { instance, queue, is_in_use: false }));
        let (device, last) = (device.clone(), Mutex::default());
        Ok(Self(Arc::new(Shared { device, options, lane, state, last })))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// How each loop and branch runs now, and why. Print it for a table.
    pub fn explain(&self) -> Plan {
        self.0.state().plan()
    }

    /// Every node that the graph now launches, with its form, its mask and its edges, as text for
    /// people. Its wording may change between releases.
    pub fn schedule(&self) -> String {
        let state = self.0.state();
        let (schedule, outline) = (&state.instance.current.schedule, &state.instance.input.outline);
        crate::schedule::print(schedule, outline)
    }

    /// The report of the launch that was last waited for, of those since the last update.
    pub fn last_report(&self) -> Option<Report> {
        self.0.last.lock().report.clone()
    }

    /// Whether later launches will try other plans. Tuning begins again if trip counts drift.
    ///
    /// While those plans are being built, it waits up to 20 ms for them, so that launching until it
    /// says false takes few launches.
    pub fn is_tuning(&self) -> bool {
        self.await_rivals(CATCH_UP);
        self.0.state().instance.tuner.is_progressing()
    }

    /// Ends tuning for good, and keeps the plan that [`explain`](Self::explain) shows.
    pub fn pin(&self) {
        let State { instance, queue, .. } = &mut *self.0.state();
        instance.tuner.pin(queue);
    }

    /// Whether an update now should pay for what tuning needs.
    pub(crate) fn is_worth_tuning_again(&self) -> bool {
        self.0.options.may_tune() && self.0.state().instance.is_worth_tuning_again()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    /// Waits at most `limit` for the plans that are being built.
    pub(crate) fn await_rivals(&self, limit: Duration) {
        self.0.await_rivals(limit);
    }

    /// Drops `value` once the launches so far have ended.
    pub(crate) fn retire(&self, value: impl Send + 'static) {
        if self.device().is_inherited() {
            return drop(value);
        }
        self.0.state().queue.retire(value);
    }

    pub(crate) fn program(&self) -> Arc<Program> {
        self.0.state().instance.input.program.clone()
    }

    /// The program, and what a graph that other code launches takes over with it.
    pub(crate) fn hand_over(&self) -> (Arc<Program>, Handover) {
        let Instance { input, current, tuner, .. } = &self.0.state().instance;
        let is_plain = current.schedule.is_plain();
        let choices = if is_plain { Choices::default() } else { current.schedule.choices.clone() };
        let handover = Handover {
            choices,
            is_settled: !tuner.is_active(),
            may_free: input.options.dataflow != Dataflow::Never,
        };
        (input.program.clone(), handover)
    }

    /// The program, its plan and the last report, with no update between them.
    pub(crate) fn snapshot(&self) -> (Arc<Program>, Plan, Option<Report>, Levels) {
        let state = self.0.state();
        let levels = Levels::of(&state.instance.current.schedule);
        (state.instance.input.program.clone(), state.plan(), self.last_report(), levels)
    }

    /// `before_rebuild` may refuse a program that cannot be taken over in place.
    pub(crate) fn replace(
        &self,
        program: Program,
        before_rebuild: fn(&Program) -> Result<()>,
    ) -> Result<Update> {
        let _stage = stage!("update");
        let mut new = PlanInput::new(self.device(), &self.0.options, program);
        let untuned = new.first_plan()?;
        let State { instance, queue, is_in_use } = &mut *self.0.state();
        queue.spent = None;
        let mut replaced: Option<Box<dyn Send>> = None;
        let update =
            self.device().relaxed(|| match instance.update(&mut new, &untuned, queue)? {
                None => {
                    instance.tuner.start_over(queue);
                    if new.program.is_within(&instance.input.program) {
                        queue.spent = Some(new.program);
                    } else {
                        replaced = Some(Box::new(new));
                    }
                    Ok(Update::InPlace)
                }
                Some(why) => {
                    before_rebuild(&new.program)?;
                    let mut rebuilt = Instance::new(new, untuned)?;
                    rebuilt.tuner.inherit(&instance.tuner);
                    rebuilt.input.ring().inspect(|ring| self.0.lane.add_port(&ring.port));
                    instance.tuner.pin(queue);
                    *is_in_use = instance.launches > 0;
                    replaced = Some(Box::new(std::mem::replace(instance, rebuilt)));
                    Ok(Update::Rebuilt(why))
                }
            })?;
        let mut last = self.0.last.lock();
        *last = Last { updates: last.updates + 1, report: None };
        drop(last);
        if replaced.is_some() && std::mem::take(is_in_use) {
            queue.retire(replaced);
        }
        Ok(update)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({:?})", self.device())
    }
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InPlace => f.write_str("in place"),
            Self::Rebuilt(why) => write!(f, "rebuilt, because {why}"),
        }
    }
}
