//! The blueprint: every node of a plan as plain data, before any driver graph exists.

use std::sync::Arc;

use graphloop_driver::control::{Builtin, Guard, Op};
use graphloop_driver::{Conditional, EdgeData, KernelNode, RawNode};

use crate::program::Recorded;

pub(crate) struct Blueprint {
    /// The graphs to instantiate. There is one, unless the host has a part to play.
    pub pieces: Vec<Piece>,
    /// What a launch does with them.
    pub script: Vec<Step>,
    /// The number of nodes in each table of switchable nodes.
    pub tables: Vec<u32>,
}

pub(crate) enum Piece {
    Drawn(Sketch),
    /// A recorded graph, as it is.
    Whole(Arc<Recorded>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Launch(usize),
    Loop {
        site: usize,
        /// Copies of the stretch, which take turns.
        bodies: Vec<Vec<Step>>,
        /// Stretches that are certain to be wanted before the first decision.
        certain: u64,
        /// Stretches that may be launched beyond the last decision.
        ahead: u64,
    },
    Branch {
        site: usize,
        arms: Vec<Vec<Step>>,
    },
}

/// One graph, or one body.
#[derive(Default)]
pub(crate) struct Sketch {
    pub nodes: Vec<Node>,
    /// The nodes that whatever comes next must follow.
    pub tail: Vec<usize>,
}

pub(crate) struct Node {
    pub after: Vec<(usize, EdgeData)>,
    pub what: What,
    /// Whether the next kernel may be launched early behind it.
    pub leads: bool,
    /// The table that switches it, and the guard values that enable it.
    pub switch: Option<(usize, Guard)>,
    /// The recorded node that it stands for.
    pub origin: Option<RawNode>,
}

pub(crate) enum What {
    /// The origin, as it is. The launch is given if a change to it could change its attributes.
    Copy(RawNode, Option<KernelNode>),
    /// A kernel with the attributes of `like`.
    Kernel { launch: KernelNode, args: Vec<Vec<u8>>, like: Option<RawNode> },
    /// A control kernel. `op` lacks its handle and its table.
    Control { kernel: Builtin, op: Box<Op>, handle: Option<usize>, table: Option<usize> },
    /// The control kernel of adjacent IF nodes, with each one's handle.
    Row(Vec<(Op, usize)>),
    /// `handle` numbers it within the blueprint.
    Conditional { handle: usize, default: Option<u32>, kind: Conditional, bodies: Vec<Sketch> },
}

impl Node {
    pub fn new(after: Vec<(usize, EdgeData)>, what: What, leads: bool) -> Self {
        Self { after, what, leads, switch: None, origin: None }
    }
}

impl Sketch {
    /// The edges into a new node at the end. `waits` says that it is a kernel that may start early,
    /// because it waits for its predecessor by itself.
    pub fn edges(&self, from: &[usize], waits: bool) -> Vec<(usize, EdgeData)> {
        match *from {
            [only] if waits && self.nodes[only].leads => vec![(only, EdgeData::EARLY)],
            _ => from.iter().map(|&node| (node, EdgeData::default())).collect(),
        }
    }

    pub fn append(&mut self, what: What, waits: bool, leads: bool) {
        let node = Node::new(self.edges(&self.tail, waits), what, leads);
        self.tail = vec![self.nodes.len()];
        self.nodes.push(node);
    }

    /// All that an update in place cannot change.
    pub fn signature(&self, out: &mut Vec<u64>) {
        out.push(self.nodes.len() as u64);
        for node in &self.nodes {
            out.push(node.after.len() as u64);
            out.extend(node.after.iter().flat_map(|&(from, data)| {
                [
                    from as u64,
                    u32::from_le_bytes([data.from_port, data.to_port, data.kind, 0]).into(),
                ]
            }));
            match node.switch {
                Some((table, guard)) => {
                    out.extend([table as u64, guard.low.into(), guard.span.into()])
                }
                None => out.push(u64::MAX),
            }
            match &node.what {
                What::Copy(_, None) | What::Kernel { .. } => out.push(0),
                What::Copy(_, Some(launch)) => {
                    out.extend([1, launch.cooperative.into(), launch.clustered.into()]);
                }
                What::Control { kernel, .. } => out.extend([2, *kernel as u64]),
                What::Row(_) => out.extend([2, Builtin::Row as u64]),
                What::Conditional { default, bodies, .. } => {
                    out.extend([3, default.map_or(u64::MAX, u64::from), bodies.len() as u64]);
                    bodies.iter().for_each(|body| body.signature(out));
                }
            }
        }
    }

    /// Every node, each before those of its bodies.
    pub fn walk<'a>(&'a self, out: &mut Vec<&'a Node>) {
        for node in &self.nodes {
            out.push(node);
            if let What::Conditional { bodies, .. } = &node.what {
                bodies.iter().for_each(|body| body.walk(out));
            }
        }
    }
}

impl Blueprint {
    pub fn plain(recorded: &Arc<Recorded>) -> Self {
        let pieces = vec![Piece::Whole(recorded.clone())];
        Self { pieces, script: vec![Step::Launch(0)], tables: Vec::new() }
    }

    pub fn signature(&self) -> Vec<u64> {
        let mut out = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Drawn(sketch) => sketch.signature(&mut out),
                Piece::Whole(_) => out.push(u64::MAX),
            }
        }
        out
    }
}
