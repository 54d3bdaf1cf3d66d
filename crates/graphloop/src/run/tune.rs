//! Tuning on the user's own launches. All plans give the same bits, so any of them can serve any
//! launch: learn what the program does, let a few plans take turns, keep the fastest, and begin again
//! if the program changes its ways.

use std::ops::RangeInclusive;
use std::sync::Arc;

use graphloop_driver::RawStream;

use super::drift::Drift;
use super::input::PlanInput;
use super::queue::Queue;
use super::race::{Race, prepared};
use super::rivals::{Rivals, Twins};
use crate::device::{Ring, Ticket};
use crate::emit::Executable;
use crate::plan::{Choices, Learnt};
use crate::program::standalone;
use crate::schedule::describe_order;
use crate::{Device, Lowering, Result};

/// Launches to learn from. A graph that is launched less often never pays for tuning.
const LEARNING: u64 = 4;
/// Launches from one look for a drift to the next. A prime, so as not to fall in with a rhythm.
const LOOK_EVERY: u64 = 17;
/// Updates may abandon this many races before the graph gives up.
const RACES: u32 = 3;

pub(super) struct Tuner {
    stage: Stage,
    races_left: u32,
    /// A launch and its end. Only that event says that its report, and earlier ones, are whole.
    watched: Option<(u64, Ticket)>,
    /// `None` before the first rivals are planned.
    drift: Option<Drift>,
    twins: Twins,
    is_pinned: bool,
    /// A plain graph as it was recorded, once another plan has beaten it.
    plain: Option<Arc<Executable>>,
    /// Updates in a row that came before there was anything to learn from.
    early_updates: u32,
    /// What freeing the order gives, once that has been worked out.
    pub order: Option<String>,
}

enum Stage {
    /// Waiting for the reports of the next launches, of which it has seen this many.
    Learning(u64),
    Building(Rivals),
    Racing(Box<Race>),
    /// Looking out for a drift.
    Tuned(String),
    Off(Option<String>),
}

impl Tuner {
    pub fn new(input: &PlanInput, first: &Choices) -> Self {
        let wanted = input.options.tuning && input.options.lowering == Lowering::Auto;
        // A segment that runs as a graph of its own cannot be instantiated twice.
        let possible = standalone(input.program.items()).is_none();
        let stage = if wanted && possible { Stage::Learning(0) } else { Stage::Off(None) };
        let order =
            first.free_order.then(|| describe_order(input.program.items(), &input.outline, first));
        Self {
            stage,
            races_left: RACES,
            watched: None,
            drift: None,
            twins: Twins::IfNothingElse,
            early_updates: 0,
            is_pinned: false,
            plain: None,
            order,
        }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.stage, Stage::Tuned(_) | Stage::Off(_))
    }

    /// Whether it is active, and the graph is launched often enough between its updates for that to
    /// lead anywhere.
    pub fn is_progressing(&self) -> bool {
        self.is_active() && self.early_updates < RACES
    }

    pub fn is_building(&self) -> bool {
        matches!(&self.stage, Stage::Building(rivals) if rivals.is_building())
    }

    pub fn summary(&self) -> Option<String> {
        match &self.stage {
            Stage::Tuned(summary) | Stage::Off(Some(summary)) => Some(summary.clone()),
            _ => None,
        }
    }

    pub fn pin(&mut self, queue: &mut Queue) {
        (self.races_left, self.is_pinned) = (0, true);
        let early = self.is_active().then(|| "pinned before tuning had settled".into());
        self.enter(Stage::Off(early.or_else(|| self.summary())), queue);
    }

    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// Takes a plain graph back to running as it was recorded, which is quick to update. Tuning
    /// begins again, unless the graph is pinned.
    pub fn untune(&mut self, current: &mut Arc<Executable>, queue: &mut Queue) {
        let Some(plain) = self.plain.take() else { return };
        queue.retire(std::mem::replace(current, plain));
        self.order = None;
        self.enter(if self.is_pinned { Stage::Off(None) } else { Stage::Learning(0) }, queue);
    }

    /// After an update in place, the rivals hold the old work.
    pub fn start_over(&mut self, queue: &mut Queue) {
        if self.is_active() {
            self.early_updates = self.early_updates.saturating_add(1);
            let gave_up = || Stage::Off(Some("not tuned: updates came too often".into()));
            self.enter(if self.races_left > 0 { Stage::Learning(0) } else { gave_up() }, queue);
        }
    }

    /// After a rebuild, a graph that was pinned, or has raced often enough, is not tuned again.
    pub fn inherit(&mut self, old: &Self) {
        (self.races_left, self.early_updates) =
            (old.races_left, old.early_updates.saturating_add(1));
        if self.races_left == 0 {
            self.stage = Stage::Off(None);
        }
    }

    /// Whether the next [`advance`](Self::advance) can read all that it needs of `launch`, whose
    /// slot is about to be used again.
    pub fn can_read(&self, launch: u64, device: &Device) -> Result<bool> {
        let awaited = match &self.stage {
            Stage::Racing(race) => race.awaited(),
            _ => self.watched.as_ref().map(|(launch, end)| (*launch, end.raw())),
        };
        awaited.filter(|it| it.0 == launch).map_or(Ok(true), |(_, end)| device.event_done(end))
    }

    /// Reads what earlier launches left, without waiting, and moves on if it can. `launch` is about
    /// to be enqueued, and will end at `end`.
    pub fn advance(
        &mut self,
        input: &PlanInput,
        current: &mut Arc<Executable>,
        queue: &mut Queue,
        launch: u64,
        end: &Ticket,
    ) {
        let next = self.next_stage(input, current, launch).unwrap_or_else(|error| {
            let summary = self.summary().unwrap_or_else(|| format!("not tuned: {}", error.brief()));
            input.device.note_background::<(), _>(Err(error));
            Some(Stage::Off(Some(summary)))
        });
        if let Some(stage) = next {
            self.enter(stage, queue);
        }
        let watches = match &mut self.stage {
            Stage::Learning(seen) => {
                *seen += 1;
                *seen >= LEARNING && input.ring().is_some()
            }
            Stage::Tuned(_) => true,
            Stage::Building(_) | Stage::Racing(_) | Stage::Off(_) => false,
        };
        if watches && self.watched.is_none() {
            self.watched = Some((launch, end.clone()));
        }
    }

    /// Prepares the plan whose turn it is.
    pub fn begin(
        &mut self,
        device: &Device,
        current: &mut Arc<Executable>,
        stream: RawStream,
        launch: u64,
    ) -> Result<Arc<Executable>> {
        match &mut self.stage {
            Stage::Racing(race) => race.begin(device, current, stream, launch),
            _ => prepared(current, stream),
        }
    }

    /// Follows a launch that was enqueued whole.
    pub fn stop_clock(&mut self, stream: RawStream) -> Result<()> {
        match &mut self.stage {
            Stage::Racing(race) => race.stop_clock(stream),
            _ => Ok(()),
        }
    }

    /// Follows a launch that failed, whose time and end mean nothing.
    pub fn discard_launch(&mut self) {
        self.watched = None;
        if let Stage::Racing(race) = &mut self.stage {
            race.open = None;
        }
    }

    fn next_stage(
        &mut self,
        input: &PlanInput,
        current: &mut Arc<Executable>,
        launch: u64,
    ) -> Result<Option<Stage>> {
        let device = &input.device;
        Ok(match &mut self.stage {
            Stage::Off(_) => None,
            &mut Stage::Learning(seen) => {
                let Some(learnt) = self.learn(input, seen, launch)? else { return Ok(None) };
                (self.races_left, self.early_updates) = (self.races_left - 1, 0);
                let (input, current) = (input.clone(), current.schedule.clone());
                Some(Stage::Building(Rivals::start(input, current, learnt, self.twins)?))
            }
            Stage::Building(rivals) => match rivals.take() {
                None => None,
                Some(Err(noted)) => Some(Stage::Off(Some(format!("not tuned: {}", noted.brief())))),
                Some(Ok(built)) => {
                    (self.twins, self.order) = (built.twins, built.order);
                    Some(match built.rivals {
                        none if none.is_empty() => {
                            self.after_race(input, "tuned: no other plan was worth timing".into())
                        }
                        rivals => Stage::Racing(Box::new(Race::new(rivals, built.has_recorded))),
                    })
                }
            },
            Stage::Racing(race) => {
                let summary = device.relaxed(|| race.advance(input, current))?;
                if summary.is_some() {
                    self.plain = race.take_plain();
                }
                summary.map(|summary| self.after_race(input, summary))
            }
            Stage::Tuned(_) => {
                let Some(ring) = input.ring() else { return Ok(None) };
                let ended = self.ended(device, ring, launch, LOOK_EVERY)?.zip(self.drift.as_mut());
                ended.is_some_and(|(ended, it)| it.look(&input.outline, ring, ended)).then(|| {
                    self.races_left = RACES;
                    Stage::Learning(0)
                })
            }
        })
    }

    /// The reports of the last launches, once there have been enough. A plain graph has none.
    fn learn(&mut self, input: &PlanInput, seen: u64, launch: u64) -> Result<Option<Learnt>> {
        let Some(ring) = input.ring() else { return Ok((seen >= LEARNING).then(Learnt::default)) };
        let Some(ended) = self.ended(&input.device, ring, launch, 1)? else { return Ok(None) };
        let launches = ended.clone().rev().filter_map(|each| ring.peek(each)).collect();
        self.drift = Some(Drift::new(&input.outline, ring, ended, self.drift.as_ref()));
        Ok(Some(Learnt { launches }))
    }

    fn after_race(&mut self, input: &PlanInput, summary: String) -> Stage {
        if self.twins == Twins::Now {
            self.races_left += 1;
            return Stage::Learning(0);
        }
        if input.ring().is_some() { Stage::Tuned(summary) } else { Stage::Off(Some(summary)) }
    }

    /// The last few launches up to the watched one, if that has ended. The driver is asked every
    /// `period` launches, and before the report is lost.
    fn ended(
        &mut self,
        device: &Device,
        ring: &Ring,
        launch: u64,
        period: u64,
    ) -> Result<Option<RangeInclusive<u64>>> {
        let Some((watched, end)) = &self.watched else { return Ok(None) };
        let (watched, oldest_kept) = (*watched, launch.saturating_sub(ring.slots() as u64));
        let is_due = (launch - watched).is_multiple_of(period) || watched <= oldest_kept;
        if !is_due || !device.event_done(end.raw())? {
            return Ok(None);
        }
        self.watched = None;
        Ok(Some(oldest_kept.max((watched + 1).saturating_sub(LEARNING))..=watched))
    }

    fn enter(&mut self, stage: Stage, queue: &mut Queue) {
        self.watched = None;
        if let Stage::Racing(race) = std::mem::replace(&mut self.stage, stage) {
            queue.retire(race);
        }
    }
}
