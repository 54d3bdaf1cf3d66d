//! Copies to a block's shared memory the windows that it reads many times of tensors in global
//! memory. A barrier of the grid empties the L1 cache, so that cannot be relied on.

use std::collections::BTreeMap;
use std::ops::Range;

use super::*;
use crate::ir::{Index, elements};

/// A window is copied for one stage if that reads each element this often, and it is this small.
const REUSE: i64 = 4;
const SHARE_OF_MEMORY: i64 = 4;

/// A buffer, and for each dimension where this block's window starts and how long it is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Window(usize, Vec<(Index, i64)>);

impl Window {
    /// With the load's place in it. It may reach past the buffer's edges, which it then repeats.
    fn of(load: &Touch, plan: &Plan) -> (Self, Touch) {
        let sides =
            load.index.iter().zip(&plan.buffers[load.buffer].shape).map(|(index, &extent)| {
                let wide = index.unclamped(extent);
                let moving = wide.part_of(BLOCK);
                let (low, high) = wide.clone().plus(&moving, -1).range();
                let start = moving.plus(&low.into(), 1);
                // Loads that differ by a small shift, as a stencil's do, then share one window.
                match high - low + 1 {
                    length if 3 * length > 2 * extent => ((0.into(), extent), index.clone()),
                    length => ((start.clone(), length), wide.clone().plus(&start, -1)),
                }
            });
        let (sides, index) = sides.unzip();
        (Self(load.buffer, sides), Touch { index, reach: Reach::Block, ..*load })
    }

    fn buffer(&self, plan: &Plan) -> Buffer {
        let shape: Vec<_> = self.1.iter().map(|side| side.1).collect();
        Buffer::new(plan.buffers[self.0].dtype, &shape, Holder::Block)
    }

    /// The stage that fills it, and its number.
    fn fill(&self, buffer: Buffer, plan: &mut Plan) -> (Step, usize) {
        // All blocks copy, though the last ones may have no work.
        let (blocks, target) = (plan.layout.blocks, plan.buffers.len());
        let all = [Index::var(BLOCK, blocks.into())];
        let own = place(&buffer.shape, Holder::Block).unravel(&buffer.shape);
        let sides = own.into_iter().zip(&self.1).zip(&plan.buffers[self.0].shape);
        let index = sides
            .map(|((at, side), extent)| {
                at.plus(&side.0.substitute(&all), 1).clamp_to(0, extent - 1)
            })
            .collect();
        plan.buffers.push(buffer);
        (Step::Stage(lower::copy(&plan.buffers, target, self.0, index, blocks)), target)
    }
}

/// For what other blocks have computed, just before the stages that read it many times.
pub fn before_stages(plan: &mut Plan, device: &Device) {
    let mut steps = std::mem::take(&mut plan.steps);
    in_region(&mut steps, plan, i64::from(device.shared_bytes) / SHARE_OF_MEMORY);
    plan.steps = steps;
}

fn in_region(steps: &mut Vec<Step>, plan: &mut Plan, most_bytes: i64) {
    let mut filled: BTreeMap<Window, usize> = BTreeMap::new();
    for mut step in std::mem::take(steps) {
        step.regions_mut().iter_mut().for_each(|region| in_region(region, plan, most_bytes));
        // A tile reads each element once.
        if let Step::Stage(stage @ Stage { tiling: None, .. }) = &mut step {
            for at in 0..stage.loads.len() {
                let load = &stage.loads[at];
                if load.reach < Reach::Grid || plan.buffers[load.buffer].home != Home::Nowhere {
                    continue;
                }
                let (window, inside) = Window::of(load, plan);
                let buffer = window.buffer(plan);
                let is_reread = load.times * stage.per_block() >= REUSE * elements(&buffer.shape);
                if is_reread
                    && load.times > 1
                    && buffer.bytes() <= most_bytes
                    && !filled.contains_key(&window)
                {
                    let (copy, target) = window.fill(buffer, plan);
                    steps.push(copy);
                    filled.insert(window.clone(), target);
                }
                if let Some(target) = filled.get(&window) {
                    stage.loads[at] = Touch { buffer: *target, ..inside };
                }
            }
        }
        filled.retain(
            |window, _| matches!(&step, Step::Stage(stage) if stage.store.buffer != window.0),
        );
        steps.push(step);
    }
}

/// For what a loop leaves alone, before the loop, in the shared memory that is left over.
pub fn before_loops(plan: &mut Plan, device: &Device) {
    let (mut steps, start) = (std::mem::take(&mut plan.steps), plan.shared_bytes);
    outermost(&mut steps, &mut |body| before_loop(plan, body, start..device.shared_bytes.into()));
    plan.steps = steps;
}

fn outermost(steps: &mut Vec<Step>, before: &mut impl FnMut(&mut [Step]) -> Vec<Step>) {
    for mut step in std::mem::take(steps) {
        match &mut step {
            Step::While { body, .. } => steps.extend(before(body)),
            other => other.regions_mut().iter_mut().for_each(|arm| outermost(arm, before)),
        }
        steps.push(step);
    }
}

/// The windows that a body could use, with their buffers, the most read first.
fn wanted(plan: &Plan, body: &[Step]) -> Vec<(Window, Buffer)> {
    let (inside, mut is_written) = (stages(body), vec![false; plan.buffers.len()]);
    inside.iter().for_each(|(stage, _)| is_written[stage.store.buffer] = true);
    let mut loads: BTreeMap<Window, Vec<_>> = BTreeMap::new();
    for (stage, depth) in inside {
        for load in stage.loads.iter().filter(|load| !is_written[load.buffer]) {
            if !matches!(plan.buffers[load.buffer].home, Home::Nowhere | Home::Shared(_)) {
                let (window, inside) = Window::of(load, plan);
                let entry = (stage, inside, cost::weight(stage, load, depth));
                loads.entry(window).or_default().push(entry);
            }
        }
    }
    let weighed = loads.into_iter().map(|(window, loads)| {
        let loads: Vec<_> =
            loads.iter().map(|(stage, load, weight)| (*stage, load, *weight)).collect();
        let mut buffer = window.buffer(plan);
        banks::pad(&mut buffer, &loads);
        (loads.iter().map(|load| load.2).sum::<f64>() / buffer.bytes() as f64, window, buffer)
    });
    let mut weighed: Vec<_> = weighed.collect();
    weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
    weighed.into_iter().map(|(_, window, buffer)| (window, buffer)).collect()
}

fn before_loop(plan: &mut Plan, body: &mut [Step], mut free: Range<i64>) -> Vec<Step> {
    let (mut copies, mut filled) = (Vec::new(), BTreeMap::new());
    for (window, buffer) in wanted(plan, body) {
        if free.start + buffer.bytes() <= free.end {
            let home = Home::Shared(free.start);
            free.start += buffer.bytes();
            let (copy, target) = window.fill(Buffer { home, ..buffer }, plan);
            copies.push(copy);
            filled.insert(window, target);
        }
    }
    plan.shared_bytes = plan.shared_bytes.max(free.start);
    each_step(body, &mut |step| {
        let Step::Stage(stage) = step else { return };
        for at in 0..stage.loads.len() {
            let (window, inside) = Window::of(&stage.loads[at], plan);
            if let Some(target) = filled.get(&window) {
                stage.loads[at] = Touch { buffer: *target, ..inside };
            }
        }
    });
    copies
}
