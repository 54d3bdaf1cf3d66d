//! The methods of [`Driver`](crate::Driver) as a table, for implementations that treat them alike.

/// Passes `$then!` every fallible method, under the name of the CUDA call that stands for it.
///
/// A method is `plain`, `creates` or `releases` a resource, or is `local` to the calling thread.
macro_rules! driver_calls {
    ($then:ident $($first:ident)?) => { $then! {
        $($first)?
        "cuMemAlloc": creates alloc(bytes: usize) -> Address;
        "cuMemFree": releases free(address: Address) -> ();
        "cuMemHostAlloc": creates alloc_pinned(bytes: usize) -> Pinned;
        "cuMemFreeHost": releases free_pinned(memory: Pinned) -> ();
        "cuPointerGetAttributes": plain memory_kind(address: Address) -> MemoryKind;
        "cuMemGetInfo": plain memory_in_use() -> u64;

        "cuStreamCreate": creates stream_create() -> RawStream;
        "cuStreamDestroy": releases stream_destroy(stream: RawStream) -> ();
        "cuStreamGetCtx": plain stream_is_ours(stream: RawStream) -> bool;
        "cuStreamSynchronize": plain stream_synchronize(stream: RawStream) -> ();
        "cuStreamQuery": plain stream_done(stream: RawStream) -> bool;
        "cuStreamWaitEvent": plain stream_wait(stream: RawStream, event: RawEvent) -> ();

        "cuMemcpyAsync":
            plain copy(stream: RawStream, to: Address, from: Address, bytes: usize) -> ();
        "cuMemsetD32Async":
            plain fill(stream: RawStream, to: Address, value: u32, width: u32, count: usize) -> ();
        "cuLaunchKernel": plain launch(stream: RawStream, launch: &Launch<'_>) -> ();
        "cuMemAllocAsync": creates alloc_async(stream: RawStream, bytes: usize) -> Address;
        "cuMemFreeAsync": releases free_async(stream: RawStream, address: Address) -> ();
        "cuLaunchHostFunc":
            plain host_call(stream: RawStream, function: extern "C" fn(usize), data: usize) -> ();

        "cuEventCreate": creates event_create(timed: bool) -> RawEvent;
        "cuEventDestroy": releases event_destroy(event: RawEvent) -> ();
        "cuEventRecord": plain event_record(event: RawEvent, stream: RawStream) -> ();
        "cuEventRecordWithFlags": plain event_record_node(event: RawEvent, stream: RawStream) -> ();
        "cuEventQuery": plain event_done(event: RawEvent) -> bool;
        "cuEventSynchronize": plain event_synchronize(event: RawEvent) -> ();
        "cuEventElapsedTime": plain event_elapsed(start: RawEvent, end: RawEvent) -> f64;

        "cuModuleLoadDataEx": creates module_load(image: Image<'_>) -> RawModule;
        "cuModuleUnload": releases module_unload(module: RawModule) -> ();
        "cuModuleGetFunction":
            plain module_function(module: RawModule, name: &str) -> RawFunction,
            plain builtin(kernel: Builtin, steering: bool) -> RawFunction;
        "cuModuleGetGlobal": plain module_global(module: RawModule, name: &str) -> (Address, usize);
        "cuFuncGetName": plain function_name(function: RawFunction) -> Option<String>;
        "cuFuncGetParamInfo":
            plain function_parameters(function: RawFunction) -> Option<Vec<usize>>;
        "cuFuncGetAttribute": plain function_max_threads(function: RawFunction) -> u32;
        "cuFuncSetAttribute":
            plain function_allow_shared(function: RawFunction, bytes: u32) -> (),
            plain function_copy_attributes(to: RawFunction, from: RawFunction) -> ();

        "cuStreamBeginCapture": creates capture_begin(stream: RawStream, mode: CaptureMode) -> ();
        "cuStreamBeginCaptureToGraph": creates capture_resume(
            stream: RawStream, graph: RawGraph, after: &[Dependency], mode: CaptureMode
        ) -> ();
        "cuStreamEndCapture": releases capture_end(stream: RawStream) -> RawGraph;
        "cuStreamGetCaptureInfo":
            plain capture_state(stream: RawStream) -> CaptureState,
            plain capture_frontier(stream: RawStream) -> Vec<Dependency>;
        "cuStreamUpdateCaptureDependencies":
            plain capture_set_frontier(stream: RawStream, nodes: &[RawNode]) -> ();
        "cuThreadExchangeStreamCaptureMode":
            local swap_capture_mode(mode: CaptureMode) -> CaptureMode;

        "cuGraphCreate": creates graph_create() -> RawGraph;
        "cuGraphDestroy": releases graph_destroy(graph: RawGraph) -> ();
        "cuGraphGetNodes": plain graph_topology(graph: RawGraph) -> Topology;
        "cuGraphRetainUserObject":
            plain graph_retain(graph: RawGraph, value: Box<dyn Any + Send>) -> ();
        "cuGraphKernelNodeGetParams":
            plain node_arguments(node: RawNode, sizes: &[usize]) -> Option<Vec<Vec<u8>>>;
        "cuGraphAddKernelNode":
            plain add_node(graph: RawGraph, after: &[Dependency], node: &NewNode<'_>) -> RawNode;
        "cuGraphConditionalHandleCreate":
            plain condition_create(graph: RawGraph, default: Option<u32>) -> ConditionHandle;
        "cuGraphAddNode": plain add_conditional(
            graph: RawGraph, after: &[Dependency], handle: ConditionHandle, kind: Conditional
        ) -> (RawNode, Vec<RawGraph>);
        "cuGraphKernelNodeSetAttribute": plain make_switchable(node: RawNode) -> u64;

        "cuGraphInstantiateWithParams": creates instantiate(graph: RawGraph) -> RawExec;
        "cuGraphExecDestroy": releases exec_destroy(exec: RawExec) -> ();
        "cuGraphExecUpdate": plain exec_update(exec: RawExec, graph: RawGraph) -> UpdateOutcome;
        "cuGraphExecKernelNodeSetParams":
            plain exec_set_node(exec: RawExec, node: RawNode, new: &NewNode<'_>) -> UpdateOutcome;
        "cuGraphUpload": plain exec_upload(exec: RawExec, stream: RawStream) -> ();
        "cuGraphLaunch": plain exec_launch(exec: RawExec, stream: RawStream) -> ();
    }};
}

/// Expands to `$method!(class name method(arguments) -> output)` for each row of the table.
macro_rules! each_call {
    ($method:ident $($call:literal: $($class:ident $name:ident $args:tt -> $output:ty),+;)*) => {
        $($($method!($class $call $name $args -> $output);)+)*
    };
}

pub(crate) use {driver_calls, each_call};
