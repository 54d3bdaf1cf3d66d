//! Removes copies by giving both ends one buffer, where their values are never needed together.
//!
//! This is Chaitin's coalescing over an interference graph. It is what updates a carried value, or
//! the base of a scatter, in place.

use std::collections::BTreeSet;

use super::*;

type Set = BTreeSet<usize>;

/// The buffer that a stage copies, element for element.
fn source(stage: &Stage) -> Option<usize> {
    match (&stage.lines[..], &stage.loads[..], stage.write) {
        ([_], [load], Write::Whole)
            if load.reach == Reach::Thread && load.index == stage.store.index =>
        {
            Some(load.buffer)
        }
        _ => None,
    }
}

struct Graph {
    is_candidate: Vec<bool>,
    edges: Vec<Set>,
}

impl Graph {
    /// Turns the buffers that are live after the steps into those that are live before them.
    fn walk(&mut self, steps: &[Step], live: &mut Set) {
        for step in steps.iter().rev() {
            match step {
                Step::Stage(stage) => self.stage(stage, live),
                Step::While { body, .. } => {
                    for _ in 0..2 {
                        let mut inside = live.clone();
                        self.walk(body, &mut inside);
                        live.extend(inside);
                    }
                }
                Step::If { arms: [then, otherwise], .. } => {
                    let mut other = live.clone();
                    self.walk(then, live);
                    self.walk(otherwise, &mut other);
                    live.extend(other);
                }
                Step::Barrier(_) => {}
            }
        }
    }

    fn stage(&mut self, stage: &Stage, live: &mut Set) {
        let (target, is_whole, copied) =
            (stage.store.buffer, stage.write == Write::Whole, source(stage));
        if self.is_candidate[target] {
            let crossing =
                stage.loads.iter().filter(|load| !is_whole || load.reach != Reach::Thread);
            let others = live.iter().copied().filter(|other| Some(*other) != copied);
            for other in others.chain(crossing.map(|load| load.buffer)) {
                self.edges[target].insert(other);
                self.edges[other].insert(target);
            }
            if is_whole {
                live.remove(&target)
            } else {
                live.insert(target)
            };
        }
        live.extend(
            stage.loads.iter().map(|load| load.buffer).filter(|each| self.is_candidate[*each]),
        );
    }
}

pub fn copies(plan: &mut Plan, device: &Device) {
    let (count, buffers) = (plan.buffers.len(), &plan.buffers);
    let is_argument = |buffer: usize| matches!(buffers[buffer].home, Home::Argument { .. });
    let mut graph = Graph { is_candidate: vec![false; count], edges: vec![Set::new(); count] };
    let (mut copies, mut wants_shared) = (Vec::new(), vec![false; count]);
    for (stage, depth) in plan.stages() {
        let Some(source) = source(stage) else {
            // Nothing waits for a scatter, so a tape that a loop only writes is best where it lies.
            let whole = stage.write == Write::Whole;
            for touch in stage.loads.iter().chain(whole.then_some(&stage.store)) {
                let fits = buffers[touch.buffer].block_bytes() <= i64::from(device.shared_bytes);
                wants_shared[touch.buffer] |= depth > 0 && fits;
            }
            continue;
        };
        let (from, to) = (&buffers[source], &buffers[stage.store.buffer]);
        let is_read_only = from.home == Home::Argument { is_written: false };
        if (&from.shape, from.holder) == (&to.shape, to.holder)
            && to.holder != Holder::Thread
            && !is_read_only
        {
            copies.push((-depth, source, stage.store.buffer));
            (graph.is_candidate[source], graph.is_candidate[stage.store.buffer]) = (true, true);
        }
    }
    graph.walk(&plan.steps, &mut (0..count).filter(|buffer| is_argument(*buffer)).collect());

    copies.sort_unstable();
    let mut merged: Vec<_> = (0..count).collect();
    for (_, a, b) in copies {
        // Arguments come first, so one is always what is kept. A loop is better off in shared memory.
        let (kept, gone) = (merged[a].min(merged[b]), merged[a].max(merged[b]));
        let interferes = graph.edges[gone].iter().any(|other| merged[*other] == kept);
        if kept == gone
            || interferes
            || is_argument(gone)
            || (is_argument(kept) && wants_shared[gone])
        {
            continue;
        }
        let edges = std::mem::take(&mut graph.edges[gone]);
        graph.edges[kept].extend(edges);
        wants_shared[kept] |= wants_shared[gone];
        merged.iter_mut().filter(|each| **each == gone).for_each(|each| *each = kept);
    }
    rename(&mut plan.steps, &merged);
}

fn rename(steps: &mut Vec<Step>, merged: &[usize]) {
    steps.retain_mut(|step| {
        step.regions_mut().iter_mut().for_each(|region| rename(region, merged));
        let Step::Stage(stage) = step else { return true };
        let touches = stage.loads.iter_mut().chain([&mut stage.store]);
        touches.for_each(|touch| touch.buffer = merged[touch.buffer]);
        source(stage) != Some(stage.store.buffer)
    });
}
