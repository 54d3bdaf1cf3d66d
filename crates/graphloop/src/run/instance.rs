//! One program, planned and built; and the update that replaces its program in place.

use std::sync::Arc;

use graphloop_driver::{RawStream, UpdateOutcome};

use super::input::PlanInput;
use super::queue::Queue;
use super::tune::Tuner;
use crate::Result;
use crate::device::Ticket;
use crate::emit::{Emitter, Executable};
use crate::plan::Choices;
use crate::program::standalone;
use crate::schedule::Schedule;

/// Updating a plain graph's tuned plan takes many times as long as updating the graph itself. One
/// that is launched less often than this between updates goes back to running as it was recorded.
const LAUNCHES_TO_PAY_FOR_UPDATE: u64 = 32;

pub(super) struct Instance {
    /// Shared only with a launch that is being enqueued.
    pub current: Arc<Executable>,
    pub tuner: Tuner,
    pub input: PlanInput,
    /// The plan before any tuning. A recording that gives the same one can keep the tuned plan.
    untuned: Choices,
    /// Launches so far.
    pub launches: u64,
    /// The same at the last update.
    updated_at: Option<u64>,
    /// The first launch since the control memory was last reset; `None` if it must be reset.
    pub clean_since: Option<u64>,
    /// Whether an update stopped part-way, which leaves a mix that must not run.
    pub torn: bool,
}

impl Instance {
    pub fn new(mut input: PlanInput, untuned: Choices) -> Result<Self> {
        input.allocate()?;
        let current = Arc::new(input.build_first(untuned.clone())?);
        let tuner = Tuner::new(&input, &current.schedule.choices);
        Ok(Self {
            current,
            tuner,
            input,
            untuned,
            launches: 0,
            updated_at: None,
            clean_since: None,
            torn: false,
        })
    }

    /// Enqueues what comes before the latest launch, which ends at `end`, and gives it its plan.
    pub fn prepare(
        &mut self,
        stream: RawStream,
        end: &Ticket,
        queue: &mut Queue,
    ) -> Result<Arc<Executable>> {
        let launch = self.launches - 1;
        if let Some(memory) = self.input.memory.as_ref().filter(|_| self.clean_since.is_none()) {
            (0..self.input.outline.sites.len()).for_each(|site| memory.ring.clear_mailbox(site));
            memory.reset(stream, launch)?;
            self.clean_since = Some(launch);
        }
        self.tuner.advance(&self.input, &mut self.current, queue, launch, end);
        self.tuner.begin(&self.input.device, &mut self.current, stream, launch)
    }

    pub fn is_worth_tuning_again(&self) -> bool {
        if self.tuner.is_pinned() {
            return !self.current.schedule.is_plain();
        }
        self.launches - self.updated_at.unwrap_or(0) >= LAUNCHES_TO_PAY_FOR_UPDATE
    }

    /// Takes over the work of `new`, which is left with the old program; or says why it cannot.
    pub fn update(
        &mut self,
        new: &mut PlanInput,
        untuned: &Choices,
        queue: &mut Queue,
    ) -> Result<Option<String>> {
        let refuse = |why: &str| Ok(Some(why.into()));
        let old = &self.input;
        if Arc::get_mut(&mut self.current).is_none() || queue.player.is_some() {
            return refuse("the host is still deciding for a launch of the old work");
        } else if self.torn {
            return refuse("the last update failed part-way");
        } else if !old.device.can().update {
            return refuse("this driver's update can keep stale arguments");
        } else if !old.outline.matches(&new.outline) {
            return refuse("the loops and branches changed");
        } else if standalone(old.program.items()).or(standalone(new.program.items())).is_some() {
            return refuse("a segment runs as a graph of its own");
        }
        let last_update = self.updated_at.replace(self.launches);
        let is_hasty =
            last_update.is_some_and(|at| self.launches - at < LAUNCHES_TO_PAY_FOR_UPDATE);

        let recorded = old.program.plain().and(new.program.plain());
        let schedule = match recorded {
            Some(_) if self.current.schedule.is_plain() || is_hasty && !self.tuner.is_pinned() => {
                Err("it is updated too often for its tuned plan")
            }
            _ => self.same_schedule(new, untuned)?,
        };
        if let (Err(_), Some(_)) = (&schedule, recorded) {
            self.tuner.untune(&mut self.current, queue);
        }
        let current = Arc::get_mut(&mut self.current).expect("no launch is being enqueued");
        let outcome = match (schedule, recorded.filter(|_| current.schedule.is_plain())) {
            (Ok(schedule), _) => {
                (self.torn, self.untuned) = (true, untuned.clone());
                let emitter = Emitter { memory: old.memory.as_deref(), ..new.emitter() };
                current.update(&emitter, schedule)?
            }
            (Err(_), Some(recorded)) => {
                self.torn = true;
                current.update_whole(recorded)?
            }
            (Err(why), None) => return refuse(why),
        };
        if let UpdateOutcome::Refused(why) = outcome {
            return refuse(&format!("the driver refused the update: {why}"));
        }
        self.torn = false;
        std::mem::swap(&mut self.input.program, &mut new.program);
        std::mem::swap(&mut self.input.outline, &mut new.outline);
        Ok(None)
    }

    /// The current schedule for a new recording, or why that cannot have it.
    fn same_schedule(
        &self,
        new: &PlanInput,
        untuned: &Choices,
    ) -> Result<std::result::Result<Schedule, &'static str>> {
        const OTHER_PLAN: &str = "the new work needs another plan";
        // The old recording may have been planned before its kernels had their twins.
        let afresh = || self.input.examined(false).and_then(|old| old.planner().first());
        if !untuned.same_shapes(&self.untuned) && !afresh()?.same_shapes(untuned) {
            return Ok(Err(OTHER_PLAN));
        }
        let (choices, mut tree) = (&self.current.schedule.choices, None);
        if choices.free_order || new.program.plain().is_some() {
            if new.program.why_uncopyable()?.is_some() {
                return Ok(Err("a segment runs as a graph of its own"));
            }
            tree = Some(new.examined(choices.free_order)?);
        }
        let tree = tree.as_ref().unwrap_or(new);
        let Some(choices) = tree.planner().keep(choices) else { return Ok(Err(OTHER_PLAN)) };
        let schedule = Some(tree.schedule(choices)?).filter(|it| self.current.fits(it));
        Ok(schedule.ok_or("the nodes changed in number, kind or order"))
    }
}
