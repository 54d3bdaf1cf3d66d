//! Plans and builds the rivals of a graph's plan, on a thread of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::input::PlanInput;
use crate::device::{spawn, unless_exiting};
use crate::emit::Executable;
use crate::options::Dataflow;
use crate::plan::Learnt;
use crate::schedule::{Schedule, describe_order};
use crate::{Error, Result};

/// Rivals that are being built. Dropping it abandons them, without waiting.
pub(super) struct Rivals {
    thread: Option<JoinHandle<Result<Built>>>,
    abandoned: Arc<AtomicBool>,
}

/// When the twins of adopted kernels are made. That can take many seconds, and the freed order,
/// which needs none, should not wait for it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Twins {
    #[default]
    IfNothingElse,
    Now,
}

#[derive(Default)]
pub(super) struct Built {
    pub rivals: Vec<Executable>,
    /// Whether the first of them is the graph as it was recorded. If not, the current plan is.
    pub has_recorded: bool,
    /// What freeing the order gives.
    pub order: Option<String>,
    /// `Now` if twins were put off, so that another race is due after this one.
    pub twins: Twins,
}

impl Rivals {
    pub fn start(
        input: PlanInput,
        current: Arc<Schedule>,
        learnt: Learnt,
        twins: Twins,
    ) -> Result<Self> {
        let (abandoned, pending) = (Arc::<AtomicBool>::default(), input.device.pending());
        let is_abandoned = abandoned.clone();
        let work = move || {
            let built = build(&input, &current, &learnt, twins, &is_abandoned);
            if let Err(error) = &built {
                input.device.note_background::<(), _>(Err(error.clone()));
            }
            // The graph may be gone, and this the last hold on its program.
            let wanted = unless_exiting(|| {
                drop((input, current));
                let _pending = pending;
                built.map(|built| {
                    if is_abandoned.load(Ordering::Relaxed) { Built::default() } else { built }
                })
            });
            wanted.unwrap_or(Ok(Built::default()))
        };
        Ok(Self { thread: Some(spawn("graphloop-tuning", work)?), abandoned })
    }

    pub fn is_building(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// The rivals, once they are built.
    pub fn take(&mut self) -> Option<Result<Built>> {
        let joined = self.thread.take_if(|thread| thread.is_finished())?.join();
        Some(joined.unwrap_or_else(|_| Err(Error::other("the planner panicked"))))
    }
}

impl Drop for Rivals {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

fn build(
    input: &PlanInput,
    current: &Schedule,
    learnt: &Learnt,
    twins: Twins,
    abandoned: &AtomicBool,
) -> Result<Built> {
    let is_wanted = || !abandoned.load(Ordering::Relaxed);
    let footprints = input.options.dataflow != Dataflow::Never;
    if let Some(why) = unless_exiting(|| input.program.why_uncopyable()).unwrap_or(Ok(None))? {
        return Ok(Built {
            order: Some(format!("order: it cannot change: {why}")),
            ..Built::default()
        });
    }
    let plan = || {
        let input = input.examined(footprints)?;
        input.rivals(current, learnt).map(|rivals| Some((input, rivals)))
    };
    let plan = || unless_exiting(plan).unwrap_or(Ok(None));

    let whole = input;
    let Some((mut input, mut field)) = plan()? else { return Ok(Built::default()) };
    let (unmade, mut built) = (input.unmade_twins(), Built::default());
    if !unmade.is_empty() {
        let gains_at_once = field.others.iter().any(|rival| rival.choices.free_order);
        if gains_at_once && twins == Twins::IfNothingElse {
            built.twins = Twins::Now;
        } else {
            input.device.note_background(input.device.make_twins_aside(&unmade, &is_wanted));
            let Some(with_twins) = plan()? else { return Ok(built) };
            (input, field) = with_twins;
        }
    }
    let (items, outline) = (input.program.items(), &input.outline);
    built.order = footprints.then(|| describe_order(items, outline, &current.choices));
    let plain = whole.program.plain();
    if plain.is_some() {
        field.recorded = field.recorded.map(|copy| whole.schedule(copy.choices)).transpose()?;
    }
    built.has_recorded = field.recorded.is_some();
    for schedule in field.recorded.into_iter().chain(field.others).take_while(|_| is_wanted()) {
        if input.device.await_places(Executable::streams(&schedule, outline), || !is_wanted())? {
            let _reading = plain.filter(|_| schedule.is_plain()).map(|it| it.reading.lock());
            let rival = unless_exiting(|| input.device.relaxed(|| input.build(schedule)));
            built.rivals.extend(rival.transpose()?);
        }
    }
    Ok(built)
}
