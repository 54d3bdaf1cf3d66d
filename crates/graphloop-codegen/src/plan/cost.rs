//! Estimates a plan's time in cycles, from its instructions, its memory traffic and its barriers.

use super::*;
use crate::Meeting;
use crate::ir::{Dtype, Index, elements};

/// The guess for a loop's passes.
pub const PASSES: f64 = 32.0;

/// The cycles between two dependent instructions, and the warps that a processor issues a cycle.
const LATENCY: f64 = 4.0;
const ISSUE: f64 = 3.0;
const SHARED_LOAD: f64 = 30.0;
const CLUSTER_LOAD: f64 = 200.0;
const GLOBAL_LOAD: f64 = 300.0;
const SHUFFLE: f64 = 30.0;
/// How many loads of one thread are under way at once.
const IN_FLIGHT: f64 = 8.0;
/// What a processor gets from the L2 cache in a cycle.
const BYTES: f64 = 28.0;
const BLOCK_BARRIER: f64 = 30.0;
const CLUSTER_BARRIER: f64 = 250.0;
/// Waiting until the L2 cache has all earlier writes.
const RELEASE: f64 = 600.0;
const GRID_BARRIER: f64 = 1400.0;
/// From the end of one kernel of a graph to the end of the next, if that has next to no work.
const LAUNCH: f64 = 2400.0;
/// The multiply-adds that a processor makes in a cycle of a library's product, and the same for
/// 16-bit floats, which tensor cores take.
const PRODUCTS: f64 = 64.0;
const TENSOR_CORES: f64 = 1024.0;
/// How many times as slowly a library reads a 16-bit matrix whose rows do not begin at 16 bytes.
const UNALIGNED: i64 = 4;
/// How many times fewer instructions a tuned reduction takes than a plain one.
const TUNING: f64 = 1.5;
/// A loop of separate kernels takes about this many times as long as its kernels could at best.
const OVERHEAD: f64 = 1.6;
/// The L2 cache's bytes for each processor. Past that, a kernel that goes over all its elements
/// stage by stage reads them again from memory, where separate kernels have them in a cache.
const CACHE: i64 = 256 << 10;
const STREAMING: f64 = 0.9;
const MEMORY_LOAD: f64 = 800.0;
/// The threads that a processor holds, at the registers that a generated kernel tends to have.
const RESIDENT: u32 = 1536;

/// About how often a block makes a load or a store that is inside this many loops.
pub fn weight(stage: &Stage, touch: &Touch, depth: i32) -> f64 {
    (touch.times * stage.per_block()) as f64 * PASSES.powi(depth)
}

/// The instructions of one of a stage's threads for one element, and the cycles that it waits.
fn per_element(stage: &Stage, plan: &Plan, device: &Device) -> (f64, f64) {
    let (mut instructions, mut waits, mut trips) =
        (if plan.is_serial() { 0.0 } else { 4.0 }, 0.0, vec![(1.0_f64, 0.0_f64)]);
    for (dtype, line) in &stage.lines {
        let level = trips.len() - 1;
        let (times, slowest) = &mut trips[level];
        let times = *times;
        let own = match line {
            Line::Constant(_) => 0.0,
            Line::Position(index) | Line::Choose(index, _) => 1.0 + index.cost(),
            Line::Subscript { .. } => {
                waits += times * *slowest / times.min(IN_FLIGHT);
                4.0
            }
            Line::Map(map, operands) => {
                let width = match stage.line(operands[operands.len() - 1]).0 {
                    Dtype::F64 => device.double_cost,
                    Dtype::I64 => 2,
                    _ => 1,
                };
                f64::from(u32::from(map.cost) * width)
            }
            Line::Load(load) => {
                let (load, buffer) =
                    (&stage.loads[*load], &plan.buffers[stage.loads[*load].buffer]);
                let wait = match buffer.home {
                    Home::Nowhere => continue,
                    Home::Shared(_) if plan.is_serial() => continue,
                    // The compiler keeps a lane's small inputs in registers.
                    _ if plan.is_serial() && buffer.elements() <= WARP => continue,
                    Home::Shared(_) if load.reach == Reach::Grid => CLUSTER_LOAD,
                    Home::Shared(_) => SHARED_LOAD,
                    _ if load.times > 1
                        && buffer.bytes() > CACHE * i64::from(device.processors) =>
                    {
                        MEMORY_LOAD
                    }
                    _ => GLOBAL_LOAD,
                };
                *slowest = wait.max(*slowest);
                // A processor serves one warp's load of 32 bits a cycle.
                let address = Index::dot(&load.index, &buffer.strides).cost();
                let turns = if times > 1.0 { banks::turns(stage, load, buffer) } else { 1.0 };
                let width = (dtype.bytes() as f64 / 4.0).max(turns);
                ISSUE * width * 0.7 + address / times.min(IN_FLIGHT)
            }
            Line::Reduce(reduction) => {
                let rounds = f64::from(reduction.lanes.ilog2());
                waits += rounds * SHUFFLE;
                trips.push((times * ceil_div(reduction.extent, reduction.step) as f64, 0.0));
                rounds * 6.0
            }
            Line::Accumulate { .. } => {
                waits += *slowest * (times / IN_FLIGHT).ceil();
                trips.pop();
                0.5
            }
        };
        instructions += own * times;
    }
    (instructions, waits + trips[0].1)
}

fn stage_cycles(stage: &Stage, plan: &Plan, device: &Device) -> f64 {
    if let Some(tiling) = &stage.tiling {
        return tiled_cycles(stage, tiling, plan, device);
    }
    let (instructions, waits) = per_element(stage, plan, device);
    let threads = i64::from(plan.layout.threads);
    let busy =
        if stage.holder == Holder::Thread { threads } else { stage.per_block() * stage.lanes };
    let rounds = ceil_div(busy, threads) as f64;
    let latency = rounds * instructions * LATENCY / 2.0
        + waits * if stage.lanes == 1 { (rounds / 2.0).ceil() } else { rounds };
    let issue = ceil_div(busy, WARP) as f64 * instructions / ISSUE;
    let traffic = stage.touches().map(|touch| {
        let buffer = &plan.buffers[touch.buffer];
        let bytes = (touch.times * stage.per_block() * buffer.dtype.bytes()).min(buffer.bytes());
        let atomics =
            if matches!(stage.write, Write::Scatter { is_unique: false, .. }) { 4 } else { 1 };
        if matches!(buffer.home, Home::Nowhere | Home::Shared(_)) { 0 } else { bytes * atomics }
    });
    let traffic = traffic.sum::<i64>() as f64 / BYTES;
    // Only an ordinary kernel has several blocks for each processor.
    let working = match stage.holder {
        Holder::Spread(chunk) => ceil_div(stage.elements, chunk) as u32,
        _ if stage.is_confined => 1,
        _ => plan.layout.blocks,
    };
    let blocks = f64::from(working.div_ceil(device.processors));
    let by_memory = device.shared_bytes / plan.shared_bytes.max(1) as u32;
    let waves =
        (blocks / f64::from((RESIDENT / plan.layout.threads).min(by_memory).max(1))).max(1.0);
    (waves * latency).max(blocks * issue).max(waits + blocks * traffic)
}

fn tiled_cycles(stage: &Stage, tiling: &tiles::Tiling, plan: &Plan, device: &Device) -> f64 {
    let ([down, across], steps) = (tiling.fragments(), ceil_div(tiling.terms, tiles::SIDE));
    let sides = [tiling.rows, tiling.columns];
    let [tall, wide] = sides.map(|side| ceil_div(side, tiles::SIDE));
    let (mut instructions, mut wait, mut bytes) = ((4 * down * across) as f64, SHARED_LOAD, 0);
    for (side, (loads, repeats)) in [(2 * down, wide), (across, tall)].into_iter().enumerate() {
        let is_along = tiling.is_along_terms(stage, side, plan);
        instructions += loads as f64 * if is_along { 4.0 * ISSUE } else { 16.0 * ISSUE };
        let load = &stage.loads[tiling.factors[side]];
        if load.reach == Reach::Grid || !matches!(plan.buffers[load.buffer].home, Home::Shared(_)) {
            (wait, bytes) = (2.0 * GLOBAL_LOAD, bytes + 2 * repeats * sides[side] * tiling.terms);
        }
    }
    let rounds = ceil_div(tall * wide, tiling.together) as f64;
    let trips = ceil_div(steps, 2 * tiling.shares) as f64;
    let adding = 4.0 * BLOCK_BARRIER + (tiling.workspace_bytes() / 64) as f64;
    let work = ((tall * wide * steps) as f64 * instructions / ISSUE).max(bytes as f64 / BYTES);
    let waves = f64::from(plan.layout.blocks.div_ceil(device.processors));
    waves * (rounds * (adding + wait) + work.max(rounds * (trips - 1.0) * wait))
}

/// What the stage would add to a graph of separate kernels that each had the whole device.
fn separate_cycles(stage: &Stage, plan: &Plan, device: &Device) -> f64 {
    let processors = f64::from(device.processors);
    let instructions = per_element(stage, plan, device).0 * (stage.elements * stage.lanes) as f64;
    let reduces = stage.lines.iter().any(|(_, line)| matches!(line, Line::Reduce(_)));
    let (shape, has_halves) = (
        &plan.buffers[stage.store.buffer].shape,
        stage.lines.iter().any(|(dtype, _)| dtype.is_half()),
    );
    // Libraries tile only a product whose result has enough rows and columns to keep them busy.
    let is_tiled = stage.elements > GRAIN
        && matches!(shape[..], [.., rows, columns] if rows.min(columns) >= 8);
    let multiplies = |line: &Line| matches!(line, Line::Map(map, _) if map.name == "mul");
    let is_product = stage.lines.iter().any(|(_, line)| {
        matches!(line, Line::Accumulate { value, .. } if multiplies(&stage.line(*value).1))
    });
    let issue = if is_tiled && is_product {
        let rate = match plan.buffers[stage.store.buffer].dtype {
            _ if has_halves => TENSOR_CORES,
            Dtype::F64 => PRODUCTS * 2.0 / f64::from(device.double_cost),
            _ => PRODUCTS,
        };
        (stage.elements * stage.loads.iter().map(|load| load.times).sum::<i64>()) as f64
            / 2.0
            / rate
    } else {
        instructions / WARP as f64 / ISSUE / if reduces { TUNING } else { 1.0 }
    };
    let bytes = stage.touches().map(|touch| {
        let buffer = &plan.buffers[touch.buffer];
        let is_odd =
            buffer.dtype.is_half() && buffer.strides.iter().any(|step| *step > 1 && step % 8 != 0);
        let waste = if is_product && is_odd { UNALIGNED } else { 1 };
        (touch.times * stage.elements).min(elements(&buffer.shape)) * buffer.dtype.bytes() * waste
    });
    // Elementwise work joins a neighbouring kernel.
    let moves = stage.touches().any(|touch| {
        touch.reach > Reach::Thread && elements(&plan.buffers[touch.buffer].shape) >= stage.elements
    });
    let launches = stage.lines.iter().map(|(_, line)| match line {
        // A long reduction takes two kernels, as does a draw with the move of its generator.
        Line::Reduce(reduction) if reduction.extent > GRAIN && stage.elements < GRAIN => 2.5,
        Line::Map(map, _) if map.name.starts_with("philox") => 2.5,
        Line::Reduce(_) => 1.3,
        _ => 0.0,
    });
    let least = if stage.write != Write::Whole { 2.0 } else { f64::from(u8::from(moves)) };
    let launch = LAUNCH * launches.fold(least, f64::max);
    launch + issue.max(bytes.sum::<i64>() as f64 / BYTES) / processors
}

/// Sums a cost over steps, with `passes` for each loop, and half of each arm of a branch.
fn total(steps: &[Step], passes: f64, of: &impl Fn(&Step) -> f64) -> f64 {
    let each = steps.iter().map(|step| {
        let inner: f64 = step.regions().iter().map(|region| total(region, passes, of)).sum();
        if matches!(step, Step::While { .. }) {
            passes * (of(step) + inner)
        } else {
            of(step) + inner / 2.0
        }
    });
    each.sum()
}

fn step_cycles(step: &Step, plan: &Plan, device: &Device) -> f64 {
    let block = BLOCK_BARRIER + f64::from(plan.layout.threads) / 16.0;
    match step {
        Step::Stage(stage) => stage_cycles(stage, plan, device),
        Step::Barrier(_) if plan.is_serial() => 0.0,
        Step::Barrier(Reach::Grid) if plan.meeting == Meeting::Cluster => {
            CLUSTER_BARRIER + if plan.meets_in_shared_memory() { 0.0 } else { RELEASE }
        }
        Step::Barrier(Reach::Grid) if plan.meeting == Meeting::Launch => LAUNCH,
        Step::Barrier(Reach::Grid) => GRID_BARRIER + 2.0 * block + f64::from(plan.layout.blocks),
        Step::Barrier(_) => block,
        Step::While { .. } | Step::If { .. } => 8.0 * LATENCY,
    }
}

/// Of one pass of a loop, without the loops inside it.
pub fn pass_cycles(body: &[Step], plan: &Plan, device: &Device) -> f64 {
    8.0 * LATENCY + total(body, 0.0, &|step| step_cycles(step, plan, device))
}

/// If every loop makes all the passes that it can, and every branch takes both arms.
pub fn most_cycles(steps: &[Step], plan: &Plan, device: &Device) -> f64 {
    let each = steps.iter().map(|step| {
        let inner = step.regions().iter().map(|region| most_cycles(region, plan, device));
        let once = step_cycles(step, plan, device) + inner.sum::<f64>();
        match step {
            Step::While { most_passes, .. } => {
                most_passes.map_or(f64::INFINITY, |n| n.max(1) as f64 * once)
            }
            _ => once,
        }
    });
    each.sum()
}

pub fn cycles(plan: &Plan, device: &Device) -> f64 {
    LAUNCH + total(&plan.steps, PASSES, &|step| step_cycles(step, plan, device))
}

/// As separate kernels. The plan is for one warp, so that no reduction of it is split.
pub fn separately(plan: &Plan, device: &Device) -> f64 {
    let at_best = LAUNCH
        + total(&plan.steps, PASSES, &|step| match step {
            Step::Stage(stage) => separate_cycles(stage, plan, device),
            Step::While { .. } | Step::If { .. } => LAUNCH,
            Step::Barrier(_) => 0.0,
        });
    let mut touched = vec![0; plan.buffers.len()];
    for (stage, _) in plan.stages().into_iter().filter(|(_, depth)| *depth > 0) {
        for Touch { buffer, times, .. } in stage.touches() {
            let bytes = times * stage.elements * plan.buffers[*buffer].dtype.bytes();
            touched[*buffer] = bytes.min(plan.buffers[*buffer].bytes()).max(touched[*buffer]);
        }
    }
    match touched.iter().sum::<i64>() {
        _ if device.is_ordinary => at_best,
        bytes if bytes > CACHE * i64::from(device.processors) => STREAMING * at_best,
        _ => OVERHEAD * at_best,
    }
}
