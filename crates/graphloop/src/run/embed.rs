//! Adds a program to a graph that other code will launch.

use std::sync::Arc;

use graphloop_driver::{RawGraph, RawNode};

use super::input::PlanInput;
use crate::device::Owned;
use crate::emit::Executable;
use crate::plan::{Choices, Learnt, costs};
use crate::program::{Body, Program, standalone};
use crate::schedule::{Schedule, price};
use crate::trace::stage;
use crate::{Device, Error, Options, Result};

/// What a graph has found out about its plan, when it is inserted into another.
pub(crate) struct Handover {
    pub(super) choices: Choices,
    /// Whether tuning is over, or off.
    pub(super) is_settled: bool,
    pub(super) may_free: bool,
}

/// A place in a graph that other code is capturing.
#[derive(Clone, Copy)]
pub(crate) struct Outer<'a> {
    pub graph: RawGraph,
    pub after: &'a [RawNode],
    /// Whether that code may upload the graph on the stream of its launch, as Warp does. Driver 580
    /// can then lose the context, if the graph is wide and has a WHILE node anywhere.
    pub may_upload: bool,
}

/// Returns the nodes that end the program. The graph then owns all that they use.
pub(crate) fn embed(
    device: &Device,
    program: Program,
    options: &Options,
    handover: Option<Handover>,
    outer: Outer<'_>,
) -> Result<Vec<RawNode>> {
    let _stage = stage!("build");
    let (driver, items) = (device.driver(), program.tree()?);
    if let Some(why) = standalone(&items) {
        return Err(Error::unsupported(format!("{why}, and other code began this capture"))
            .remedy("Let graphloop begin the capture."));
    }
    let program = Program { body: Body::Tree(items), ..program };
    let mut input = PlanInput::new(device, &options.clone().profiling(false), program);
    input.embedded = true;
    device.add_claimant(Arc::<Program>::downgrade(&input.program));
    let first = input.first_plan()?;
    let schedule = match handover.filter(|it| it.choices.sites.len() == first.sites.len()) {
        Some(handover) => {
            let is_safe = !(outer.may_upload && device.can().conditional_nodes);
            take_over(&mut input, Handover { may_free: handover.may_free && is_safe, ..handover })?
        }
        None => input.schedule(first)?,
    };
    input.allocate()?;
    if let Some(memory) = &input.memory {
        // No launch of ours will come to do it.
        let stream = Owned::new(device, driver.stream_create()?);
        memory.reset(stream.raw(), 0)?;
        driver.stream_synchronize(stream.raw())?;
    }
    let input = Arc::new(input);
    driver.graph_retain(outer.graph, Box::new(input.clone()))?;
    input.emitter().append(&schedule, outer.graph, outer.after)
}

/// The schedule that an inserted graph has settled on, as far as it can be had here. If tuning was
/// not over, it never will be, since no launch is ours to time. The cost table then decides.
fn take_over(input: &mut PlanInput, handover: Handover) -> Result<Schedule> {
    let Handover { choices, is_settled, may_free } = handover;
    let free_order = may_free && (!is_settled || choices.free_order);
    // The recording may not know of the twins that there are by now.
    *input = input.examined(free_order)?;
    if is_settled {
        return input.schedule(Choices { free_order, ..input.planner().follow(&choices)? });
    }
    let unmade = input.unmade_twins();
    if !unmade.is_empty() {
        input.device.note_background(input.device.make_twins(&unmade));
        *input = input.examined(free_order)?;
    }
    // The table takes kernels to be as short as they can be, which favours the recorded order.
    let time = |schedule: &Schedule| {
        let on_host = costs::CHAIN * Executable::streams(schedule, &input.outline) as f64;
        price(schedule, &input.outline, &Learnt::default()).max(costs::LAUNCH + on_host)
    };
    let (mut best, safe) =
        (input.schedule(input.planner().as_recorded()?)?, input.planner().first()?);
    for choices in [safe.clone(), Choices { free_order, ..safe }] {
        let rival = input.schedule(choices)?;
        if time(&rival) < time(&best) {
            best = rival;
        }
    }
    Ok(best)
}
