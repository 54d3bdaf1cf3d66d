//! Moves each stage as early as its dependences allow, so that independent stages share barriers.

use std::collections::HashMap;

use super::*;

/// How many of the grid's barriers lie before a stage, and then how many of the block's.
type Level = (u32, u32);

/// An ordinary kernel gets the grid's barriers here, since they decide what can be in shared memory.
pub fn by_barriers(plan: &mut Plan, device: &Device) {
    sort(&mut plan.steps, device.is_ordinary);
}

fn sort(steps: &mut Vec<Step>, adds_barriers: bool) {
    // Each buffer's touches since it was last written, that write included.
    let mut earlier: HashMap<usize, Vec<(Level, Reach, bool)>> = HashMap::new();
    let (mut keyed, mut run) = (Vec::new(), 0);
    for mut step in std::mem::take(steps) {
        step.regions_mut().iter_mut().for_each(|region| sort(region, adds_barriers));
        let Step::Stage(stage) = &step else {
            keyed.push(((run + 1, (0, 0)), step));
            run += 2;
            earlier.clear();
            continue;
        };
        let touches = || stage.loads.iter().map(|load| (load, false)).chain([(&stage.store, true)]);
        let mut level = (0, 0);
        for (touch, writes) in touches() {
            let conflicts =
                earlier.get(&touch.buffer).into_iter().flatten().filter(|other| writes || other.2);
            for &((grid, block), reach, _) in conflicts {
                level = level.max(match reach.max(touch.reach) {
                    Reach::Thread => (grid, block),
                    Reach::Block => (grid, block + 1),
                    Reach::Grid => (grid + 1, 0),
                });
            }
        }
        for (touch, writes) in touches() {
            let known = earlier.entry(touch.buffer).or_default();
            known.retain(|_| !writes);
            known.push((level, touch.reach, writes));
        }
        keyed.push(((run, level), step));
    }
    keyed.sort_by_key(|(key, _)| *key);
    let mut passed = 0;
    for ((_, (grid, _)), step) in keyed {
        if adds_barriers && grid > std::mem::replace(&mut passed, grid) {
            steps.push(Step::Barrier(Reach::Grid));
        }
        steps.push(step);
    }
}
