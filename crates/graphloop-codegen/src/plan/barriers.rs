//! Puts the narrowest barrier between each two touches of the same memory that could race.

use std::collections::BTreeSet;

use super::*;
use crate::Meeting;
use crate::ir::{Index, elements, row_major};

/// A touch that some threads are not yet known to have made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    buffer: usize,
    reach: Reach,
    writes: bool,
    /// Whether it is in the half of a doubled buffer that the next write goes to.
    is_in_spare: bool,
    /// Whether a barrier of the block has been passed since.
    is_known_to_block: bool,
    row: Option<Row>,
}

/// A scatter to one row, as of a tape, with the elements for each block and the threads for each
/// element. Whichever rows two such scatters pick, only one thread writes any one element.
type Row = (i64, i64);

fn row_of(stage: &Stage, buffer: &Buffer) -> Option<Row> {
    let (shape, index) = (buffer.shape.get(1..)?, &stage.store.index[1..]);
    let is_own = Index::dot(index, &row_major(shape)) == place(shape, stage.holder);
    let is_row = stage.write != Write::Whole && stage.elements == elements(shape) && is_own;
    (is_row && stage.holder != Holder::Block).then(|| (stage.per_block(), stage.lanes))
}

type State = BTreeSet<Pending>;

pub fn insert(plan: &mut Plan, device: &Device) {
    let is_cluster = plan.layout.blocks <= device.cluster;
    let mut inserter = Inserter {
        buffers: &plan.buffers,
        blocks: plan.layout.blocks,
        is_cluster,
        has_inserted: false,
    };
    let before = meetings(&mut plan.steps);
    inserter.walk(&mut plan.steps, &mut State::new());
    let after = meetings(&mut plan.steps);
    debug_assert!(
        !device.is_ordinary || before == after,
        "shared memory does not outlive a launch"
    );
    plan.meeting = if device.is_ordinary {
        Meeting::Launch
    } else if after == 0 {
        Meeting::Never
    } else if is_cluster {
        Meeting::Cluster
    } else {
        Meeting::Grid
    };
}

fn meetings(steps: &mut [Step]) -> usize {
    let mut count = 0;
    each_step(steps, &mut |step| count += usize::from(matches!(step, Step::Barrier(Reach::Grid))));
    count
}

struct Inserter<'p> {
    buffers: &'p [Buffer],
    blocks: u32,
    is_cluster: bool,
    has_inserted: bool,
}

impl Inserter<'_> {
    fn touches(&self, stage: &Stage) -> Vec<Pending> {
        let all = stage.loads.iter().map(|load| (load, false)).chain([(&stage.store, true)]);
        let pending = all.filter_map(|(&Touch { buffer, reach, .. }, writes)| {
            match self.buffers[buffer].home {
                Home::Nowhere | Home::Argument { is_written: false } => None,
                _ => {
                    let is_in_spare = writes && self.buffers[buffer].is_doubled;
                    let row = writes.then(|| row_of(stage, &self.buffers[buffer])).flatten();
                    Some(Pending {
                        buffer,
                        reach,
                        writes,
                        is_in_spare,
                        is_known_to_block: false,
                        row,
                    })
                }
            }
        });
        pending.collect()
    }

    /// The threads that must meet between two touches.
    fn between(&self, earlier: &Pending, later: &Pending) -> Reach {
        let (a, b) = (&self.buffers[earlier.buffer], &self.buffers[later.buffer]);
        let reach = match (a.home, b.home) {
            _ if !earlier.writes && !later.writes => Reach::Thread,
            _ if earlier.buffer == later.buffer
                && earlier.row.is_some_and(|row| later.row == Some(row)) =>
            {
                Reach::Thread
            }
            _ if earlier.buffer == later.buffer && earlier.is_in_spare == later.is_in_spare => {
                earlier.reach.max(later.reach)
            }
            _ if earlier.buffer == later.buffer => Reach::Thread,
            (Home::Shared(x), Home::Shared(y))
                if x < y + b.block_bytes() && y < x + a.block_bytes() =>
            {
                Reach::Block.max(earlier.reach).max(later.reach)
            }
            (Home::Global(x), Home::Global(y))
                if x < y + b.global_bytes(self.blocks) && y < x + a.global_bytes(self.blocks) =>
            {
                if self.blocks == 1 {
                    Reach::Block
                } else {
                    Reach::Grid
                }
            }
            _ => Reach::Thread,
        };
        if reach == Reach::Block && earlier.is_known_to_block { Reach::Thread } else { reach }
    }

    fn needed(&self, state: &State, touches: &[Pending]) -> Reach {
        let pairs =
            state.iter().flat_map(|earlier| touches.iter().map(move |later| (earlier, later)));
        pairs.map(|(earlier, later)| self.between(earlier, later)).max().unwrap_or(Reach::Thread)
    }

    fn pass(&self, barrier: Reach, state: &mut State) {
        let crosses = |pending: &Pending| {
            let is_private =
                matches!(self.buffers[pending.buffer].home, Home::Shared(_)) && !self.is_cluster;
            barrier == Reach::Block && self.blocks > 1 && !is_private
        };
        *state = state
            .iter()
            .copied()
            .filter(crosses)
            .map(|pending| Pending { is_known_to_block: true, ..pending })
            .collect();
    }

    fn walk(&mut self, steps: &mut Vec<Step>, state: &mut State) {
        for mut step in std::mem::take(steps) {
            // What a loop needs only on entry is better waited for outside it.
            let inside = if matches!(step, Step::If { .. }) {
                Vec::new()
            } else {
                stages(std::slice::from_ref(&step))
            };
            let touches: Vec<_> =
                inside.iter().flat_map(|(stage, _)| self.touches(stage)).collect();
            let needed = self.needed(state, &touches);
            if needed > Reach::Thread {
                steps.pop_if(|last| matches!(last, Step::Barrier(_)));
                steps.push(Step::Barrier(needed));
                self.pass(needed, state);
                self.has_inserted = true;
            }
            match &mut step {
                Step::Barrier(reach) => self.pass(*reach, state),
                Step::Stage(stage) => {
                    state.extend(touches);
                    let target = stage.store.buffer;
                    if self.buffers[target].is_doubled {
                        let flipped = |each: &Pending| Pending {
                            is_in_spare: each.is_in_spare ^ (each.buffer == target),
                            ..*each
                        };
                        *state = state.iter().map(flipped).collect();
                    }
                }
                Step::While { body, .. } => self.repeat(body, state),
                Step::If { arms: [then, otherwise], .. } => {
                    let mut other = state.clone();
                    self.walk(then, state);
                    self.walk(otherwise, &mut other);
                    state.extend(other);
                }
            }
            steps.push(step);
        }
    }

    /// Walks a body until no pass can begin with a touch pending that an earlier walk did not have.
    fn repeat(&mut self, body: &mut Vec<Step>, state: &mut State) {
        let (entry, mut has_inserted) = (state.clone(), self.has_inserted);
        loop {
            let mut after = state.clone();
            self.has_inserted = false;
            self.walk(body, &mut after);
            has_inserted |= self.has_inserted;
            if self.has_inserted {
                // The new barriers may have settled what earlier walks left pending.
                state.clone_from(&entry);
            } else if after.is_subset(state) {
                break;
            }
            state.extend(after);
        }
        self.has_inserted = has_inserted;
    }
}
