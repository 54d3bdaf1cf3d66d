//! The program: a plain tree of segments, loops and branches.

mod footprint;
mod inspect;
mod named;
mod node_set;
mod outline;
mod segment;
mod temporaries;
mod work;

use std::any::Any;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use footprint::{Extent, Footprint, merge};
pub(crate) use named::words;
pub use named::words_in_graph;
pub(crate) use node_set::NodeSet;
pub(crate) use outline::{Outline, Site};
pub(crate) use segment::{Recorded, Segment, sorted};
pub(crate) use temporaries::{FixedMemory, Temporaries, moved, padded, straddles};
pub(crate) use work::{Edge, EdgeKind, Edges, Guardable, Kind, Work, sinks};

use crate::device::Memory;
use crate::location::Location;
use crate::{Buffer, Condition, Kernel, Loop};

/// How deep constructs can nest. CUDA's conditional nodes were seen to nest this deep.
pub(crate) const MAX_DEPTH: usize = 64;

pub(crate) type Kept = Arc<dyn Any + Send + Sync>;

pub(crate) struct Program {
    pub body: Body,
    /// What its work uses, by address.
    pub kept: FxHashMap<usize, Kept>,
    pub named: named::Named,
}

pub(crate) enum Body {
    /// One straight run, which is instantiated as it was recorded and never looked into.
    Plain(Arc<Recorded>),
    Tree(Vec<Item>),
}

#[derive(Clone)]
pub(crate) enum Item {
    Segment(Arc<Segment>),
    Construct(Arc<Construct>),
}

/// A loop or a branch, before its bodies are recorded.
#[derive(Clone)]
pub(crate) struct Head {
    pub label: Arc<str>,
    pub location: Location,
    pub condition: Condition,
    pub control: Control,
}

#[derive(Clone)]
pub(crate) enum Control {
    While(Loop),
    DoWhile(Loop),
    If,
    Switch { cases: u32 },
}

/// A kind of loop or branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConstructKind {
    /// A loop that tests first.
    While,
    /// A loop that tests after each pass.
    DoWhile,
    /// A branch with one or two sides.
    If,
    /// A branch on an index.
    Switch,
}

impl ConstructKind {
    /// Its name: `while`, `do-while`, `if` or `switch`.
    pub fn name(self) -> &'static str {
        match self {
            Self::While => "while",
            Self::DoWhile => "do-while",
            Self::If => "if",
            Self::Switch => "switch",
        }
    }

    pub(crate) fn named(self, label: &str) -> String {
        if label.is_empty() { self.name().into() } else { format!("{} {label:?}", self.name()) }
    }
}

pub(crate) struct Construct {
    pub head: Head,
    /// A loop's one body; the then and else sides; or the cases and then the default.
    pub bodies: Vec<Vec<Item>>,
    /// Levels of constructs, itself included.
    pub height: usize,
    /// What deciding reads, once the program has been examined.
    pub condition_footprint: Option<Footprint>,
}

impl Head {
    pub fn kind(&self) -> ConstructKind {
        match self.control {
            Control::While(_) => ConstructKind::While,
            Control::DoWhile(_) => ConstructKind::DoWhile,
            Control::If => ConstructKind::If,
            Control::Switch { .. } => ConstructKind::Switch,
        }
    }

    pub fn limits(&self) -> Option<&Loop> {
        match &self.control {
            Control::While(limits) | Control::DoWhile(limits) => Some(limits),
            Control::If | Control::Switch { .. } => None,
        }
    }

    /// Lets go of the memory that no graph may keep, and returns it.
    pub fn give_back(&mut self) -> Vec<Arc<Memory>> {
        let counter = match &mut self.control {
            Control::While(limits) | Control::DoWhile(limits) => limits.counter.as_mut(),
            Control::If | Control::Switch { .. } => None,
        };
        let scalars = self.condition.buffers_mut().filter_map(Buffer::give_back);
        scalars.chain(counter.and_then(Buffer::give_back)).collect()
    }

    pub fn arms(&self) -> usize {
        match self.control {
            Control::While(_) | Control::DoWhile(_) => 1,
            Control::If => 2,
            Control::Switch { cases } => cases as usize + 1,
        }
    }

    /// As errors and plans name it: `while "newton"`.
    pub fn name(&self) -> String {
        self.kind().named(&self.label)
    }
}

impl Construct {
    pub fn new(head: Head, bodies: Vec<Vec<Item>>) -> Self {
        let height = 1 + bodies.iter().map(|body| height(body)).max().unwrap_or(0);
        Self { head, bodies, height, condition_footprint: None }
    }
}

pub(crate) fn height(items: &[Item]) -> usize {
    constructs(items).map(|construct| construct.height).max().unwrap_or(0)
}

/// The constructs among `items`, without those nested in them.
pub(crate) fn constructs(items: &[Item]) -> impl Iterator<Item = &Arc<Construct>> {
    items.iter().filter_map(|item| match item {
        Item::Construct(construct) => Some(construct),
        Item::Segment(_) => None,
    })
}

/// The segments among `items`, without those of nested constructs.
pub(crate) fn segments(items: &[Item]) -> impl Iterator<Item = &Arc<Segment>> {
    items.iter().filter_map(|item| match item {
        Item::Segment(segment) => Some(segment),
        Item::Construct(_) => None,
    })
}

/// The first segment, at any depth, that must run as a graph of its own, and why.
pub(crate) fn standalone(items: &[Item]) -> Option<&str> {
    items.iter().find_map(|item| match item {
        Item::Segment(segment) => segment.standalone.as_deref(),
        Item::Construct(construct) => construct.bodies.iter().find_map(|body| standalone(body)),
    })
}

/// The kernels whose twins or PTX have yet to be made, of those that `is_wanted` at this level.
fn unmade(items: &[Item], is_wanted: &dyn Fn(&Work) -> bool, found: &mut Vec<Kernel>) {
    for segment in segments(items) {
        for (work, handles) in segment.nodes.iter().zip(&segment.handles) {
            let is_unmade = |kernel: &&Kernel| {
                kernel.twin_is_unmade() && work.is_ordinary_kernel() && is_wanted(work)
                    || kernel.ptx().is_some_and(|ptx| ptx.is_pending())
            };
            found.extend(handles.kernel.iter().filter(is_unmade).cloned());
        }
    }
    let bodies = constructs(items).flat_map(|construct| &construct.bodies);
    bodies.for_each(|body| unmade(body, &|_| true, found));
}

impl Program {
    pub fn new(body: Body, kept: FxHashMap<usize, Kept>) -> Self {
        Self { body, kept, named: named::Named::default() }
    }

    /// Another tree for the work of `original`.
    pub fn over(original: &Arc<Self>, items: Vec<Item>) -> Self {
        let kept = [(Arc::as_ptr(original).addr(), original.clone() as Kept)];
        Self::new(Body::Tree(items), kept.into_iter().collect())
    }

    /// The kernels of its tree that a plan could do more with, once their twins have been made:
    /// those in bodies, and those outside that `may_start_early`.
    pub fn unmade_twins(&self, may_start_early: impl Fn(&Work) -> bool) -> Vec<Kernel> {
        let mut found = Vec::new();
        unmade(self.items(), &may_start_early, &mut found);
        found
    }

    /// Whether it is one recording, and `other` holds all the modules and memory that it does. Then
    /// it can be dropped at any time: nothing that a launch uses is freed, and no free waits.
    pub fn is_within(&self, other: &Self) -> bool {
        let (Body::Plain(ours), Body::Plain(theirs)) = (&self.body, &other.body) else {
            return false;
        };
        ours.kernels.keys().all(|kernel| theirs.kernels.contains_key(kernel))
            && self.kept.keys().all(|address| other.kept.contains_key(address))
    }

    /// The tree, looking into a plain program if need be.
    pub fn tree(&self) -> crate::Result<Vec<Item>> {
        match &self.body {
            Body::Plain(recorded) => recorded.clone().items(),
            Body::Tree(items) => Ok(items.clone()),
        }
    }

    /// Why no other graph can be made of its nodes. A plain program may hold anything, such as an
    /// allocation that it never frees.
    pub fn why_uncopyable(&self) -> crate::Result<Option<String>> {
        match self.tree() {
            Err(error) if error.failure().is_none() => Ok(Some(error.brief())),
            tree => Ok(standalone(&tree?).map(str::to_owned)),
        }
    }

    pub fn plain(&self) -> Option<&Arc<Recorded>> {
        match &self.body {
            Body::Plain(recorded) => Some(recorded),
            Body::Tree(_) => None,
        }
    }

    /// The tree; nothing for a plain program.
    pub fn items(&self) -> &[Item] {
        match &self.body {
            Body::Plain(_) => &[],
            Body::Tree(items) => items,
        }
    }
}
