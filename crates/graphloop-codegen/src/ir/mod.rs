//! The input: pure tensor operators in SSA form, with loops and branches as regions.

mod index;
mod ops;
mod parse;
mod tokens;
mod trips;

pub use index::{Index, gcd};
pub use ops::{Combine, Dtype, Map};
pub use parse::parse;

/// A place in [`Program::nodes`].
pub type Value = usize;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    pub body: Vec<Item>,
    /// The kernel's tensor arguments: the inputs, and the outputs that overwrite none.
    pub arguments: Vec<Argument>,
    /// Each value, with the argument that receives it.
    pub outputs: Vec<(Value, usize)>,
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub dtype: Dtype,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub is_written: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub dtype: Dtype,
    pub shape: Vec<i64>,
    pub op: Op,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Input(usize),
    /// A loop's carried value, or a branch's result.
    Phi,
    /// An integer, or the bits of an `f64`.
    Constant(i64),
    /// Each element is a function of its own position.
    Position(Index),
    Map(&'static Map, Vec<Value>),
    /// A view or a gather.
    View(Value, Access),
    /// The first value where the index is negative, and otherwise the second.
    Choose(Index, [Value; 2]),
    /// Reduces the source's last dimensions.
    Reduce(Combine, Value, Option<Split>),
    Scatter(Scatter),
}

/// An element of one tensor for each position in another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// Its variables are the dimensions of the position, and then the subscripts.
    pub index: Vec<Index>,
    pub subscripts: Vec<Subscript>,
}

/// An integer tensor that serves as an index. A value outside its bound is a device-side assertion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subscript {
    pub value: Value,
    pub bound: i64,
    /// Whether a negative value counts from the end.
    pub wraps: bool,
}

/// Makes a reduction partial: its shape gains a first dimension of blocks and a last one of warps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    /// How many of the reduced elements fall to each block.
    pub span: i64,
}

/// A copy of `base`, with `updates` put into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub base: Value,
    pub updates: Value,
    pub access: Access,
    /// Without it, an update replaces its element.
    pub combine: Option<Combine>,
    /// Whether no two updates go to one element.
    pub is_unique: bool,
}

#[derive(Clone, Debug)]
pub enum Item {
    Node(Value),
    /// The body yields the next test and then the next carried values.
    While {
        test: Value,
        limit: Option<u64>,
        carried: Vec<Value>,
        initial: Vec<Value>,
        body: Region,
    },
    If {
        test: Value,
        results: Vec<Value>,
        arms: [Region; 2],
    },
}

#[derive(Clone, Debug)]
pub struct Region {
    pub items: Vec<Item>,
    pub yields: Vec<Value>,
}

pub fn elements(shape: &[i64]) -> i64 {
    shape.iter().product()
}

pub fn row_major(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|dim| elements(&shape[dim..])).collect()
}

impl Program {
    pub fn add(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The dimensions that a reduction removes.
    pub fn reduced(&self, node: &Node) -> &[i64] {
        let Op::Reduce(_, source, split) = node.op else { return &[] };
        &self.nodes[source].shape[node.shape.len() - if split.is_some() { 2 } else { 0 }..]
    }
}
