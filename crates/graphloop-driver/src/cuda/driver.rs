//! The [`Driver`] and its parts, call by call.

use std::ops::Range;

use super::sys::*;
use super::{Cuda, nodes};
use crate::calls::has_parts;
use crate::control::Builtin;
use crate::gpu::{self, call, code};
use crate::parts::*;
use crate::*;

impl Driver for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    has_parts! {
        work: Work,
        modules: Modules,
        captures: Captures,
        inspection: Inspection,
        conditionals: Conditionals,
        updates: Updates,
        graph_memory: GraphMemory,
    }
}

impl Memory for Cuda {
    gpu::shared_methods! {
        device: cuMemAlloc cuMemFree,
        pinned: cuMemHostAlloc(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
            cuMemHostGetDevicePointer cuMemFreeHost,
        fills: cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async,
    }
}

impl Streams for Cuda {
    gpu::shared_methods! {
        waits: cuStreamSynchronize cuStreamWaitEvent,
        capture: cuStreamGetCaptureInfo(CU_STREAM_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_NONE)
            cuThreadExchangeStreamCaptureMode,
    }

    fn stream_is_ours(&self, stream: RawStream) -> Result<bool> {
        self.owns(stream)
    }
}

impl Events for Cuda {
    gpu::shared_methods! {
        events: cuEventCreate(CU_EVENT_DISABLE_TIMING) cuEventDestroy cuEventRecord
            cuEventQuery(codes::NOT_READY) cuEventSynchronize,
    }
}

impl Graphs for Cuda {
    gpu::shared_methods! {
        executables: cuGraphExecDestroy cuGraphLaunch,
    }

    fn builtin(&self, kernel: Builtin, steering: bool) -> Result<RawFunction> {
        self.find_builtin(kernel, steering)
    }

    fn graph_create(&self) -> Result<RawGraph> {
        let (_scope, mut graph) = (self.enter()?, RawGraph(0));
        call!(self, cuGraphCreate(&mut graph, 0)).map(|()| graph)
    }

    fn graph_destroy(&self, graph: RawGraph) -> Result<()> {
        let _scope = self.enter()?;
        call!(self, cuGraphDestroy(graph))
    }

    fn add_node(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        node: &NewNode<'_>,
    ) -> Result<RawNode> {
        self.add(graph, after, node)
    }

    fn instantiate(&self, graph: RawGraph) -> Result<RawExec> {
        self.make_exec(graph)
    }
}

impl Work for Cuda {
    gpu::shared_methods! {
        streams: cuStreamCreate(CU_STREAM_NON_BLOCKING) cuStreamDestroy
            cuStreamQuery(codes::NOT_READY),
        work: cuLaunchKernel cuMemAllocAsync cuMemFreeAsync cuLaunchHostFunc,
        time: cuEventElapsedTime,
    }

    fn copy(&self, stream: RawStream, to: Address, from: Address, bytes: usize) -> Result<()> {
        let _scope = self.enter()?;
        call!(self, cuMemcpyAsync(to, from, bytes, stream))
    }

    fn launch_cooperative(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()> {
        let (_scope, mut pointers) = (self.enter()?, gpu::ArgumentPointers::default());
        let args = gpu::point_to(launch.args, &mut pointers);
        let Launch { function, grid: [x, y, z], block: [a, b, c], shared_bytes, .. } = *launch;
        call!(
            self,
            cuLaunchCooperativeKernel(function, x, y, z, a, b, c, shared_bytes, stream, args)
        )
    }
}

impl Modules for Cuda {
    gpu::shared_methods! {
        globals: cuModuleGetGlobal,
    }

    fn function_global(&self, function: RawFunction, name: &str) -> Result<Option<Range<Address>>> {
        let (_scope, mut module) = (self.enter()?, RawModule(0));
        call!(self, cuFuncGetModule(&mut module, function))?;
        match self.module_global(module, name) {
            Err(error) if error.failure == Failure::NotFound => Ok(None),
            found => found.map(|(address, bytes)| Some(address..address + bytes as u64)),
        }
    }

    fn module_load(&self, image: Image<'_>) -> Result<RawModule> {
        self.load(image)
    }

    fn module_unload(&self, module: RawModule) -> Result<()> {
        self.unload(module)
    }

    fn module_function(&self, module: RawModule, name: &str) -> Result<RawFunction> {
        self.find(module, name)
    }

    fn function_name(&self, function: RawFunction) -> Result<Option<String>> {
        self.name(function)
    }

    fn function_parameters(&self, function: RawFunction) -> Result<Option<Vec<usize>>> {
        Ok(self.layout(function)?.map(|layout| layout.iter().map(|&(_, size)| size).collect()))
    }

    fn function_max_threads(&self, function: RawFunction) -> Result<u32> {
        Ok(self.attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32)
    }

    fn function_allow_shared(&self, function: RawFunction, bytes: u32) -> Result<()> {
        const LIMIT: i32 = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = i32::try_from(bytes).unwrap_or(i32::MAX);
        // Lowering the limit would break launches that count on the present one.
        if self.attribute(function, LIMIT)? >= bytes {
            return Ok(());
        }
        self.set_attribute(function, LIMIT, bytes)
    }

    fn function_copy_attributes(&self, to: RawFunction, from: RawFunction) -> Result<()> {
        self.copy_attributes(to, from)
    }

    fn function_occupancy(
        &self,
        function: RawFunction,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<Option<u32>> {
        self.occupancy(function, threads, shared_bytes)
    }

    fn function_origin(&self, function: RawFunction) -> Result<Option<crate::Origin>> {
        self.origin(function)
    }

    fn as_current(&self, calls: &mut dyn FnMut()) -> Result<()> {
        self.enter().map(|_scope| calls())
    }
}

impl Captures for Cuda {
    gpu::shared_methods! {
        objects: cuUserObjectCreate(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
            cuGraphRetainUserObject(CU_GRAPH_USER_OBJECT_MOVE) cuUserObjectRelease
            cuThreadExchangeStreamCaptureMode,
    }

    fn capture_begin(&self, stream: RawStream, mode: CaptureMode) -> Result<()> {
        let _scope = self.enter()?;
        call!(self, cuStreamBeginCapture(stream, mode as i32))
    }

    fn capture_resume(
        &self,
        stream: RawStream,
        graph: RawGraph,
        after: &[Dependency],
        mode: CaptureMode,
    ) -> Result<()> {
        let (_scope, (nodes, data)) = (self.enter()?, nodes::unzip(after));
        let (nodes, data) = (gpu::first(&nodes), gpu::first(&data));
        call!(self, optional cuStreamBeginCaptureToGraph(stream, graph, nodes, data, after.len(), mode as i32))
    }

    fn capture_end(&self, stream: RawStream) -> Result<RawGraph> {
        let (_scope, mut graph) = (self.enter()?, RawGraph(0));
        call!(self, cuStreamEndCapture(stream, &mut graph))
            .map_err(|error| self.with_cause(error))
            .inspect_err(|_| {
                // A failed end destroys the graph and frees the streams, but one that was refused
                // outright only invalidates the capture. The first error is the one to report.
                if self.capture_state(stream) == Ok(CaptureState::Invalidated) {
                    code!(self, cuStreamEndCapture(stream, &mut RawGraph(0)));
                }
            })?;
        Ok(graph)
    }

    fn capture_frontier(&self, stream: RawStream) -> Result<Vec<Dependency>> {
        self.frontier(stream)
    }

    fn capture_add_edge(&self, graph: RawGraph, from: RawNode, to: RawNode) -> Result<()> {
        let (_scope, data) = (self.enter()?, EdgeData::default());
        call!(self, optional cuGraphAddDependencies_v2(graph, &from, &to, &data, 1))
    }

    fn capture_set_frontier(&self, stream: RawStream, nodes: &[RawNode]) -> Result<()> {
        let (_scope, first, count) = (self.enter()?, gpu::first(nodes).cast_mut(), nodes.len());
        call!(
            self,
            cuStreamUpdateCaptureDependencies(
                stream,
                first,
                count,
                CU_STREAM_SET_CAPTURE_DEPENDENCIES
            )
        )
    }

    fn event_record_node(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        let _scope = self.enter()?;
        call!(self, cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL))
    }
}

impl Inspection for Cuda {
    gpu::shared_methods! {
        usage: cuMemGetInfo,
    }

    fn memory_range(&self, address: Address) -> Result<Option<Range<Address>>> {
        let _scope = self.enter()?;
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        // The narrower values land in the low bytes.
        let mut values = [0_u64; 7];
        let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
        call!(
            self,
            cuPointerGetAttributes(7, attributes.as_mut_ptr(), pointers.as_mut_ptr(), address)
        )?;
        let [kind, managed, ordinal, exportable, pool, start, bytes] = values;
        let is_ours =
            (kind, managed, ordinal) == (CU_MEMORYTYPE_DEVICE as u64, 0, self.info.ordinal as u64);
        // What `cuMemMap` mapped, or another process exported, is neither of these.
        Ok((is_ours && (exportable != 0 || pool != 0)).then(|| start..start + bytes))
    }

    fn memory_kind(&self, address: Address) -> Result<MemoryKind> {
        let _scope = self.enter()?;
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let mut values = [0_i32; 3];
        let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
        // Unlike the call for one attribute, this one succeeds for memory that it does not know.
        call!(
            self,
            cuPointerGetAttributes(3, attributes.as_mut_ptr(), pointers.as_mut_ptr(), address)
        )?;
        Ok(match values {
            [_, managed, _] if managed != 0 => MemoryKind::Managed,
            [CU_MEMORYTYPE_HOST, ..] => MemoryKind::Pinned,
            [CU_MEMORYTYPE_DEVICE, _, ordinal] if ordinal as usize == self.info.ordinal => {
                MemoryKind::Device
            }
            [CU_MEMORYTYPE_DEVICE, ..] => MemoryKind::OtherDevice,
            _ => MemoryKind::Pageable,
        })
    }

    fn graph_topology(&self, graph: RawGraph) -> Result<Topology> {
        self.topology(graph)
    }

    fn graph_copies(&self, graph: RawGraph) -> Result<Vec<CopyNode>> {
        self.copies(graph)
    }

    fn node_arguments(&self, node: RawNode, sizes: &[usize]) -> Result<Option<Vec<Vec<u8>>>> {
        self.arguments(node, sizes)
    }
}

impl Conditionals for Cuda {
    fn condition_create(&self, graph: RawGraph, default: Option<u32>) -> Result<ConditionHandle> {
        let (_scope, mut handle) = (self.enter()?, 0);
        let (value, flags) = default.map_or((0, 0), |value| (value, CU_GRAPH_COND_ASSIGN_DEFAULT));
        call!(self, optional cuGraphConditionalHandleCreate(&mut handle, graph, self.context, value, flags))?;
        Ok(ConditionHandle(handle))
    }

    fn add_conditional(
        &self,
        graph: RawGraph,
        after: &[Dependency],
        handle: ConditionHandle,
        kind: Conditional,
    ) -> Result<(RawNode, Vec<RawGraph>)> {
        self.add_conditional_node(graph, after, handle, kind)
    }

    fn make_switchable(&self, node: RawNode) -> Result<u64> {
        self.make_device_updatable(node)
    }
}

impl Updates for Cuda {
    gpu::shared_methods! {
        upload: cuGraphUpload,
    }

    fn exec_update(&self, exec: RawExec, graph: RawGraph) -> Result<UpdateOutcome> {
        self.update(exec, graph)
    }

    fn exec_set_node(
        &self,
        exec: RawExec,
        node: RawNode,
        new: &NewNode<'_>,
    ) -> Result<UpdateOutcome> {
        self.set_node(exec, node, new)
    }
}
