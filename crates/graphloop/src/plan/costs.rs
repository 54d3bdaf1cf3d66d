//! The cost table, in microseconds on an H200, and a quick estimate of one construct from it. That
//! sifts the hundreds of shapes of each loop. The few plans that remain are priced as schedules,
//! from the same table, and tuning then measures the best of them.

use graphloop_driver::control::loop_tally;

use super::{Masking, Repeater, Shape};
use crate::program::{Guardable, Item, Outline, Work, segments};

/// A kernel of at most this many waves gains more by early launch than it loses to a guard.
pub(crate) const SMALL_WAVES: f64 = 1.0;

pub(crate) const LAUNCH: f64 = 12.0;
/// The host's time in a launch for each chain of nodes that runs beside the others.
pub(crate) const CHAIN: f64 = 1.1;
const KERNEL: f64 = 1.25;
const EARLY_KERNEL: f64 = 0.8;
const GUARD_READ: f64 = 0.2;
const WAVE: f64 = 1.3;
const GUARDED_WAVE: f64 = 0.5;
const SKIPPED_WAVE: f64 = 0.6;
const DISABLED_NODE: f64 = 0.6;
pub(crate) const CONTROL: f64 = 0.9;
pub(crate) const GATE: f64 = 0.6;
/// Changing which nodes are enabled.
pub(crate) const SWITCHING: f64 = 2.0;
pub(crate) const WHILE_PASS: f64 = 3.2;
pub(crate) const NODE_ENTERED: f64 = 6.0;
pub(crate) const NODE_SKIPPED: f64 = 3.7;
pub(crate) const HOST_DECISION: f64 = 5.0;
pub(crate) const HOST_STRETCH: f64 = 2.0;

/// The time of a body or a construct when it runs, and when a guard around it is off.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub run: f64,
    pub idle: f64,
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { run: self.run + other.run, idle: self.idle + other.idle }
    }
}

/// A node that reads no guard. It is idle when it is switched off.
pub(crate) fn unguarded(work: &Work, starts_early: bool) -> Cost {
    let start = if starts_early { EARLY_KERNEL } else { KERNEL };
    Cost { run: start + WAVE * work.waves, idle: DISABLED_NODE }
}

pub(crate) fn guarded(work: &Work, starts_early: bool) -> Cost {
    let start = if starts_early { EARLY_KERNEL } else { KERNEL + GUARD_READ };
    Cost {
        run: start + (WAVE + GUARDED_WAVE) * work.waves,
        idle: 0.85 * start + SKIPPED_WAVE * work.waves,
    }
}

/// A body's own segments, without the constructs nested in it.
pub(super) fn own_work(body: &[Item], masking: Masking, early_launch: bool) -> Cost {
    let node = |work: &Work| {
        let can_wait = work.has_early_twin() || matches!(work.guard, Ok(Guardable::Move(..)));
        match masking.guards(work) {
            true => guarded(work, early_launch && can_wait),
            false => unguarded(work, false),
        }
    };
    let nodes = segments(body).flat_map(|segment| &segment.nodes);
    nodes.map(node).fold(Cost::default(), |sum, cost| sum + cost)
}

/// One entry of a loop that makes `passes` passes.
pub(super) fn of_loop(shape: Shape, pass: Cost, passes: f64) -> f64 {
    let (first, repeat) = (f64::from(shape.first), f64::from(shape.repeat));
    let stretches = if repeat > 0.0 { ((passes - first).max(0.0) / repeat).ceil() } else { 0.0 };
    let skipped = first + stretches * repeat - passes;
    let decisions = 1.0 + stretches + f64::from(shape.first.min(1));
    let gates = passes + skipped - (decisions - 1.0);
    let work = passes * pass.run + skipped * pass.idle + gates * GATE + decisions * CONTROL;
    work + match shape.repeater {
        // One stretch too many is always launched.
        Repeater::Host if shape.runs_ahead() => {
            stretches * HOST_STRETCH + repeat * (pass.idle + GATE)
        }
        Repeater::Host => decisions * HOST_DECISION,
        Repeater::Nothing => 0.0,
        Repeater::WhileNode => {
            let switches_off = shape.masking.switches() && skipped > 0.0;
            NODE_SKIPPED + stretches * WHILE_PASS + if switches_off { 2.0 * SWITCHING } else { 0.0 }
        }
    }
}

/// One entry of a branch that takes arm `taken`, or none. `idle` is the sum over all its arms.
pub(super) fn of_branch(masking: Masking, taken: Cost, idle: f64) -> f64 {
    let others = match masking {
        Masking::ConditionalNode | Masking::Nothing if taken.run > 0.0 => NODE_ENTERED,
        Masking::ConditionalNode | Masking::Nothing => NODE_SKIPPED,
        Masking::Host => HOST_DECISION + HOST_STRETCH,
        Masking::Guards | Masking::Switches | Masking::GuardsAndSwitches => idle - taken.idle,
    };
    CONTROL + taken.run + others
}

/// The time of a launch with these tallies if every construct were `native`. Dividing by it makes
/// launches with different trip counts comparable.
pub(crate) fn reference_time(items: &[Item], outline: &Outline, tallies: &[u64]) -> f64 {
    let native = Masking::ConditionalNode;
    let sites = outline.sites.iter().map(|site| {
        let tally = |index: usize| tallies[site.tally + index] as f64;
        let bodies = site.construct.bodies.iter().map(|body| own_work(body, native, false));
        if site.head().limits().is_some() {
            let pass = bodies.map(|body| body.run).sum::<f64>() + WHILE_PASS + CONTROL;
            tally(loop_tally::ENTRIES) * (NODE_SKIPPED + CONTROL) + tally(loop_tally::PASSES) * pass
        } else {
            bodies.enumerate().map(|(arm, cost)| tally(arm) * of_branch(native, cost, 0.0)).sum()
        }
    });
    LAUNCH + own_work(items, native, false).run + sites.sum::<f64>()
}

/// The time around a construct that no choice changes, against which a loss is judged.
pub(super) fn surroundings(sites: usize) -> f64 {
    if sites == 1 { LAUNCH } else { 0.0 }
}
