//! Makes a stage of each stored value, and copies at the edges of loops and branches.

use std::collections::HashMap;

use super::fuse::Fusion;
use super::split::Pinned;
use super::*;
use crate::Meeting;
use crate::ir::{
    Access, Combine, Dtype, Index, Item, Op, Region, Scatter, Value, elements, row_major,
};

struct Lowering<'p> {
    program: &'p Program,
    fusion: &'p Fusion,
    pinned: &'p Pinned,
    layout: Layout,
    buffers: Vec<Buffer>,
    buffer_of: HashMap<Value, usize>,
}

pub fn stages(program: &Program, fusion: &Fusion, pinned: &Pinned, layout: Layout) -> Plan {
    let buffers = program.arguments.iter().map(|argument| Buffer {
        strides: argument.strides.clone(),
        home: Home::Argument { is_written: argument.is_written },
        ..Buffer::new(
            argument.dtype,
            &argument.shape,
            Holder::Spread(chunk(&argument.shape, layout.blocks, 0.0)),
        )
    });
    let (buffers, buffer_of) = (buffers.collect(), HashMap::new());
    let mut lowering = Lowering { program, fusion, pinned, layout, buffers, buffer_of };
    let mut steps = lowering.items(&program.body);
    let (values, arguments): (Vec<_>, Vec<_>) = program.outputs.iter().copied().unzip();
    lowering.assign(&arguments, &values, &mut steps);
    let (buffers, meeting) = (lowering.buffers, Meeting::Never);
    Plan {
        layout,
        buffers,
        steps,
        shared_bytes: 0,
        global_bytes: 0,
        meeting,
        cycles: 0.0,
        separate_cycles: 0.0,
    }
}

/// A stage that fills `target` with the elements of `source` at `index`.
pub fn copy(
    buffers: &[Buffer],
    target: usize,
    source: usize,
    index: Vec<Index>,
    blocks: u32,
) -> Stage {
    let mut builder = Builder::over(&buffers[target].shape, buffers[target].holder);
    let result = builder.load(buffers[source].dtype, source, index);
    builder.finish(buffers, result, target, None, blocks)
}

impl Lowering<'_> {
    fn spread(&self, shape: &[i64]) -> Holder {
        Holder::Spread(chunk(shape, self.layout.blocks, 0.0))
    }

    fn holder(&self, shape: &[i64], work: f64) -> Holder {
        match elements(shape) {
            1 => Holder::Thread,
            size if self.layout.replicates(size, work) => Holder::Block,
            size => Holder::Spread(chunk(shape, self.layout.blocks, work / size as f64)),
        }
    }

    fn buffer(&mut self, like: Value, holder: Holder) -> usize {
        let node = &self.program.nodes[like];
        self.buffers.push(Buffer::new(node.dtype, &node.shape, holder));
        self.buffers.len() - 1
    }

    fn plain_buffer(&mut self, like: Value) -> usize {
        self.buffer(like, self.holder(&self.program.nodes[like].shape, 0.0))
    }

    fn phis(&mut self, values: &[Value]) -> Vec<usize> {
        let buffers: Vec<_> = values.iter().map(|value| self.plain_buffer(*value)).collect();
        self.buffer_of.extend(values.iter().copied().zip(buffers.iter().copied()));
        buffers
    }

    fn compute(&self, target: usize, value: Value) -> Step {
        let Buffer { shape, holder, .. } = &self.buffers[target];
        let mut builder = Builder::over(shape, *holder);
        let result = builder.value(self, value, builder.index.clone());
        Step::Stage(builder.finish(&self.buffers, result, target, None, self.layout.blocks))
    }

    /// A parallel copy: it goes through new buffers, which coalescing removes where it can.
    fn assign(&mut self, targets: &[usize], values: &[Value], steps: &mut Vec<Step>) {
        let mut second = Vec::new();
        for (&target, &value) in targets.iter().zip(values) {
            let Buffer { shape, holder, .. } = self.buffers[target].clone();
            let between = self.buffer(value, holder);
            steps.push(self.compute(between, value));
            let index = place(&shape, holder).unravel(&shape);
            second.push(Step::Stage(copy(
                &self.buffers,
                target,
                between,
                index,
                self.layout.blocks,
            )));
        }
        steps.extend(second);
    }

    fn region(&mut self, region: &Region, targets: &[usize]) -> Vec<Step> {
        let mut steps = self.items(&region.items);
        self.assign(targets, &region.yields, &mut steps);
        steps
    }

    fn items(&mut self, items: &[Item]) -> Vec<Step> {
        let mut steps = Vec::new();
        for item in items {
            match item {
                Item::Node(value) => self.node(*value, &mut steps),
                Item::While { test, limit, carried, initial, body } => {
                    let targets = [vec![self.plain_buffer(*test)], self.phis(carried)].concat();
                    let firsts = targets.iter().zip([test].into_iter().chain(initial));
                    steps.extend(firsts.map(|(target, value)| self.compute(*target, *value)));
                    let counted = self.program.most_passes(carried, initial, &body.yields);
                    let body = self.region(body, &targets);
                    steps.push(Step::While {
                        test: targets[0],
                        limit: *limit,
                        most_passes: counted.into_iter().chain(*limit).min(),
                        body,
                        lifetime: 0..=0,
                    });
                }
                Item::If { test, results, arms } => {
                    let (register, targets) = (self.plain_buffer(*test), self.phis(results));
                    steps.push(self.compute(register, *test));
                    let arms = arms.each_ref().map(|arm| self.region(arm, &targets));
                    steps.push(Step::If { test: register, arms });
                }
            }
        }
        steps
    }

    fn node(&mut self, value: Value, steps: &mut Vec<Step>) {
        let node = &self.program.nodes[value];
        let target = match &node.op {
            Op::Input(argument) => *argument,
            _ if !self.fusion.is_stored[value] => return,
            Op::Scatter(scatter) => self.scatter(value, scatter, steps),
            _ => {
                let holder = match self.pinned.get(&value) {
                    Some(chunk) => Holder::Spread(*chunk),
                    None => self.holder(&node.shape, self.fusion.work[value]),
                };
                let target = self.buffer(value, holder);
                steps.push(self.compute(target, value));
                target
            }
        };
        self.buffer_of.insert(value, target);
    }

    fn scatter(&mut self, value: Value, scatter: &Scatter, steps: &mut Vec<Step>) -> usize {
        let Scatter { base, updates, combine, is_unique, .. } = *scatter;
        let (node, over) = (&self.program.nodes[value], &self.program.nodes[updates].shape);
        // The blocks' copies must not differ, so the order of the updates must not matter.
        let is_repeatable = is_unique || (combine.is_some() && !node.dtype.is_float());
        let size = elements(&node.shape).max(elements(over));
        let (holder, workers) =
            if is_repeatable && self.layout.replicates(size, self.fusion.work[value]) {
                (Holder::Block, Holder::Block)
            } else {
                (self.spread(&node.shape), self.spread(over))
            };
        let target = self.buffer(value, holder);
        steps.push(self.compute(target, base));
        let mut builder = Builder::over(over, workers);
        let result = builder.value(self, updates, builder.index.clone());
        let index = builder.access(self, &scatter.access, builder.index.clone());
        let write = Some((index, Write::Scatter { combine, is_unique }));
        steps.push(Step::Stage(builder.finish(
            &self.buffers,
            result,
            target,
            write,
            self.layout.blocks,
        )));
        target
    }
}

/// Builds the expression of one stage.
struct Builder {
    shape: Vec<i64>,
    holder: Holder,
    index: Vec<Index>,
    lanes: i64,
    lines: Vec<(Dtype, Line)>,
    loads: Vec<Touch>,
    /// The lines that are in scope.
    known: HashMap<(Value, Vec<Index>), usize>,
    /// The product of the extents of the open reductions, if there are any.
    times: Option<i64>,
}

impl Builder {
    fn over(shape: &[i64], holder: Holder) -> Self {
        let (index, known) = (place(shape, holder).unravel(shape), HashMap::new());
        let (lines, loads) = (Vec::new(), Vec::new());
        Self { shape: shape.into(), holder, index, lanes: 1, lines, loads, known, times: None }
    }

    fn line(&mut self, dtype: Dtype, line: Line) -> usize {
        self.lines.push((dtype, line));
        FIRST_LINE + self.lines.len() - 1
    }

    fn load(&mut self, dtype: Dtype, buffer: usize, index: Vec<Index>) -> usize {
        self.loads.push(Touch {
            buffer,
            index,
            reach: Reach::Grid,
            times: self.times.unwrap_or(1),
        });
        self.line(dtype, Line::Load(self.loads.len() - 1))
    }

    fn access(&mut self, from: &Lowering<'_>, access: &Access, at: Vec<Index>) -> Vec<Index> {
        let mut variables = at.clone();
        for subscript in &access.subscripts {
            let (value, bound) = (self.value(from, subscript.value, at.clone()), subscript.bound);
            let line =
                self.line(Dtype::I32, Line::Subscript { value, bound, wraps: subscript.wraps });
            variables.push(Index::var(line, bound));
        }
        access.index.iter().map(|index| index.substitute(&variables)).collect()
    }

    fn value(&mut self, from: &Lowering<'_>, value: Value, at: Vec<Index>) -> usize {
        let key = (value, at.clone());
        if let Some(line) = self.known.get(&key) {
            return *line;
        }
        let node = &from.program.nodes[value];
        let line = match (from.buffer_of.get(&value), &node.op) {
            (Some(buffer), _) => self.load(node.dtype, *buffer, at),
            (_, Op::Input(_) | Op::Phi | Op::Scatter(_)) => unreachable!("it has a buffer"),
            (_, Op::Constant(bits)) => self.line(node.dtype, Line::Constant(*bits)),
            (_, Op::Position(index)) => {
                self.line(node.dtype, Line::Position(index.substitute(&at)))
            }
            (_, Op::Map(map, operands)) => {
                let operands =
                    operands.iter().map(|each| self.value(from, *each, at.clone())).collect();
                self.line(node.dtype, Line::Map(map, operands))
            }
            (_, Op::View(source, access)) => {
                let index = self.access(from, access, at);
                self.value(from, *source, index)
            }
            (_, Op::Choose(index, values)) => match index.substitute(&at) {
                index if index.range().1 < 0 => self.value(from, values[0], at),
                index if index.range().0 >= 0 => self.value(from, values[1], at),
                index => {
                    let values = values.map(|each| self.value(from, each, at.clone()));
                    self.line(node.dtype, Line::Choose(index, values))
                }
            },
            (_, Op::Reduce(combine, source, _)) => self.reduce(from, value, *combine, *source, at),
        };
        self.known.insert(key, line);
        line
    }

    fn reduce(
        &mut self,
        from: &Lowering<'_>,
        value: Value,
        combine: Combine,
        source: Value,
        mut at: Vec<Index>,
    ) -> usize {
        let node = &from.program.nodes[value];
        let reduced = from.program.reduced(node);
        let (mut extent, mut start, mut warp, mut warps) =
            (elements(reduced), 0.into(), 0.into(), 1);
        if let Op::Reduce(_, _, Some(split)) = node.op {
            (warps, warp) = (node.shape[at.len() - 1], at.remove(at.len() - 1));
            (extent, start) = (split.span, at.remove(0).times(split.span));
        }
        let opened = FIRST_LINE + self.lines.len();
        at.extend(Index::var(opened, extent).plus(&start, 1).unravel(reduced));
        let end = Index::from(elements(reduced)).plus(&start, -1);
        self.line(node.dtype, Line::Constant(0));

        let (known, times, first_load) = (self.known.clone(), self.times, self.loads.len());
        self.times = Some(times.unwrap_or(1) * ceil_div(extent, warps));
        let term = self.value(from, source, at);
        (self.known, self.times) = (known, times);
        let lanes = if times.is_some() {
            1
        } else {
            self.lanes_for(from, ceil_div(extent, warps), opened, first_load)
        };
        self.lanes = self.lanes.max(lanes);
        let (first, step) = (Index::times(&warp, lanes), lanes * warps);
        self.lines[opened - FIRST_LINE].1 =
            Line::Reduce(Loop { combine, extent, end, first, lanes, step });
        self.line(node.dtype, Line::Accumulate { opened, value: term });
        opened
    }

    /// How many threads share a reduction: those that would idle, or enough for coalesced loads.
    fn lanes_for(
        &self,
        from: &Lowering<'_>,
        extent: i64,
        variable: usize,
        first_load: usize,
    ) -> i64 {
        let results =
            if let Holder::Spread(chunk) = self.holder { chunk } else { elements(&self.shape) };
        let runs_along_rows = self.loads[first_load..].iter().any(|load| {
            let buffer = &from.buffers[load.buffer];
            let offset = Index::dot(&load.index, &buffer.strides);
            offset.factor_of(variable) == 1
                && offset.has(ELEMENT)
                && elements(&buffer.shape) >= elements(&self.shape) * extent
        });
        // Loads limit a plain product, and a few warps issue as many as memory can serve.
        let terms = &self.lines[variable - FIRST_LINE..];
        let cost: u32 = terms
            .iter()
            .map(|(_, line)| if let Line::Map(map, _) = line { map.cost.into() } else { 0 })
            .sum();
        let threads = i64::from(from.layout.threads);
        let enough = ceil_div((results * extent / 64).max(128), results) as u64;
        let useful =
            if cost > 3 || results <= WARP / 2 { WARP } else { enough.next_power_of_two() as i64 };
        let wanted =
            useful.min(threads / results).max(if runs_along_rows { extent / 8 } else { 1 });
        1 << wanted.min(extent / 2).clamp(1, WARP.min(threads)).ilog2()
    }

    fn finish(
        self,
        buffers: &[Buffer],
        result: usize,
        target: usize,
        scatter: Option<(Vec<Index>, Write)>,
        blocks: u32,
    ) -> Stage {
        let (index, write) = scatter.unwrap_or((self.index, Write::Whole));
        let (holder, lanes, own) = (self.holder, self.lanes, place(&self.shape, self.holder));
        let store = Touch { buffer: target, index, reach: Reach::Grid, times: 1 };
        let (elements, lines, loads) = (elements(&self.shape), self.lines, self.loads);
        let mut stage = Stage {
            elements,
            holder,
            lanes,
            lines,
            loads,
            result,
            store,
            write,
            is_confined: false,
            tiling: None,
        };
        let block = block_in(&stage, blocks);
        for touch in stage.loads.iter_mut().chain([&mut stage.store]) {
            let buffer = &buffers[touch.buffer];
            let place = Index::dot(&touch.index, &row_major(&buffer.shape));
            touch.reach = match buffer.holder {
                Holder::Thread => Reach::Thread,
                its if its == holder && lanes == 1 && place == own => Reach::Thread,
                Holder::Block => Reach::Block,
                _ if blocks == 1 => Reach::Block,
                Holder::Spread(chunk)
                    if matches!(holder, Holder::Spread(_))
                        && place.clone().plus(&block, -chunk).is_below(chunk) =>
                {
                    Reach::Block
                }
                Holder::Spread(_) => Reach::Grid,
            };
        }
        stage
    }
}
