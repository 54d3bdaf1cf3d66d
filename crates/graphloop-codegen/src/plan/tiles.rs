//! Products of 16-bit matrices on the tensor cores.
//!
//! A block's results are cut into tiles. A few warps share each tile's sums, and add them up through
//! the workspace at the start of shared memory.

use super::*;
use crate::ir::{Combine, Index, Op, Value};

/// The most rows and columns of a tile, and the terms that a warp takes at once.
pub const SIDE: i64 = 32;
/// More would not leave a thread the registers for a tile.
const MOST_WARPS: i64 = 16;
const FEWEST_THREADS: u32 = 128;

#[derive(Clone, Debug)]
pub struct Tiling {
    /// Of the block's results.
    pub rows: i64,
    pub columns: i64,
    pub terms: i64,
    /// The loads of the factor that goes with the rows, and of the one that goes with the columns.
    pub factors: [usize; 2],
    /// How many tiles are worked on at once, and by how many warps each.
    pub together: i64,
    pub shares: i64,
}

/// Whether a value is a product of two matrices that the tensor cores can make.
pub fn suits(program: &Program, value: Value, layout: Layout, device: &Device) -> bool {
    let node = &program.nodes[value];
    let (&Op::Reduce(Combine::Sum, terms, None), &[rows, columns], &[(SIDE..)]) =
        (&node.op, &node.shape[..], program.reduced(node))
    else {
        return false;
    };
    let operands = |name: &str, value: Value| match &program.nodes[value].op {
        Op::Map(map, operands) if map.name == name => &operands[..],
        _ => &[],
    };
    let is_half = |factor: &Value| matches!(operands("cast", *factor), [own] if program.nodes[*own].dtype.is_half());
    let factors = operands("mul", terms);
    let has_room = layout.threads >= FEWEST_THREADS && device.shared_bytes >= 32 << 10;
    device.has_tensor_cores
        && has_room
        && rows.max(columns) >= 8
        && !factors.is_empty()
        && factors.iter().all(is_half)
}

/// Gives a tiling to each stage that is nothing but such a product, by whole rows.
pub fn find(plan: &mut Plan, device: &Device) {
    let (buffers, threads) = (&plan.buffers, plan.layout.threads);
    if !device.has_tensor_cores || threads < FEWEST_THREADS {
        return;
    }
    let by_memory = i64::from(device.shared_bytes) / 3 / (4 * SIDE * SIDE);
    let warps = (i64::from(threads) / WARP).min(MOST_WARPS).min(by_memory);
    each_step(&mut plan.steps, &mut |step| {
        let Step::Stage(stage) = step else { return };
        stage.tiling = tiling(stage, &buffers[stage.store.buffer].shape, warps);
        if stage.tiling.is_some() {
            // No element falls to any one thread.
            stage.lanes = WARP;
            for touch in stage.loads.iter_mut().chain([&mut stage.store]) {
                touch.reach = touch.reach.max(Reach::Block);
            }
        }
    });
}

fn tiling(stage: &Stage, shape: &[i64], warps: i64) -> Option<Tiling> {
    let is = |line: &Line, name: &str| matches!(line, Line::Map(map, _) if map.name == name);
    let [
        (_, Line::Reduce(sum)),
        (a, Line::Load(_)),
        (_, first),
        (b, Line::Load(_)),
        (_, second),
        (_, product),
        _,
    ] = &stage.lines[..]
    else {
        return None;
    };
    let &[_, columns] = shape else { return None };
    let is_whole =
        sum.combine == Combine::Sum && sum.step == sum.lanes && sum.end == sum.extent.into();
    let is_product =
        is(first, "cast") && is(second, "cast") && is(product, "mul") && a == b && a.is_half();
    let is_by_rows =
        stage.write == Write::Whole && stage.elements > 1 && stage.per_block() % columns == 0;
    let is_single = stage.line(FIRST_LINE).0 == crate::ir::Dtype::F32;
    if !(is_whole && is_product && is_by_rows && is_single) || warps == 0 || sum.extent < SIDE {
        return None;
    }
    let rows = stage.per_block() / columns;
    let tiles = ceil_div(rows, SIDE) * ceil_div(columns, SIDE);
    let together = tiles.min(warps);
    let shares = (warps / together).min(ceil_div(sum.extent, SIDE));
    let tilings = [[0, 1], [1, 0]].map(|factors| Tiling {
        rows,
        columns,
        terms: sum.extent,
        factors,
        together,
        shares,
    });
    tilings.into_iter().find(|tiling| {
        let lacks = |side: usize, variable| {
            tiling
                .index(stage, &stage.loads[tiling.factors[side]])
                .iter()
                .all(|each| !each.has(variable))
        };
        lacks(0, COLUMN) && lacks(1, ELEMENT)
    })
}

/// In a tiled stage [`ELEMENT`] numbers the block's rows, and these are the other variables.
pub const TERM: usize = FIRST_LINE;
pub const COLUMN: usize = TERM + 1;

impl Tiling {
    /// A touch's index, by rows, columns and terms.
    pub fn index(&self, stage: &Stage, touch: &Touch) -> Vec<Index> {
        let element =
            Index::var(COLUMN, self.columns).plus(&Index::var(ELEMENT, self.rows), self.columns);
        let values =
            [block(stage.elements, stage.per_block()), element, Index::var(TERM, self.terms)];
        touch.index.iter().map(|index| index.substitute(&values)).collect()
    }

    /// Whether a factor's terms lie side by side, so that one load can fetch eight.
    pub fn is_along_terms(&self, stage: &Stage, side: usize, plan: &Plan) -> bool {
        let load = &stage.loads[self.factors[side]];
        let buffer = &plan.buffers[load.buffer];
        let offset = Index::dot(&self.index(stage, load), &buffer.strides);
        let rest = offset.plus(&Index::var(TERM, self.terms), -1);
        let is_remote = matches!(buffer.home, Home::Shared(_)) && load.reach == Reach::Grid;
        !rest.has(TERM) && rest.div_mod(8).1 == 0.into() && self.terms % 8 == 0 && !is_remote
    }

    /// How many of the instruction's 16 rows, and of its 8 columns, a tile has.
    pub fn fragments(&self) -> [i64; 2] {
        [ceil_div(self.rows.min(SIDE), 16), ceil_div(self.columns.min(SIDE), 8)]
    }

    pub fn workspace_bytes(&self) -> i64 {
        let [down, across] = self.fragments();
        self.together * self.shares * down * 16 * across * 8 * 4
    }
}
