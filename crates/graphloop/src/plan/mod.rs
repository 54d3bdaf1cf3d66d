//! Planning: a pure function from a program, a driver's capabilities and a cost table to a
//! lowering and a reason for each construct.

mod choose;
mod costs;
mod expect;
mod explain;
mod rules;

use graphloop_driver::Capabilities;

pub(crate) use costs::{SMALL_WAVES, reference_time};
pub(crate) use expect::Learnt;
pub use explain::{ConstructKind, Plan, PlanEntry};

use crate::program::Outline;
use crate::{Lowering, Options};

/// How one construct runs.
///
/// A loop runs in stretches of unrolled passes: one of `first` passes, then stretches of `repeat`
/// passes for as long as it goes on. Either may be 0, for no such stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub lowering: Lowering,
    pub first: u32,
    pub repeat: u32,
    /// Under `host`: the kernels are guarded, so stretches are launched before they are known to be
    /// wanted.
    pub ahead: bool,
}

impl Shape {
    /// A branch, or a loop that is not unrolled.
    pub const fn simple(lowering: Lowering) -> Self {
        Self { lowering, first: 0, repeat: 1, ahead: false }
    }

    pub fn is_guarded(self) -> bool {
        self.lowering == Lowering::Guarded || self.ahead
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub shape: Shape,
    pub reason: String,
}

/// A choice for each site of an outline.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choices {
    pub sites: Vec<Choice>,
    /// Whether small kernels that need no guard still run as twins, to be launched early, and small
    /// copies and fills as kernels.
    pub hasten: bool,
}

impl Choices {
    pub fn same_shapes(&self, other: &Self) -> bool {
        let shape = |choice: &Choice| choice.shape;
        self.hasten == other.hasten
            && self.sites.iter().map(shape).eq(other.sites.iter().map(shape))
    }
}

/// What a plan is made from.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub outline: &'a Outline,
    pub can: Capabilities,
    pub options: &'a Options,
    /// Whether the nodes go into a graph that other code launches.
    pub embedded: bool,
}
