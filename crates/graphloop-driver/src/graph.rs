//! Graphs as plain data: what a capture left, and what can be added.

use crate::{Address, Launch, RawFunction, RawGraph, RawNode};

/// Which threads are kept from calls that could break a capture. The values are the drivers' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum CaptureMode {
    /// Every thread.
    Global = 0,
    /// The capturing thread.
    ThreadLocal = 1,
    /// None.
    Relaxed = 2,
}

/// Whether a stream is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureState {
    /// Work runs.
    Idle,
    /// Work is recorded.
    Active {
        /// The same for all streams of one capture, and never used for another.
        id: u64,
        /// The graph so far.
        graph: RawGraph,
    },
    /// The capture is broken and waits to be ended.
    Invalidated,
}

/// An edge's annotation, laid out as `CUgraphEdgeData`. All zero is an ordinary dependency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct EdgeData {
    /// When the edge fires.
    pub from_port: u8,
    /// What it releases.
    pub to_port: u8,
    /// Ordinary (0) or programmatic (1).
    pub kind: u8,
    /// Zero.
    pub reserved: [u8; 5],
}

impl EdgeData {
    /// The later kernel may start once the earlier one has triggered, and waits for it by itself.
    pub const EARLY: Self = Self { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };
}

/// An edge into a node that is being added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// The earlier node.
    pub node: RawNode,
    /// The annotation.
    pub data: EdgeData,
}

/// An edge between two nodes of a [`Topology`], by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The earlier node.
    pub from: usize,
    /// The later node.
    pub to: usize,
    /// The annotation.
    pub data: EdgeData,
}

/// A graph's nodes, in any order, and its edges.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// The nodes.
    pub nodes: Vec<Node>,
    /// The edges.
    pub edges: Vec<Edge>,
}

/// One node of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Its handle.
    pub raw: RawNode,
    /// What it does.
    pub kind: NodeKind,
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// Runs a kernel.
    Kernel(KernelNode),
    /// Copies memory.
    Copy(CopyNode),
    /// Fills memory.
    Fill(FillNode),
    /// Only joins its dependencies.
    Empty,
    /// Calls a host function.
    Host,
    /// Runs a graph, which the node owns.
    Child(RawGraph),
    /// Records an event.
    EventRecord,
    /// Waits for an event.
    EventWait,
    /// Allocates this address.
    Alloc(Address),
    /// Frees this address.
    Free(Address),
    /// A conditional node that someone else made.
    Conditional,
    /// Another kind, by the driver's number for it.
    Other(i32),
}

/// A kernel node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelNode {
    /// The kernel.
    pub function: RawFunction,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// Whether it is a cooperative launch.
    pub cooperative: bool,
    /// Whether its blocks form clusters, by launch attribute or by the function's own demand.
    pub clustered: bool,
}

/// A copy node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyNode {
    /// The first byte written; 0 for an array.
    pub to: Address,
    /// The first byte read; 0 for an array.
    pub from: Address,
    /// Its length, if it is one contiguous run of bytes on both sides.
    pub bytes: Option<u64>,
}

/// A fill node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillNode {
    /// The first byte written.
    pub to: Address,
    /// The value of each element.
    pub value: u32,
    /// Bytes in an element: 1, 2 or 4.
    pub width: u32,
    /// Its elements, if it is one row.
    pub count: Option<u64>,
}

/// What an allocation node asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its size.
    pub bytes: u64,
    /// Whether it is memory of the driver's own device, which no other device may use.
    pub is_local: bool,
    /// The driver gives each graph its memory in multiples of this.
    pub chunk: u64,
}

/// A node to add, or the new contents of one.
#[derive(Clone, Copy, Debug)]
pub enum NewNode<'a> {
    /// A kernel.
    Kernel {
        /// What to run.
        launch: Launch<'a>,
        /// A kernel node of any graph, whose launch attributes this one takes.
        like: Option<RawNode>,
    },
    /// A copy of a node of another graph, attributes included: a kernel, copy, fill, empty, host,
    /// child or event node. The original must outlive it.
    CopyOf(RawNode),
    /// A node that only joins its dependencies.
    Empty,
}

/// A kind of conditional node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conditional {
    /// Runs its one body if the handle is not 0.
    If,
    /// Runs its one body while the handle is not 0.
    While,
    /// Runs the body that the handle numbers, of this many, or none.
    Switch(u32),
}

/// The driver's answer to an update that did not fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateOutcome {
    /// The executable now does the new work.
    Updated,
    /// The change is of a kind that cannot be made in place, for this reason.
    Refused(String),
}
