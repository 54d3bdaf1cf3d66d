//! The CUDA driver's types and calls, under their names in `cuda.h`.
//!
//! Each call is looked up at the version that follows its name, since a name alone can stand for
//! several signatures. The suffixes `_v2` and `_v3` tell two of those apart.

#![allow(missing_docs, non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_void};

pub use super::loader::api;
use crate::gpu::declare::declare;
pub use crate::gpu::declare::{Declared, Function, Struct};
use crate::{
    Address, EdgeData, RawEvent, RawExec, RawFunction, RawGraph, RawModule, RawNode, RawStream,
};

declare! {
    types {
        Status = i32 as "CUresult";
        HostPointer = usize as "void*";
        CUdevice = i32;
        CUcontext = usize;
        CUdeviceptr = Address;
        CUstream = RawStream;
        CUevent = RawEvent;
        CUmodule = RawModule;
        CUfunction = RawFunction;
        CUkernel = usize;
        CUlibrary = usize;
        CUlibraryOption = i32;
        CUgreenCtx = usize;
        CUgraph = RawGraph;
        CUgraphNode = RawNode;
        CUgraphExec = RawExec;
        CUgraphEdgeData = EdgeData;
        CUgraphConditionalHandle = u64;
        CUuserObject = usize;
        CUhostFn = Option<extern "C" fn(usize)>;
        cuuint64_t = u64;
        CUdevice_attribute = i32;
        CUfunction_attribute = i32;
        CUpointer_attribute = i32;
        CUjit_option = i32;
        CUstreamCaptureMode = i32;
        CUstreamCaptureStatus = i32;
        CUgraphNodeType = i32;
        CUkernelNodeAttrID = i32;
    }
    constants {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: i32 = 16;
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: i32 = 39;
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: i32 = 76;
        CU_DEVICE_ATTRIBUTE_MPS_ENABLED: i32 = 133;
        CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
        CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE: i32 = 2;
        CU_POINTER_ATTRIBUTE_IS_MANAGED: i32 = 8;
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: i32 = 9;
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: i32 = 10;
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: i32 = 11;
        CU_POINTER_ATTRIBUTE_RANGE_SIZE: i32 = 12;
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: i32 = 17;
        CU_MEMORYTYPE_HOST: i32 = 1;
        CU_MEMORYTYPE_DEVICE: i32 = 2;
        CU_MEMORYTYPE_ARRAY: i32 = 3;
        CU_MEM_ALLOCATION_TYPE_PINNED: i32 = 1;
        CU_MEM_LOCATION_TYPE_DEVICE: i32 = 1;
        CU_STREAM_NON_BLOCKING: u32 = 1;
        CU_EVENT_DISABLE_TIMING: u32 = 2;
        CU_EVENT_RECORD_EXTERNAL: u32 = 1;
        CU_JIT_ERROR_LOG_BUFFER: i32 = 5;
        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: i32 = 6;
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: i32 = 0;
        CU_FUNC_ATTRIBUTE_PTX_VERSION: i32 = 5;
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: i32 = 9;
        CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: i32 = 10;
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: i32 = 11;
        CU_LAUNCH_PARAM_END_AS_INT: usize = 0;
        CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT: usize = 1;
        CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT: usize = 2;
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE: i32 = 2;
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: i32 = 4;
        CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE: i32 = 13;
        CU_STREAM_CAPTURE_STATUS_NONE: i32 = 0;
        CU_STREAM_CAPTURE_STATUS_ACTIVE: i32 = 1;
        CU_STREAM_SET_CAPTURE_DEPENDENCIES: u32 = 1;
        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
        CU_GRAPH_USER_OBJECT_MOVE: u32 = 1;
        CU_GRAPH_NODE_TYPE_KERNEL: i32 = 0;
        CU_GRAPH_NODE_TYPE_MEMCPY: i32 = 1;
        CU_GRAPH_NODE_TYPE_MEMSET: i32 = 2;
        CU_GRAPH_NODE_TYPE_HOST: i32 = 3;
        CU_GRAPH_NODE_TYPE_GRAPH: i32 = 4;
        CU_GRAPH_NODE_TYPE_EMPTY: i32 = 5;
        CU_GRAPH_NODE_TYPE_WAIT_EVENT: i32 = 6;
        CU_GRAPH_NODE_TYPE_EVENT_RECORD: i32 = 7;
        CU_GRAPH_NODE_TYPE_MEM_ALLOC: i32 = 10;
        CU_GRAPH_NODE_TYPE_MEM_FREE: i32 = 11;
        CU_GRAPH_NODE_TYPE_CONDITIONAL: i32 = 13;
        CU_GRAPH_COND_ASSIGN_DEFAULT: u32 = 1;
        CU_GRAPH_COND_TYPE_IF: i32 = 0;
        CU_GRAPH_COND_TYPE_WHILE: i32 = 1;
        CU_GRAPH_COND_TYPE_SWITCH: i32 = 2;
        CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE: i32 = 2;
        CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED: i32 = 3;
        CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED: i32 = 4;
        CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED: i32 = 5;
        CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED: i32 = 2;
        CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED: i32 = 3;
        CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED: i32 = 4;
        CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED: i32 = 5;
        CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED: i32 = 6;
        CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE: i32 = 7;
        CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED: i32 = 8;
    }
    structs {
        CUDA_KERNEL_NODE_PARAMS {
            func: CUfunction, gridDimX: u32, gridDimY: u32, gridDimZ: u32,
            blockDimX: u32, blockDimY: u32, blockDimZ: u32, sharedMemBytes: u32,
            kernelParams: *mut *mut c_void, extra: *mut *mut c_void, kern: CUkernel, ctx: CUcontext,
        }
        CUDA_MEMCPY3D {
            srcXInBytes: usize, srcY: usize, srcZ: usize, srcLOD: usize, srcMemoryType: i32,
            srcHost: usize, srcDevice: CUdeviceptr, srcArray: usize, reserved0: usize,
            srcPitch: usize, srcHeight: usize,
            dstXInBytes: usize, dstY: usize, dstZ: usize, dstLOD: usize, dstMemoryType: i32,
            dstHost: usize, dstDevice: CUdeviceptr, dstArray: usize, reserved1: usize,
            dstPitch: usize, dstHeight: usize,
            WidthInBytes: usize, Height: usize, Depth: usize,
        }
        CUDA_MEMSET_NODE_PARAMS {
            dst: CUdeviceptr, pitch: usize, value: u32, elementSize: u32, width: usize, height: usize,
        }
        CUDA_HOST_NODE_PARAMS { r#fn: CUhostFn, userData: HostPointer }
        CUmemLocation { r#type: i32, id: i32 }
        CUmemAccessDesc { location: CUmemLocation, flags: i32 }
        CUmemPoolProps { allocType: i32, handleTypes: i32, location: CUmemLocation, _rest: [u64; 9] }
        CUDA_MEM_ALLOC_NODE_PARAMS {
            poolProps: CUmemPoolProps, accessDescs: *const CUmemAccessDesc, accessDescCount: usize,
            bytesize: usize, dptr: CUdeviceptr,
        }
        CUDA_CONDITIONAL_NODE_PARAMS {
            handle: CUgraphConditionalHandle, r#type: i32, size: u32, phGraph_out: *mut CUgraph,
            ctx: CUcontext,
        }
        CUgraphNodeParams {
            r#type: CUgraphNodeType, reserved0: [i32; 3], conditional: CUDA_CONDITIONAL_NODE_PARAMS,
            _rest_of_union: [u64; 25], reserved2: i64,
        }
        CUkernelNodeAttrValue { pad: [u64; 8] }
        CUDA_GRAPH_INSTANTIATE_PARAMS {
            flags: u64, hUploadStream: CUstream, hErrNode_out: CUgraphNode, result_out: i32,
        }
        CUgraphExecUpdateResultInfo { result: i32, errorNode: CUgraphNode, errorFromNode: CUgraphNode }
    }
    required {
        cuInit @2000 (u32);
        cuGetErrorName @6000 (Status, *mut *const c_char);
        cuDriverGetVersion @2020 (*mut i32);
        cuDeviceGetCount @2000 (*mut i32);
        cuDeviceGet @2000 (*mut CUdevice, i32);
        cuDeviceGetName @2000 (*mut c_char, i32, CUdevice);
        cuDeviceGetAttribute @2000 (*mut i32, CUdevice_attribute, CUdevice);
        cuDevicePrimaryCtxRetain @7000 (*mut CUcontext, CUdevice);
        cuCtxGetCurrent @4000 (*mut CUcontext);
        cuCtxSetCurrent @4000 (CUcontext);
        cuCtxPushCurrent @4000 (CUcontext);
        cuCtxPopCurrent @4000 (*mut CUcontext);
        cuCtxGetDevice @2000 (*mut CUdevice);
        cuCtxGetId @12000 (CUcontext, *mut u64);

        cuMemAlloc @3020 (*mut CUdeviceptr, usize);
        cuMemFree @3020 (CUdeviceptr);
        cuMemGetInfo @3020 (*mut usize, *mut usize);
        cuMemAllocAsync @11020 (*mut CUdeviceptr, usize, CUstream);
        cuMemFreeAsync @11020 (CUdeviceptr, CUstream);
        cuDeviceGraphMemTrim @11040 (CUdevice);
        cuMemHostAlloc @2020 (*mut HostPointer, usize, u32);
        cuMemHostGetDevicePointer @3020 (*mut CUdeviceptr, HostPointer, u32);
        cuMemFreeHost @2000 (HostPointer);
        cuPointerGetAttributes @7000 (u32, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
        cuMemcpyAsync @4000 (CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemsetD8Async @3020 (CUdeviceptr, u8, usize, CUstream);
        cuMemsetD16Async @3020 (CUdeviceptr, u16, usize, CUstream);
        cuMemsetD32Async @3020 (CUdeviceptr, u32, usize, CUstream);

        cuStreamCreate @2000 (*mut CUstream, u32);
        cuStreamDestroy @4000 (CUstream);
        cuStreamGetCtx @9020 (CUstream, *mut CUcontext);
        cuStreamSynchronize @2000 (CUstream);
        cuStreamQuery @2000 (CUstream);
        cuStreamWaitEvent @3020 (CUstream, CUevent, u32);
        cuLaunchKernel @4000 (
            CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void,
        );
        cuLaunchCooperativeKernel @9000 (
            CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void,
        );
        cuLaunchHostFunc @10000 (CUstream, CUhostFn, HostPointer);

        cuEventCreate @2000 (*mut CUevent, u32);
        cuEventDestroy @4000 (CUevent);
        cuEventRecord @2000 (CUevent, CUstream);
        cuEventRecordWithFlags @11010 (CUevent, CUstream, u32);
        cuEventQuery @2000 (CUevent);
        cuEventSynchronize @2000 (CUevent);
        cuEventElapsedTime @2000 (*mut f32, CUevent, CUevent);

        cuModuleLoadDataEx @2010 (*mut CUmodule, *const c_void, u32, *mut CUjit_option, *mut *mut c_void);
        cuModuleUnload @2000 (CUmodule);
        cuModuleGetFunction @2000 (*mut CUfunction, CUmodule, *const c_char);
        cuModuleGetGlobal @3020 (*mut CUdeviceptr, *mut usize, CUmodule, *const c_char);
        cuLibraryLoadData @12000 (
            *mut CUlibrary, *const c_void, *mut CUjit_option, *mut *mut c_void, u32,
            *mut CUlibraryOption, *mut *mut c_void, u32,
        );
        cuLibraryUnload @12000 (CUlibrary);
        cuLibraryGetKernel @12000 (*mut CUkernel, CUlibrary, *const c_char);
        cuKernelGetFunction @12000 (*mut CUfunction, CUkernel);
        cuFuncGetModule @11000 (*mut CUmodule, CUfunction);
        cuFuncGetAttribute @2020 (*mut i32, CUfunction_attribute, CUfunction);
        cuFuncSetAttribute @9000 (CUfunction, CUfunction_attribute, i32);

        cuStreamBeginCapture @10010 (CUstream, CUstreamCaptureMode);
        cuStreamEndCapture @10000 (CUstream, *mut CUgraph);
        cuStreamGetCaptureInfo @11030 (
            CUstream, *mut CUstreamCaptureStatus, *mut cuuint64_t, *mut CUgraph,
            *mut *const CUgraphNode, *mut usize,
        );
        cuStreamUpdateCaptureDependencies @11030 (CUstream, *mut CUgraphNode, usize, u32);
        cuThreadExchangeStreamCaptureMode @10010 (*mut CUstreamCaptureMode);

        cuGraphCreate @10000 (*mut CUgraph, u32);
        cuGraphDestroy @10000 (CUgraph);
        cuGraphGetNodes @10000 (CUgraph, *mut CUgraphNode, *mut usize);
        cuGraphGetEdges @10000 (CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut usize);
        cuUserObjectCreate @11030 (*mut CUuserObject, HostPointer, CUhostFn, u32, u32);
        cuUserObjectRelease @11030 (CUuserObject, u32);
        cuGraphRetainUserObject @11030 (CUgraph, CUuserObject, u32, u32);

        cuGraphNodeGetType @10000 (CUgraphNode, *mut CUgraphNodeType);
        cuGraphKernelNodeGetParams @12000 (CUgraphNode, *mut CUDA_KERNEL_NODE_PARAMS);
        cuGraphKernelNodeGetAttribute @11000 (CUgraphNode, CUkernelNodeAttrID, *mut CUkernelNodeAttrValue);
        cuGraphKernelNodeSetAttribute @11000 (CUgraphNode, CUkernelNodeAttrID, *const CUkernelNodeAttrValue);
        cuGraphKernelNodeCopyAttributes @11000 (CUgraphNode, CUgraphNode);
        cuGraphMemcpyNodeGetParams @10000 (CUgraphNode, *mut CUDA_MEMCPY3D);
        cuGraphMemsetNodeGetParams @10000 (CUgraphNode, *mut CUDA_MEMSET_NODE_PARAMS);
        cuGraphHostNodeGetParams @10000 (CUgraphNode, *mut CUDA_HOST_NODE_PARAMS);
        cuGraphChildGraphNodeGetGraph @10000 (CUgraphNode, *mut CUgraph);
        cuGraphEventRecordNodeGetEvent @11010 (CUgraphNode, *mut CUevent);
        cuGraphEventWaitNodeGetEvent @11010 (CUgraphNode, *mut CUevent);
        cuGraphMemAllocNodeGetParams @11040 (CUgraphNode, *mut CUDA_MEM_ALLOC_NODE_PARAMS);
        cuGraphMemFreeNodeGetParams @11040 (CUgraphNode, *mut CUdeviceptr);

        cuGraphAddKernelNode @12000 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_KERNEL_NODE_PARAMS,
        );
        cuGraphAddMemcpyNode @10000 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_MEMCPY3D, CUcontext,
        );
        cuGraphAddMemsetNode @10000 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_MEMSET_NODE_PARAMS, CUcontext,
        );
        cuGraphAddHostNode @10000 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_HOST_NODE_PARAMS,
        );
        cuGraphAddChildGraphNode @10000 (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUgraph);
        cuGraphAddEmptyNode @10000 (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize);
        cuGraphAddEventRecordNode @11010 (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUevent);
        cuGraphAddEventWaitNode @11010 (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUevent);
        cuGraphAddMemAllocNode @11040 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *mut CUDA_MEM_ALLOC_NODE_PARAMS,
        );
        cuGraphAddMemFreeNode @11040 (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUdeviceptr);

        cuGraphInstantiateWithParams @12000 (*mut CUgraphExec, CUgraph, *mut CUDA_GRAPH_INSTANTIATE_PARAMS);
        cuGraphExecDestroy @10000 (CUgraphExec);
        cuGraphNodeSetEnabled @11060 (CUgraphExec, CUgraphNode, u32);
        cuGraphUpload @11010 (CUgraphExec, CUstream);
        cuGraphLaunch @10000 (CUgraphExec, CUstream);
        cuGraphExecUpdate @12000 (CUgraphExec, CUgraph, *mut CUgraphExecUpdateResultInfo);
        cuGraphExecKernelNodeSetParams @12000 (CUgraphExec, CUgraphNode, *const CUDA_KERNEL_NODE_PARAMS);
        cuGraphExecMemcpyNodeSetParams @10020 (CUgraphExec, CUgraphNode, *const CUDA_MEMCPY3D, CUcontext);
        cuGraphExecMemsetNodeSetParams @10020 (
            CUgraphExec, CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS, CUcontext,
        );
        cuGraphExecHostNodeSetParams @10020 (CUgraphExec, CUgraphNode, *const CUDA_HOST_NODE_PARAMS);
        cuGraphExecChildGraphNodeSetParams @11010 (CUgraphExec, CUgraphNode, CUgraph);
        cuGraphExecEventRecordNodeSetEvent @11010 (CUgraphExec, CUgraphNode, CUevent);
        cuGraphExecEventWaitNodeSetEvent @11010 (CUgraphExec, CUgraphNode, CUevent);
    }
    optional {
        cuStreamGetGreenCtx @12040 (CUstream, *mut CUgreenCtx);
        cuOccupancyMaxActiveBlocksPerMultiprocessor @6050 (*mut i32, CUfunction, i32, usize);
        cuModuleGetFunctionCount @12040 (*mut u32, CUmodule);
        cuModuleEnumerateFunctions @12040 (*mut CUfunction, u32, CUmodule);
        cuLogsDumpToMemory @12090 (*mut u32, *mut c_char, *mut usize, u32);
        cuFuncGetName @12030 (*mut *const c_char, CUfunction);
        cuFuncGetParamInfo @12040 (CUfunction, usize, *mut usize, *mut usize);
        cuStreamBeginCaptureToGraph @12030 (
            CUstream, CUgraph, *const CUgraphNode, *const CUgraphEdgeData, usize, CUstreamCaptureMode,
        );
        cuStreamGetCaptureInfo_v3 @12030 (
            CUstream, *mut CUstreamCaptureStatus, *mut cuuint64_t, *mut CUgraph,
            *mut *const CUgraphNode, *mut *const CUgraphEdgeData, *mut usize,
        );
        cuGraphGetEdges_v2 @12030 (
            CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut CUgraphEdgeData, *mut usize,
        );
        cuGraphAddDependencies_v2 @12030 (
            CUgraph, *const CUgraphNode, *const CUgraphNode, *const CUgraphEdgeData, usize,
        );
        cuGraphAddNode_v2 @12030 (
            *mut CUgraphNode, CUgraph, *const CUgraphNode, *const CUgraphEdgeData, usize,
            *mut CUgraphNodeParams,
        );
        cuGraphConditionalHandleCreate @12030 (*mut CUgraphConditionalHandle, CUgraph, CUcontext, u32, u32);
    }
}
