//! The methods of a driver's [parts](crate::parts) as a table, for code that treats them alike.

/// Passes `$then!` each part with its methods, under the name of the CUDA call that stands for each.
///
/// A part that a driver may lack is had `by` a method of [`Driver`](crate::Driver). A method is
/// `plain`, `creates` or `releases` a resource, `adds` a node, or is `local` to the calling thread.
macro_rules! driver_calls {
    ($then:ident $($first:tt)?) => { $then! {
        $($first)?
        Memory {
            "cuMemAlloc": creates alloc(bytes: usize) -> Address;
            "cuMemFree": releases free(address: Address) -> ();
            "cuMemHostAlloc": creates alloc_pinned(bytes: usize) -> Pinned;
            "cuMemFreeHost": releases free_pinned(memory: Pinned) -> ();
            "cuMemsetD32Async": plain fill(
                stream: RawStream, to: Address, value: u32, width: u32, count: usize
            ) -> ();
        }
        Streams {
            "cuStreamGetCtx": plain stream_is_ours(stream: RawStream) -> bool;
            "cuStreamSynchronize": plain stream_synchronize(stream: RawStream) -> ();
            "cuStreamWaitEvent": plain stream_wait(stream: RawStream, event: RawEvent) -> ();
            "cuStreamGetCaptureInfo": plain capture_state(stream: RawStream) -> CaptureState;
            "cuThreadExchangeStreamCaptureMode":
                local swap_capture_mode(mode: CaptureMode) -> CaptureMode;
        }
        Events {
            "cuEventCreate": creates event_create(timed: bool) -> RawEvent;
            "cuEventDestroy": releases event_destroy(event: RawEvent) -> ();
            "cuEventRecord": plain event_record(event: RawEvent, stream: RawStream) -> ();
            "cuEventQuery": plain event_done(event: RawEvent) -> bool;
            "cuEventSynchronize": plain event_synchronize(event: RawEvent) -> ();
        }
        Graphs {
            "cuModuleGetFunction": plain builtin(kernel: Builtin, steering: bool) -> RawFunction;
            "cuGraphCreate": creates graph_create() -> RawGraph;
            "cuGraphDestroy": releases graph_destroy(graph: RawGraph) -> ();
            "cuGraphAddKernelNode": adds add_node(
                graph: RawGraph, after: &[Dependency], node: &NewNode<'_>
            ) -> RawNode;
            "cuGraphInstantiateWithParams": creates instantiate(graph: RawGraph) -> RawExec;
            "cuGraphExecDestroy": releases exec_destroy(exec: RawExec) -> ();
            "cuGraphLaunch": plain exec_launch(exec: RawExec, stream: RawStream) -> ();
        }
        Work by work {
            "cuStreamCreate": creates stream_create() -> RawStream;
            "cuStreamDestroy": releases stream_destroy(stream: RawStream) -> ();
            "cuStreamQuery": plain stream_done(stream: RawStream) -> bool;
            "cuMemcpyAsync":
                plain copy(stream: RawStream, to: Address, from: Address, bytes: usize) -> ();
            "cuLaunchKernel": plain launch(stream: RawStream, launch: &Launch<'_>) -> ();
            "cuLaunchCooperativeKernel":
                plain launch_cooperative(stream: RawStream, launch: &Launch<'_>) -> ();
            "cuMemAllocAsync": creates alloc_async(stream: RawStream, bytes: usize) -> Address;
            "cuMemFreeAsync": releases free_async(stream: RawStream, address: Address) -> ();
            "cuLaunchHostFunc": plain host_call(
                stream: RawStream, function: extern "C" fn(usize), data: usize
            ) -> ();
            "cuEventElapsedTime": plain event_elapsed(start: RawEvent, end: RawEvent) -> f64;
        }
        Modules by modules {
            "cuModuleLoadDataEx": creates module_load(image: Image<'_>) -> RawModule;
            "cuModuleUnload": releases module_unload(module: RawModule) -> ();
            "cuModuleGetFunction":
                plain module_function(module: RawModule, name: &str) -> RawFunction;
            "cuModuleGetGlobal":
                plain module_global(module: RawModule, name: &str) -> (Address, usize);
            "cuModuleGetGlobal": plain function_global(function: RawFunction, name: &str)
                -> Option<std::ops::Range<Address>>;
            "cuFuncGetName": plain function_name(function: RawFunction) -> Option<String>;
            "cuFuncGetParamInfo":
                plain function_parameters(function: RawFunction) -> Option<Vec<usize>>;
            "cuFuncGetAttribute": plain function_max_threads(function: RawFunction) -> u32;
            "cuFuncSetAttribute":
                plain function_allow_shared(function: RawFunction, bytes: u32) -> ();
            "cuFuncSetAttribute":
                plain function_copy_attributes(to: RawFunction, from: RawFunction) -> ();
            "cuOccupancyMaxActiveBlocksPerMultiprocessor": plain function_occupancy(
                function: RawFunction, threads: u32, shared_bytes: u32
            ) -> Option<u32>;
            "cuFuncGetModule": plain function_origin(function: RawFunction) -> Option<$crate::Origin>;
            "cuCtxPushCurrent": plain as_current(calls: &mut dyn FnMut()) -> ();
        }
        Captures by captures {
            "cuStreamBeginCapture":
                creates capture_begin(stream: RawStream, mode: CaptureMode) -> ();
            "cuStreamBeginCaptureToGraph": creates capture_resume(
                stream: RawStream, graph: RawGraph, after: &[Dependency], mode: CaptureMode
            ) -> ();
            "cuStreamEndCapture": releases capture_end(stream: RawStream) -> RawGraph;
            "cuStreamGetCaptureInfo": plain capture_frontier(stream: RawStream) -> Vec<Dependency>;
            "cuStreamUpdateCaptureDependencies":
                plain capture_set_frontier(stream: RawStream, nodes: &[RawNode]) -> ();
            "cuGraphAddDependencies":
                plain capture_add_edge(graph: RawGraph, from: RawNode, to: RawNode) -> ();
            "cuEventRecordWithFlags":
                plain event_record_node(event: RawEvent, stream: RawStream) -> ();
            "cuGraphRetainUserObject":
                plain graph_retain(graph: RawGraph, value: Box<dyn Any + Send>) -> ();
        }
        Inspection by inspection {
            "cuPointerGetAttributes": plain memory_kind(address: Address) -> MemoryKind;
            "cuPointerGetAttributes":
                plain memory_range(address: Address) -> Option<std::ops::Range<Address>>;
            "cuMemGetInfo": plain memory_in_use() -> u64;
            "cuGraphGetNodes": plain graph_topology(graph: RawGraph) -> Topology;
            "cuGraphMemcpyNodeGetParams": plain graph_copies(graph: RawGraph) -> Vec<CopyNode>;
            "cuGraphKernelNodeGetParams":
                plain node_arguments(node: RawNode, sizes: &[usize]) -> Option<Vec<Vec<u8>>>;
        }
        Conditionals by conditionals {
            "cuGraphConditionalHandleCreate":
                plain condition_create(graph: RawGraph, default: Option<u32>) -> ConditionHandle;
            "cuGraphAddNode": plain add_conditional(
                graph: RawGraph, after: &[Dependency], handle: ConditionHandle, kind: Conditional
            ) -> (RawNode, Vec<RawGraph>);
            "cuGraphKernelNodeSetAttribute": plain make_switchable(node: RawNode) -> u64;
        }
        Updates by updates {
            "cuGraphExecUpdate": plain exec_update(exec: RawExec, graph: RawGraph) -> UpdateOutcome;
            "cuGraphExecKernelNodeSetParams": plain exec_set_node(
                exec: RawExec, node: RawNode, new: &NewNode<'_>
            ) -> UpdateOutcome;
            "cuGraphUpload": plain exec_upload(exec: RawExec, stream: RawStream) -> ();
        }
        GraphMemory by graph_memory {
            "cuGraphNodeGetType": plain graph_allocates(graph: RawGraph) -> bool;
            "cuGraphMemAllocNodeGetParams":
                plain node_allocation(node: RawNode) -> $crate::Allocation;
            "cuGraphAddMemAllocNode": plain add_allocation(
                graph: RawGraph, after: &[RawNode], bytes: u64
            ) -> (RawNode, Address);
            "cuGraphAddMemFreeNode":
                plain add_free(graph: RawGraph, after: &[RawNode], address: Address) -> RawNode;
            "cuGraphNodeSetEnabled": plain exec_disable_node(exec: RawExec, node: RawNode) -> ();
            "cuDeviceGraphMemTrim":
                releases free_graph_memory(memory: LeftAllocated) -> ();
            "cuMemGetInfo": plain memory_available() -> u64;
        }
    }};
}

/// Implements every part for `$driver`, each method as
/// `$method!(class call name(arguments) -> output)`.
macro_rules! each_call {
    (($driver:ty, $method:ident) $($part:ident $(by $get:ident)? {
        $($call:literal: $class:ident $name:ident $args:tt -> $output:ty;)*
    })*) => {$(
        impl $crate::parts::$part for $driver {
            $($method!($class $call $name $args -> $output);)*
        }
    )*};
}

/// The methods of [`Driver`](crate::Driver) by which a type says that it is these parts itself.
macro_rules! has_parts {
    ($($get:ident: $part:ident),* $(,)?) => {$(
        fn $get(&self) -> Option<&dyn $crate::parts::$part> {
            Some(self)
        }
    )*};
}

pub(crate) use {driver_calls, each_call, has_parts};
