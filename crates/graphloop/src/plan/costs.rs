//! The cost table, in microseconds on an H200, and what it predicts. It only has to rank shapes:
//! tuning then measures the best of them.

use graphloop_driver::control::loop_tally;

use super::Shape;
use crate::Lowering;
use crate::program::{Guardable, Item, Outline, Work, segments};

/// A kernel of at most this many waves gains more by early launch than it loses to a guard.
pub(crate) const SMALL_WAVES: f64 = 1.0;

const LAUNCH: f64 = 12.0;
const KERNEL: f64 = 1.25;
const EARLY_KERNEL: f64 = 0.8;
const GUARD_READ: f64 = 0.2;
const WAVE: f64 = 1.3;
const GUARDED_WAVE: f64 = 0.5;
const SKIPPED_WAVE: f64 = 0.6;
const DISABLED_NODE: f64 = 0.6;
const CONTROL: f64 = 0.9;
const GATE: f64 = 0.6;
/// Changing which nodes are enabled.
const SWITCHING: f64 = 2.0;
const WHILE_PASS: f64 = 3.2;
const NODE_ENTERED: f64 = 6.0;
const NODE_SKIPPED: f64 = 3.7;
const HOST_DECISION: f64 = 5.0;
const HOST_STRETCH: f64 = 2.0;

/// The time of a body or a construct when it runs, and when a guard around it is off.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub run: f64,
    pub idle: f64,
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self { run: a.run + b.run, idle: a.idle + b.idle })
    }
}

fn node(work: &Work, shape: Shape, early_launch: bool) -> Cost {
    let plain = KERNEL + WAVE * work.waves;
    if !shape.is_guarded() {
        return Cost { run: plain, idle: DISABLED_NODE };
    }
    let early = match &work.guard {
        Ok(Guardable::Twin { twin, .. }) => twin.early,
        guard => matches!(guard, Ok(Guardable::Move(..))),
    };
    let start = if early && early_launch { EARLY_KERNEL } else { KERNEL + GUARD_READ };
    Cost {
        run: start + (WAVE + GUARDED_WAVE) * work.waves,
        idle: 0.85 * start + SKIPPED_WAVE * work.waves,
    }
}

/// A body's own segments, without the constructs nested in it.
pub(super) fn own_work(body: &[Item], shape: Shape, early_launch: bool) -> Cost {
    let nodes = segments(body).flat_map(|segment| &segment.nodes);
    nodes.map(|work| node(work, shape, early_launch)).sum()
}

/// One entry of a loop that makes `passes` passes.
pub(super) fn of_loop(shape: Shape, pass: Cost, passes: f64) -> f64 {
    let (first, repeat) = (f64::from(shape.first), f64::from(shape.repeat));
    let stretches = if repeat > 0.0 { ((passes - first).max(0.0) / repeat).ceil() } else { 0.0 };
    let skipped = first + stretches * repeat - passes;
    let decisions = 1.0 + stretches + f64::from(shape.first.min(1));
    let gates = passes + skipped - (decisions - 1.0);
    let work = passes * pass.run + skipped * pass.idle + gates * GATE + decisions * CONTROL;
    work + match shape.lowering {
        // One stretch too many is always launched.
        Lowering::Host if shape.ahead => stretches * HOST_STRETCH + repeat * (pass.idle + GATE),
        Lowering::Host => decisions * HOST_DECISION,
        _ if shape.repeat == 0 => 0.0,
        lowering => {
            let cut_short = lowering == Lowering::Switched && skipped > 0.0;
            NODE_SKIPPED + stretches * WHILE_PASS + if cut_short { 2.0 * SWITCHING } else { 0.0 }
        }
    }
}

/// One entry of a branch that takes arm `taken`, or none. `idle` is the sum over all its arms.
pub(super) fn of_branch(shape: Shape, taken: Cost, idle: f64) -> f64 {
    CONTROL
        + taken.run
        + match shape.lowering {
            Lowering::Native if taken.run > 0.0 => NODE_ENTERED,
            Lowering::Native => NODE_SKIPPED,
            Lowering::Host => HOST_DECISION + HOST_STRETCH,
            _ => idle - taken.idle,
        }
}

/// The time of a launch with these tallies if every construct were `native`. Dividing by it makes
/// launches with different trip counts comparable.
pub(crate) fn reference_time(items: &[Item], outline: &Outline, tallies: &[u64]) -> f64 {
    let native = Shape::simple(Lowering::Native);
    let sites = outline.sites.iter().map(|site| {
        let tally = |index: usize| tallies[site.tally + index] as f64;
        let bodies = site.construct.bodies.iter().map(|body| own_work(body, native, false));
        if site.head().limits().is_some() {
            let pass = bodies.sum::<Cost>().run + WHILE_PASS + CONTROL;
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
