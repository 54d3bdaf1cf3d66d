//! What the passes work on: stages over buffers, between barriers, in loops and branches.

use std::ops::RangeInclusive;

use crate::ir::{Combine, Dtype, Index, Map, elements, row_major};
use crate::{Layout, Meeting};

/// The index variable that numbers the blocks.
pub const BLOCK: usize = 0;
/// The index variable that numbers a block's elements in a stage.
pub const ELEMENT: usize = 1;

pub struct Plan {
    pub layout: Layout,
    /// The kernel's tensor arguments come first.
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub shared_bytes: i64,
    pub global_bytes: i64,
    pub meeting: Meeting,
    pub cycles: f64,
    pub separate_cycles: f64,
}

/// Who computes and holds a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Every thread has the one element in a register.
    Thread,
    /// Every block has all elements.
    Block,
    /// Each block has a chunk of this many.
    Spread(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In a register, or not placed yet.
    Nowhere,
    Argument {
        is_written: bool,
    },
    /// At this offset in each block's shared memory, which the others of a cluster can reach.
    Shared(i64),
    /// At this offset in the scratch.
    Global(i64),
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: Dtype,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub holder: Holder,
    pub home: Home,
    /// Whether it has two halves. Each write goes to the other, and so disturbs no late reader.
    pub is_doubled: bool,
    /// The positions of the steps between which it may hold a value.
    pub lifetime: Option<RangeInclusive<usize>>,
}

impl Buffer {
    pub fn new(dtype: Dtype, shape: &[i64], holder: Holder) -> Self {
        let (strides, home) = (row_major(shape), Home::Nowhere);
        Self {
            dtype,
            shape: shape.into(),
            strides,
            holder,
            home,
            is_doubled: false,
            lifetime: None,
        }
    }

    pub fn elements(&self) -> i64 {
        elements(&self.shape)
    }

    /// The bytes of a whole copy, rounded up to keep what follows aligned.
    pub fn bytes(&self) -> i64 {
        let last: i64 = self.shape.iter().zip(&self.strides).map(|(n, step)| (n - 1) * step).sum();
        super::ceil_div((last + 1) * self.dtype.bytes(), 16) * 16
    }

    /// The places that so many elements take, with the padding of their rows.
    pub fn padded(&self, elements: i64) -> i64 {
        match (&self.shape[..], &self.strides[..]) {
            ([.., row], [.., pitch, _]) if pitch != row => elements / row * pitch,
            _ => elements,
        }
    }

    /// The bytes that one block holds.
    pub fn block_bytes(&self) -> i64 {
        match self.holder {
            Holder::Spread(chunk) => {
                super::ceil_div(self.padded(chunk) * self.dtype.bytes(), 16) * 16
            }
            _ => self.bytes(),
        }
    }

    /// The bytes of one half, in its home.
    pub fn half_bytes(&self) -> i64 {
        if let Home::Shared(_) = self.home { self.block_bytes() } else { self.bytes() }
    }

    /// The bytes that it takes in the scratch, if it is not doubled.
    pub fn global_bytes(&self, blocks: u32) -> i64 {
        self.bytes() * if self.holder == Holder::Block { blocks.into() } else { 1 }
    }
}

/// Which threads may touch an element that a stage touches, from the narrowest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only the thread to which it falls in a stage of its tensor's shape.
    Thread,
    /// Only those of the block that holds it.
    Block,
    Grid,
}

/// A load or a store.
#[derive(Clone, Debug)]
pub struct Touch {
    pub buffer: usize,
    pub index: Vec<Index>,
    pub reach: Reach,
    /// How often it happens for each element of the stage.
    pub times: i64,
}

/// One statement of a stage. It defines the value, and any index variable, of its own number.
#[derive(Clone, Debug)]
pub enum Line {
    Constant(i64),
    Position(Index),
    /// Of this entry in [`Stage::loads`].
    Load(usize),
    Map(&'static Map, Vec<usize>),
    Choose(Index, [usize; 2]),
    Subscript {
        value: usize,
        bound: i64,
        wraps: bool,
    },
    /// Opens the loop of a reduction.
    Reduce(Loop),
    /// Adds a value to the reduction that this line opened, and closes it.
    Accumulate {
        opened: usize,
        value: usize,
    },
}

/// `lanes` neighbouring threads each take every `step`th of `extent` elements.
#[derive(Clone, Debug)]
pub struct Loop {
    pub combine: Combine,
    pub extent: i64,
    /// It also stops here, which is earlier in the last block.
    pub end: Index,
    /// Where the first of the lanes begins.
    pub first: Index,
    pub lanes: i64,
    pub step: i64,
}

/// The number of a stage's first line. Those below are [`BLOCK`] and [`ELEMENT`].
pub const FIRST_LINE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// Every element, once.
    Whole,
    Scatter {
        combine: Option<Combine>,
        is_unique: bool,
    },
}

/// A loop over some elements that computes one expression for each, and stores it.
#[derive(Clone, Debug)]
pub struct Stage {
    pub elements: i64,
    pub holder: Holder,
    /// How many neighbouring threads work on one element.
    pub lanes: i64,
    pub lines: Vec<(Dtype, Line)>,
    pub loads: Vec<Touch>,
    pub result: usize,
    pub store: Touch,
    pub write: Write,
    /// Whether only the first block computes this scalar.
    pub is_confined: bool,
    /// If it is a product for the tensor cores.
    pub tiling: Option<super::tiles::Tiling>,
}

impl Stage {
    pub fn per_block(&self) -> i64 {
        if let Holder::Spread(chunk) = self.holder { chunk } else { self.elements }
    }

    pub fn touches(&self) -> impl Iterator<Item = &Touch> {
        self.loads.iter().chain([&self.store])
    }

    pub fn line(&self, number: usize) -> &(Dtype, Line) {
        &self.lines[number - FIRST_LINE]
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Stage(Stage),
    /// Among the threads of a block, or of the grid.
    Barrier(Reach),
    While {
        test: usize,
        limit: Option<u64>,
        /// It is certain to make no more passes than this.
        most_passes: Option<u64>,
        body: Vec<Step>,
        lifetime: RangeInclusive<usize>,
    },
    If {
        test: usize,
        arms: [Vec<Step>; 2],
    },
}

impl Step {
    pub fn regions(&self) -> &[Vec<Step>] {
        match self {
            Self::While { body, .. } => std::slice::from_ref(body),
            Self::If { arms, .. } => arms,
            _ => &[],
        }
    }

    pub fn regions_mut(&mut self) -> &mut [Vec<Step>] {
        match self {
            Self::While { body, .. } => std::slice::from_mut(body),
            Self::If { arms, .. } => arms,
            _ => &mut [],
        }
    }

    /// How many loops it is or holds.
    pub fn loops(&self) -> usize {
        let inner: usize = self.regions().iter().flatten().map(Self::loops).sum();
        inner + usize::from(matches!(self, Self::While { .. }))
    }
}

/// Each stage, with the number of loops around it.
pub fn stages(steps: &[Step]) -> Vec<(&Stage, i32)> {
    let mut all = Vec::new();
    for step in steps {
        if let Step::Stage(stage) = step {
            all.push((stage, 0));
        }
        let inner = step.regions().iter().flat_map(|region| stages(region));
        let around = i32::from(matches!(step, Step::While { .. }));
        all.extend(inner.map(|(stage, depth)| (stage, depth + around)));
    }
    all
}

/// Visits each step, after those inside it.
pub fn each_step(steps: &mut [Step], visit: &mut impl FnMut(&mut Step)) {
    for step in steps {
        step.regions_mut().iter_mut().for_each(|region| each_step(region, visit));
        visit(step);
    }
}

impl Plan {
    pub fn loops(&self) -> usize {
        self.steps.iter().map(Step::loops).sum()
    }

    /// Whether one thread does it all. Its registers then stand for shared memory.
    pub fn is_serial(&self) -> bool {
        self.layout.threads == 1
    }

    /// How many times as long as one lane so many take, on a device that overlaps 16 warps a processor.
    pub fn waves(&self, lanes: u32, device: &crate::Device) -> f64 {
        let by_memory = if self.is_serial() {
            0.0
        } else {
            self.shared_bytes as f64 / f64::from(device.shared_bytes)
        };
        let share = (f64::from(self.layout.threads) / 512.0).max(by_memory).min(1.0);
        (f64::from(lanes) * share / f64::from(device.processors)).max(1.0)
    }

    /// Whether threads pass each other nothing but what they wrote to their own block's shared memory.
    pub fn meets_in_shared_memory(&self) -> bool {
        let is_shared = |touch: &Touch| match self.buffers[touch.buffer].home {
            Home::Shared(_) | Home::Argument { is_written: false } => true,
            _ => touch.reach == Reach::Thread,
        };
        self.stages()
            .iter()
            .all(|(stage, _)| stage.store.reach < Reach::Grid && stage.touches().all(is_shared))
    }

    /// The steps of each launch.
    pub fn launches(&self) -> impl Iterator<Item = &[Step]> {
        let is_cut = self.meeting == Meeting::Launch;
        self.steps.split(move |step| is_cut && matches!(step, Step::Barrier(Reach::Grid)))
    }

    pub fn stages(&self) -> Vec<(&Stage, i32)> {
        stages(&self.steps)
    }
}

/// The number of this block, among those that have a chunk of this many elements.
pub fn block(elements: i64, chunk: i64) -> Index {
    Index::var(BLOCK, super::ceil_div(elements, chunk))
}

/// The row-major place of the element that a stage is at.
pub fn place(shape: &[i64], holder: Holder) -> Index {
    match holder {
        Holder::Spread(chunk) => {
            Index::var(ELEMENT, chunk).plus(&block(elements(shape), chunk), chunk)
        }
        _ => Index::var(ELEMENT, elements(shape)),
    }
}

/// The number of this block, as a stage's indices have it.
pub fn block_in(stage: &Stage, blocks: u32) -> Index {
    match stage.holder {
        Holder::Spread(chunk) => block(stage.elements, chunk),
        _ => Index::var(BLOCK, blocks.into()),
    }
}
