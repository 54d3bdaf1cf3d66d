//! The parts that a [`Driver`](crate::Driver) is made of.
//!
//! Each method means what the CUDA driver call of the same purpose means, on any thread, whichever
//! context is current there. The crate's documentation states what callers promise.

use std::any::Any;
use std::ops::Range;

use crate::control::Builtin;
use crate::{
    Address, Allocation, CaptureMode, CaptureState, ConditionHandle, Conditional, CopyNode,
    Dependency, Image, Launch, LeftAllocated, MemoryKind, NewNode, Origin, Pinned, RawEvent,
    RawExec, RawFunction, RawGraph, RawModule, RawNode, RawStream, Result, Topology, UpdateOutcome,
};

/// Memory for the library's own words, and the means to set them.
pub trait Memory {
    /// Allocates device memory, aligned to 256 bytes and not initialised. `bytes` is not 0.
    fn alloc(&self, bytes: usize) -> Result<Address>;
    /// Frees device memory, after waiting for all the work that was submitted before. Other threads'
    /// launches are held up meanwhile.
    fn free(&self, address: Address) -> Result<()>;
    /// Allocates pinned memory, not initialised.
    fn alloc_pinned(&self, bytes: usize) -> Result<Pinned>;
    /// Frees pinned memory, after waiting for the work that was submitted before.
    fn free_pinned(&self, memory: Pinned) -> Result<()>;
    /// Enqueues a fill of `count` elements of `width` (1, 2 or 4) bytes.
    fn fill(
        &self,
        stream: RawStream,
        to: Address,
        value: u32,
        width: u32,
        count: usize,
    ) -> Result<()>;
}

/// Waiting for streams that are given, and asking about them.
pub trait Streams {
    /// Whether a stream belongs to this device, and to a context that can use its objects.
    /// Allowed during a capture.
    fn stream_is_ours(&self, stream: RawStream) -> Result<bool>;
    /// Waits for a stream.
    fn stream_synchronize(&self, stream: RawStream) -> Result<()>;
    /// Makes a stream wait for an event. During a capture this forks and joins.
    fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    /// Whether a stream is being captured.
    fn capture_state(&self, stream: RawStream) -> Result<CaptureState>;
    /// Sets which captures restrict this thread's calls, and returns the earlier setting.
    fn swap_capture_mode(&self, mode: CaptureMode) -> Result<CaptureMode>;
}

/// Events, which order one launch after another.
pub trait Events {
    /// Creates an event, which can measure time if `timed`.
    fn event_create(&self, timed: bool) -> Result<RawEvent>;
    /// Destroys an event without waiting.
    fn event_destroy(&self, event: RawEvent) -> Result<()>;
    /// Records an event. During a capture this marks a fork point and adds no node.
    fn event_record(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// Whether an event has happened; true if it was never recorded. A kernel fault is an error.
    fn event_done(&self, event: RawEvent) -> Result<bool>;
    /// Waits for an event.
    fn event_synchronize(&self, event: RawEvent) -> Result<()>;
}

/// Making graphs node by node, and running them.
pub trait Graphs {
    /// One of the library's own kernels, loaded on first use and owned by the driver. With
    /// `steering` it can also set conditional handles and switch nodes.
    fn builtin(&self, kernel: Builtin, steering: bool) -> Result<RawFunction>;
    /// Creates an empty graph.
    fn graph_create(&self) -> Result<RawGraph>;
    /// Destroys a graph, with the bodies of its conditional nodes.
    fn graph_destroy(&self, graph: RawGraph) -> Result<()>;
    /// Adds a node.
    fn add_node(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        node: &NewNode<'_>,
    ) -> Result<RawNode>;
    /// Instantiates a graph. The error names the node at fault where the driver does.
    fn instantiate(&self, graph: RawGraph) -> Result<RawExec>;
    /// Destroys an executable. Its pending launches still run. With conditional or switchable nodes
    /// it waits as a free does.
    fn exec_destroy(&self, exec: RawExec) -> Result<()>;
    /// Enqueues an executable.
    fn exec_launch(&self, exec: RawExec, stream: RawStream) -> Result<()>;
}

/// Streams of the library's own, and work that is put on a stream outside any graph.
pub trait Work {
    /// Creates a stream that does not synchronize with the legacy default stream.
    fn stream_create(&self) -> Result<RawStream>;
    /// Destroys a stream without waiting. Its pending work still runs.
    fn stream_destroy(&self, stream: RawStream) -> Result<()>;
    /// Whether a stream has finished its work. A kernel fault is an error.
    fn stream_done(&self, stream: RawStream) -> Result<bool>;
    /// Enqueues a copy between any two addresses. With pageable memory it may block.
    fn copy(&self, stream: RawStream, to: Address, from: Address, bytes: usize) -> Result<()>;
    /// Enqueues a kernel.
    fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()>;
    /// Enqueues a kernel whose blocks are all resident together, so that they may wait for each other.
    fn launch_cooperative(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()>;
    /// Enqueues a stream-ordered allocation.
    fn alloc_async(&self, stream: RawStream, bytes: usize) -> Result<Address>;
    /// Enqueues a stream-ordered free.
    fn free_async(&self, stream: RawStream, address: Address) -> Result<()>;
    /// Enqueues a call of `function(data)` on a host thread.
    fn host_call(
        &self,
        stream: RawStream,
        function: extern "C" fn(usize),
        data: usize,
    ) -> Result<()>;
    /// Microseconds between two timed events that have happened.
    fn event_elapsed(&self, start: RawEvent, end: RawEvent) -> Result<f64>;
}

/// Loading kernels, and their attributes.
pub trait Modules {
    /// Loads a module, and waits as a free does. The compiler's log is the error's detail.
    fn module_load(&self, image: Image<'_>) -> Result<RawModule>;
    /// Unloads a module, and waits as a free does.
    fn module_unload(&self, module: RawModule) -> Result<()>;
    /// Finds a kernel, and makes it resident so that no later launch has to load it.
    fn module_function(&self, module: RawModule, name: &str) -> Result<RawFunction>;
    /// Finds a global variable: its address and its size.
    fn module_global(&self, module: RawModule, name: &str) -> Result<(Address, usize)>;
    /// The bytes of a global variable of a kernel's module, if the driver can find it.
    fn function_global(&self, function: RawFunction, name: &str) -> Result<Option<Range<Address>>>;
    /// A kernel's name, if the driver can tell.
    fn function_name(&self, function: RawFunction) -> Result<Option<String>>;
    /// The size of each of a kernel's parameters, if the driver can tell.
    fn function_parameters(&self, function: RawFunction) -> Result<Option<Vec<usize>>>;
    /// The largest block that a kernel can be launched with.
    fn function_max_threads(&self, function: RawFunction) -> Result<u32>;
    /// Lets a kernel be launched with this much dynamic shared memory.
    fn function_allow_shared(&self, function: RawFunction, bytes: u32) -> Result<()>;
    /// Gives `to` the attributes that were set on `from`: shared-memory mode, limit and carve-out.
    fn function_copy_attributes(&self, to: RawFunction, from: RawFunction) -> Result<()>;
    /// How many blocks of this size a multiprocessor holds at once, if the driver can tell.
    fn function_occupancy(
        &self,
        function: RawFunction,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<Option<u32>>;
    /// What a kernel was compiled as, if the driver can tell.
    fn function_origin(&self, function: RawFunction) -> Result<Option<Origin>>;
    /// Runs another library's calls, which go to whichever device is current, on this one.
    fn as_current(&self, calls: &mut dyn FnMut()) -> Result<()>;
}

/// Recording a stream's work as a graph.
pub trait Captures {
    /// Begins a capture into a graph of its own.
    fn capture_begin(&self, stream: RawStream, mode: CaptureMode) -> Result<()>;
    /// Begins a capture that continues `graph` after the given nodes.
    fn capture_resume(
        &self,
        stream: RawStream,
        graph: RawGraph,
        after: &[Dependency],
        mode: CaptureMode,
    ) -> Result<()>;
    /// Ends a capture. Also after an error, the stream and all its forks are out of capture mode,
    /// and no graph is left to destroy.
    fn capture_end(&self, stream: RawStream) -> Result<RawGraph>;
    /// The nodes that the next recorded work would depend on.
    fn capture_frontier(&self, stream: RawStream) -> Result<Vec<Dependency>>;
    /// Replaces those nodes.
    fn capture_set_frontier(&self, stream: RawStream, nodes: &[RawNode]) -> Result<()>;
    /// Makes a node of a graph that is being captured wait for another, which may be newer.
    fn capture_add_edge(&self, graph: RawGraph, from: RawNode, to: RawNode) -> Result<()>;
    /// Records an event as a node of the stream's capture.
    fn event_record_node(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// Keeps `value` until the graph and every executable made from it are gone. It is dropped on
    /// a thread that may call the driver.
    fn graph_retain(&self, graph: RawGraph, value: Box<dyn Any + Send>) -> Result<()>;
}

/// Looking into graphs and memory. Without it, a recorded graph can only be run whole.
pub trait Inspection {
    /// Says what an address points to. Allowed during a capture.
    fn memory_kind(&self, address: Address) -> Result<MemoryKind>;
    /// The allocation that holds an address, if it is certainly memory of this device and of this
    /// process that has no second address.
    fn memory_range(&self, address: Address) -> Result<Option<Range<Address>>>;
    /// Bytes of device memory in use.
    fn memory_in_use(&self) -> Result<u64>;
    /// Reads a graph's nodes and edges.
    fn graph_topology(&self, graph: RawGraph) -> Result<Topology>;
    /// A graph's copy nodes, which is far quicker than reading all its nodes.
    fn graph_copies(&self, graph: RawGraph) -> Result<Vec<CopyNode>>;
    /// The bytes of each argument of a kernel node, given their sizes; `None` if they were passed
    /// in a form that the backend cannot take apart.
    fn node_arguments(&self, node: RawNode, sizes: &[usize]) -> Result<Option<Vec<Vec<u8>>>>;
}

/// Nodes that kernels steer. [`Capabilities`](crate::Capabilities) says which kinds the driver has.
pub trait Conditionals {
    /// Creates the handle of a conditional node that `graph` will hold. A `default` is assigned
    /// once at the start of each launch.
    fn condition_create(&self, graph: RawGraph, default: Option<u32>) -> Result<ConditionHandle>;
    /// Adds a conditional node, and returns it with its empty bodies.
    fn add_conditional(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        handle: ConditionHandle,
        kind: Conditional,
    ) -> Result<(RawNode, Vec<RawGraph>)>;
    /// Makes a kernel node device-updatable, and returns the value that kernels know it by.
    fn make_switchable(&self, node: RawNode) -> Result<u64>;
}

/// Changing an executable in place.
pub trait Updates {
    /// Gives an executable the parameters of a graph of the same shape. Pending launches keep the
    /// old ones.
    fn exec_update(&self, exec: RawExec, graph: RawGraph) -> Result<UpdateOutcome>;
    /// Changes the parameters, but not the attributes, of one node of an executable. `node` is of
    /// the graph that was instantiated, or of one of its bodies.
    fn exec_set_node(
        &self,
        exec: RawExec,
        node: RawNode,
        new: &NewNode<'_>,
    ) -> Result<UpdateOutcome>;
    /// Enqueues an executable's upload, which one with switchable nodes needs before its first
    /// launch and after each change. It is not made on the stream of that launch.
    fn exec_upload(&self, exec: RawExec, stream: RawStream) -> Result<()>;
}

/// The nodes that stream-ordered allocations and frees leave in a capture.
pub trait GraphMemory {
    /// Whether a graph has such a node, which is far quicker than reading all its nodes.
    fn graph_allocates(&self, graph: RawGraph) -> Result<bool>;
    /// What an allocation node asks for.
    fn node_allocation(&self, node: RawNode) -> Result<Allocation>;
    /// Adds a node that allocates memory of this device. It may be given addresses that its
    /// ancestors have freed.
    fn add_allocation(
        &self,
        graph: RawGraph,
        after: &[RawNode],
        bytes: u64,
    ) -> Result<(RawNode, Address)>;
    /// Adds a node that frees an allocation node's memory.
    fn add_free(&self, graph: RawGraph, after: &[RawNode], address: Address) -> Result<RawNode>;
    /// Makes a kernel, copy or fill node of an executable do nothing, or answers `NotSupported`.
    /// The executable then needs an [upload](Updates::exec_upload).
    fn exec_disable_node(&self, exec: RawExec, node: RawNode) -> Result<()>;
    /// Frees what a launch has left allocated, and returns the memory that no graph needs just now
    /// to the device.
    fn free_graph_memory(&self, memory: LeftAllocated) -> Result<()>;
    /// Bytes of device memory that are not in use.
    fn memory_available(&self) -> Result<u64>;
}
