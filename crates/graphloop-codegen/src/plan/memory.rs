//! Gives each buffer a home: shared memory if it fits, and one block or cluster alone touches it.

use std::ops::{Range, RangeInclusive};

use super::*;
use crate::ir::elements;

/// Memory is reused only beyond these sizes, since reuse can cost a barrier.
const SPARE_SHARE: i64 = 4;
const SPARE_GLOBAL_BYTES: i64 = 8 << 20;
/// For a larger buffer, a barrier costs less than a second half does in the cache.
const MOST_DOUBLED_BYTES: i64 = 1 << 20;

/// Numbers the steps, and notes over which of them each buffer lives.
fn lifetimes(steps: &mut [Step], buffers: &mut [Buffer], position: &mut usize) {
    fn extend(buffer: &mut Buffer, to: usize) {
        buffer.lifetime = Some(buffer.lifetime.as_ref().map_or(to, |life| *life.start())..=to);
    }
    for step in steps {
        *position += 1;
        let start = *position;
        match step {
            Step::Stage(stage) => {
                stage.touches().for_each(|touch| extend(&mut buffers[touch.buffer], start))
            }
            Step::While { test, .. } | Step::If { test, .. } => extend(&mut buffers[*test], start),
            Step::Barrier(_) => {}
        }
        step.regions_mut().iter_mut().for_each(|region| lifetimes(region, buffers, position));
        if let Step::While { lifetime, .. } = step {
            *lifetime = start..=*position;
            let enters = |life: &RangeInclusive<usize>| life.contains(&start);
            let live =
                buffers.iter_mut().filter(|buffer| buffer.lifetime.as_ref().is_some_and(enters));
            live.for_each(|buffer| extend(buffer, *position));
        }
    }
}

/// First fit, among ranges of bytes that are each taken for some time.
#[derive(Default)]
struct Arena {
    taken: Vec<(Range<i64>, RangeInclusive<usize>)>,
    size: i64,
}

impl Arena {
    fn take(&mut self, bytes: i64, time: RangeInclusive<usize>, limit: i64) -> Option<i64> {
        let mut start = 0;
        for (range, other) in &self.taken {
            if other.start() <= time.end()
                && time.start() <= other.end()
                && range.start < start + bytes
            {
                start = start.max(range.end);
            }
        }
        if start + bytes > limit {
            return None;
        }
        let at = self.taken.partition_point(|(range, _)| range.start < start);
        self.taken.insert(at, (start..start + bytes, time));
        self.size = self.size.max(start + bytes);
        Some(start)
    }
}

#[derive(Clone, Default)]
struct Usage {
    weight: f64,
    /// Whether another block touches it, or one of another launch.
    crosses_blocks: bool,
    /// Whether another block reads its elements many times over, which wants a cache.
    is_reread: bool,
    is_scattered: bool,
    is_written_in_loop: bool,
}

fn choose_strides(plan: &mut Plan, usage: &[Usage], device: &Device) {
    let mut loads = vec![Vec::new(); plan.buffers.len()];
    for (stage, depth) in stages(&plan.steps) {
        for load in &stage.loads {
            loads[load.buffer].push((stage, load, cost::weight(stage, load, depth)));
        }
    }
    for ((buffer, usage), mut loads) in plan.buffers.iter_mut().zip(usage).zip(loads) {
        if buffer.home != Home::Nowhere {
            continue;
        }
        if !usage.crosses_blocks {
            loads.retain(|(_, load, _)| load.times > 1);
            if !loads.is_empty() {
                banks::pad(buffer, &loads);
            }
        } else if plan.layout.blocks > device.cluster && !usage.is_scattered {
            banks::orient(buffer, &loads);
        }
    }
}

pub fn assign(plan: &mut Plan, device: &Device) {
    lifetimes(&mut plan.steps, &mut plan.buffers, &mut 0);
    let mut usage = vec![Usage::default(); plan.buffers.len()];
    for (stage, depth) in plan.stages() {
        for touch in stage.touches() {
            usage[touch.buffer].weight += cost::weight(stage, touch, depth);
            usage[touch.buffer].crosses_blocks |= touch.reach == Reach::Grid;
            let is_reread =
                touch.times * stage.per_block() > elements(&plan.buffers[touch.buffer].shape);
            usage[touch.buffer].is_reread |= touch.reach == Reach::Grid && is_reread;
        }
        usage[stage.store.buffer].is_scattered |= stage.write != Write::Whole;
        usage[stage.store.buffer].is_written_in_loop |= depth > 0;
    }
    let ends = (1..).zip(&plan.steps).filter(|(_, step)| matches!(step, Step::Barrier(_)));
    let ends: Vec<usize> = ends.map(|(position, _)| position).collect();
    // The launches that a lifetime reaches into. Only an ordinary kernel has barriers by now.
    let launches = |life: &RangeInclusive<usize>| {
        let [first, last] =
            [life.start(), life.end()].map(|at| ends.partition_point(|end| end < at));
        first..=last
    };
    for (buffer, usage) in plan.buffers.iter().zip(&mut usage) {
        usage.crosses_blocks |=
            buffer.lifetime.as_ref().is_some_and(|life| launches(life).count() > 1);
    }
    if !plan.is_serial() {
        choose_strides(plan, &usage, device);
    }
    let needs_home = |buffer: &Buffer| {
        buffer.home == Home::Nowhere && buffer.holder != Holder::Thread && buffer.lifetime.is_some()
    };
    let mut waiting: Vec<_> =
        plan.buffers.iter_mut().zip(usage).filter(|(buffer, _)| needs_home(buffer)).collect();
    let density =
        |(buffer, usage): &(&mut Buffer, Usage)| usage.weight / buffer.block_bytes() as f64;
    waiting.sort_by(|a, b| density(b).total_cmp(&density(a)));
    let time = |buffer: &Buffer, reuses: bool| {
        buffer.lifetime.clone().filter(|_| reuses && !buffer.is_doubled).unwrap_or(0..=usize::MAX)
    };
    for (buffer, usage) in &mut waiting {
        let is_rewritten = usage.is_written_in_loop && !usage.is_scattered;
        buffer.is_doubled =
            usage.crosses_blocks && is_rewritten && buffer.bytes() <= MOST_DOUBLED_BYTES;
    }

    let (mut shared, limit, blocks) =
        (Arena::default(), i64::from(device.shared_bytes), plan.layout.blocks);
    let tilings = stages(&plan.steps).into_iter().filter_map(|(stage, _)| stage.tiling.as_ref());
    shared.take(
        tilings.map(tiles::Tiling::workspace_bytes).max().unwrap_or(0),
        0..=usize::MAX,
        limit,
    );
    let is_near =
        |usage: &Usage| !usage.crosses_blocks || (blocks <= device.cluster && !usage.is_reread);
    let near = waiting.iter().filter(|(_, usage)| is_near(usage));
    let reuses = near.map(|(buffer, _)| buffer.block_bytes()).sum::<i64>() > limit / SPARE_SHARE;
    waiting.retain_mut(|(buffer, usage)| {
        let bytes = buffer.block_bytes() << u8::from(buffer.is_doubled);
        let offset = is_near(usage).then(|| shared.take(bytes, time(buffer, reuses), limit));
        offset.flatten().map(|offset| buffer.home = Home::Shared(offset)).is_none()
    });

    let mut global = Arena::default();
    let reuses = waiting.iter().map(|(buffer, _)| buffer.global_bytes(blocks)).sum::<i64>()
        > SPARE_GLOBAL_BYTES;
    for (buffer, _) in waiting {
        let bytes = buffer.global_bytes(blocks) << u8::from(buffer.is_doubled);
        let time = time(buffer, reuses);
        let time = if device.is_ordinary { launches(&time) } else { time };
        buffer.home = Home::Global(global.take(bytes, time, i64::MAX).unwrap_or(0));
    }
    (plan.shared_bytes, plan.global_bytes) = (shared.size, global.size);
}
