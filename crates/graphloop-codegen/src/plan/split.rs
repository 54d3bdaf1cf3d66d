//! Reshapes reductions for the layout: a long one is cut into parts for the blocks and their warps,
//! and one with a few wide rows is spread by columns.

use std::collections::HashMap;

use super::{GRAIN, WARP, ceil_div, chunk, tiles};
use crate::ir::{Access, Index, Item, Node, Op, Program, Split, Value, elements};
use crate::{Device, Layout};

/// The values that must be stored and spread, each with its chunk.
pub type Pinned = HashMap<Value, i64>;

struct Splitter<'p> {
    original: &'p Program,
    program: Program,
    layout: Layout,
    device: &'p Device,
    pinned: Pinned,
    /// The new values that go ahead of the one in hand.
    made: Vec<Value>,
}

pub fn reductions(original: &Program, layout: Layout, device: &Device) -> (Program, Pinned) {
    let (program, pinned, made) = (original.clone(), Pinned::new(), Vec::new());
    let mut splitter = Splitter { original, program, layout, device, pinned, made };
    let mut body = std::mem::take(&mut splitter.program.body);
    splitter.items(&mut body);
    (Program { body, ..splitter.program }, splitter.pinned)
}

fn view(source: Value, index: &[&[Index]]) -> Op {
    Op::View(source, Access { index: index.concat(), subscripts: Vec::new() })
}

/// Whether a value is like a few rows times a wide matrix.
fn is_wide(program: &Program, value: Value, blocks: u32) -> bool {
    let (node, grid) = (&program.nodes[value], i64::from(blocks));
    let (&[rows, columns], &[extent]) = (&node.shape[..], program.reduced(node)) else {
        return false;
    };
    let is_flat = rows > 1 && 2 * rows <= grid && 2 * columns > grid;
    is_flat && columns * extent > 4 * GRAIN && extent < 8 * rows * columns
}

pub fn has_wide_product(program: &Program, blocks: u32) -> bool {
    (0..program.nodes.len()).any(|value| is_wide(program, value, blocks))
}

impl Splitter<'_> {
    fn items(&mut self, items: &mut Vec<Item>) {
        for mut item in std::mem::take(items) {
            match &mut item {
                Item::Node(value) => {
                    if let Some(op) = self.reshaped(*value) {
                        self.program.nodes[*value].op = op;
                    }
                    items.extend(self.made.drain(..).map(Item::Node));
                }
                Item::While { body, .. } => self.items(&mut body.items),
                Item::If { arms, .. } => arms.iter_mut().for_each(|arm| self.items(&mut arm.items)),
            }
            items.push(item);
        }
    }

    fn add(&mut self, like: Value, shape: &[&[i64]], op: Op) -> Value {
        let dtype = self.program.nodes[like].dtype;
        self.made.push(self.program.add(Node { dtype, shape: shape.concat(), op }));
        self.made[self.made.len() - 1]
    }

    fn reshaped(&mut self, value: Value) -> Option<Op> {
        let (shape, blocks) = (&self.original.nodes[value].shape, i64::from(self.layout.blocks));
        if !tiles::suits(self.original, value, self.layout, self.device) {
            return match is_wide(self.original, value, self.layout.blocks) {
                true if self.layout.row_groups > 1 => self.by_rectangles(value),
                true => Some(self.by_columns(value)),
                false => self.in_parts(value),
            };
        }
        // Each block reads all of the smaller factor.
        let op = (shape[0] < shape[1]).then(|| self.by_columns(value));
        let product = if op.is_some() { self.made[self.made.len() - 1] } else { value };
        let shape = &self.program.nodes[product].shape;
        self.pinned.insert(product, ceil_div(shape[0], blocks) * shape[1]);
        op
    }

    /// For a matrix of sums. Each block then needs only its own columns of the second factor.
    fn by_columns(&mut self, value: Value) -> Op {
        let node = &self.original.nodes[value];
        let (&Op::Reduce(combine, source, _), &[rows, columns], &[extent]) =
            (&node.op, &node.shape[..], self.original.reduced(node))
        else {
            unreachable!("it is a matrix of sums");
        };
        let index = [Index::var(1, rows), Index::var(0, columns), Index::var(2, extent)];
        let terms = self.add(value, &[&[columns, rows, extent]], view(source, &[&index]));
        let transposed = self.add(value, &[&[columns, rows]], Op::Reduce(combine, terms, None));
        self.pinned.insert(transposed, chunk(&[columns, rows], self.layout.blocks, 0.0));
        view(transposed, &[&[Index::var(1, columns), Index::var(0, rows)]])
    }

    /// The same, but each block needs only some of the rows too.
    fn by_rectangles(&mut self, value: Value) -> Option<Op> {
        let (node, layout) = (&self.original.nodes[value], self.layout);
        let (&Op::Reduce(combine, source, _), &[rows, columns], &[extent]) =
            (&node.op, &node.shape[..], self.original.reduced(node))
        else {
            return None;
        };
        let height = ceil_div(rows, layout.row_groups.min(layout.blocks).into());
        let down = ceil_div(rows, height);
        let width = ceil_div(columns, i64::from(layout.blocks) / down);
        let shape = [down, ceil_div(columns, width), height, width];
        let own = Index::identity(&shape);
        let row = own[2].clone().plus(&own[0], height).clamp_to(0, rows - 1);
        let column = own[3].clone().plus(&own[1], width).clamp_to(0, columns - 1);
        let terms = view(source, &[&[row, column, Index::var(4, extent)]]);
        let terms = self.add(value, &[&shape, &[extent]], terms);
        let rectangles = self.add(value, &[&shape], Op::Reduce(combine, terms, None));
        self.pinned.insert(rectangles, height * width);
        let (row, column) =
            (Index::var(0, rows).div_mod(height), Index::var(1, columns).div_mod(width));
        Some(view(rectangles, &[&[row.0, column.0, row.1, column.1]]))
    }

    /// Whether the terms look like the rows of a tensor, rather than columns or those of a product.
    fn has_rows(&self, source: Value) -> bool {
        let is_view = |value: &Value| matches!(self.original.nodes[*value].op, Op::View(..));
        match &self.original.nodes[source].op {
            Op::Map(_, operands) => !operands.iter().all(is_view),
            _ => !is_view(&source),
        }
    }

    fn in_parts(&mut self, value: Value) -> Option<Op> {
        let (node @ Node { shape, op, .. }, layout) = (&self.original.nodes[value], self.layout);
        let &Op::Reduce(combine, source, _) = op else { return None };
        let reduced = self.original.reduced(node);
        let (results, extent) = (elements(shape), elements(reduced));
        let is_in_one_block = results > 1 && extent <= GRAIN && self.has_rows(source);
        let has_few_results = 2 * results <= layout.blocks.into() || extent >= 8 * results;
        let is_long = extent > i64::from(layout.replicated).max(WARP / 4)
            && has_few_results
            && !is_in_one_block;
        let span = if is_long { chunk(reduced, layout.blocks, 0.0) } else { extent };
        let blocks = ceil_div(extent, span);
        let is_spread = blocks == 1 && !layout.replicates(results, 3.0 * (results * extent) as f64);
        let per_block =
            if is_spread { chunk(shape, layout.blocks, 3.0 * extent as f64) } else { results };
        // Without a split, every warp would compute all of a scalar. Others pay a barrier for it.
        let (terms_a_lane, shortest) =
            if results == 1 && blocks == 1 { (2, 0) } else { (4, 8 * WARP) };
        let idle = i64::from(layout.threads) / WARP / per_block;
        let warps =
            if span > shortest { idle.min(ceil_div(span, WARP * terms_a_lane)).max(1) } else { 1 };
        if blocks == 1 && warps == 1 {
            return None;
        }

        let partial = Op::Reduce(combine, source, Some(Split { span }));
        let of_warps = self.add(value, &[&[blocks], shape, &[warps]], partial);
        if blocks > 1 || is_spread {
            self.pinned.insert(of_warps, per_block * warps);
        }
        let parts = if blocks > 1 { blocks } else { warps };
        let (own, part, zero) =
            (Index::identity(shape), [Index::var(shape.len(), parts)], [0.into()]);
        let gathered = if blocks == 1 {
            view(of_warps, &[&zero, &own, &part])
        } else if warps == 1 {
            view(of_warps, &[&part, &own, &zero])
        } else {
            let of_blocks =
                self.add(value, &[&[blocks], shape], Op::Reduce(combine, of_warps, None));
            self.pinned.insert(of_blocks, results);
            view(of_blocks, &[&part, &own])
        };
        Some(Op::Reduce(combine, self.add(value, &[shape, &[parts]], gathered), None))
    }
}
