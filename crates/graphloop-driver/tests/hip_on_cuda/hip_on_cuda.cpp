// For tests only: the HIP calls that the hip backend makes, forwarded to the CUDA 13 driver and
// NVRTC. Structs, constants and error codes are HIP's own. HIP's faults are not imitated.

#include <cuda.h>
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

namespace {

void* cuda_library() {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

void* nvrtc_library() {
  static void* library = []() -> void* {
    const char* toolkit = std::getenv("GRAPHLOOP_TEST_CUDA");
    const std::string own = toolkit ? std::string(toolkit) + "/lib/" : "";
    for (const std::string& folder : {own, std::string("/usr/local/cuda/lib64/")}) {
      void* found = dlopen((folder + "libnvrtc.so.13").c_str(), RTLD_NOW);
      if (!found) continue;
      // NVRTC opens this by its bare name, which finds it off the search path only if it is loaded.
      int major = 0, minor = 0;
      reinterpret_cast<decltype(&nvrtcVersion)>(dlsym(found, "nvrtcVersion"))(&major, &minor);
      dlopen((folder + "libnvrtc-builtins.so.13." + std::to_string(minor)).c_str(), RTLD_NOW);
      return found;
    }
    std::fprintf(stderr, "hip_on_cuda: %s\n", dlerror());
    return nullptr;
  }();
  return library;
}

// HIP's handles and enumerators have the values of CUDA's, under other types.
template <class To, class From>
To convert(From value) {
  static_assert(sizeof(To) == sizeof(From) || std::is_integral_v<From>);
  return (To)value;
}

template <class Result, class... Parameters, class... Arguments>
Result forward(Result (*function)(Parameters...), Result missing, Arguments... arguments) {
  return function ? function(convert<Parameters>(arguments)...) : missing;
}

// The name is expanded first, to the version of the call that the header declares.
#define QUOTE(name) #name
#define FIND(library, name)                                                              \
  [] {                                                                                   \
    static void* address = library() ? dlsym(library(), QUOTE(name)) : nullptr;          \
    return reinterpret_cast<decltype(&name)>(address);                                   \
  }()
#define RAW(name, ...) forward(FIND(cuda_library, name), CUDA_ERROR_NO_DEVICE, __VA_ARGS__)
#define CU(name, ...) in_context([&] { return RAW(name, __VA_ARGS__); })
#define RTC(name, ...) forward(FIND(nvrtc_library, name), NVRTC_ERROR_INTERNAL_ERROR, __VA_ARGS__)
#define TRY(call) \
  if (auto code = (call)) return code

// The codes that have the same number and meaning on both sides.
#define SHARED_CODES(X)                                                                            \
  X(hipSuccess) X(hipErrorInvalidValue) X(hipErrorOutOfMemory) X(hipErrorNotInitialized)           \
  X(hipErrorDeinitialized) X(hipErrorNoDevice) X(hipErrorInvalidDevice) X(hipErrorInvalidImage)    \
  X(hipErrorInvalidContext) X(hipErrorNoBinaryForGpu) X(hipErrorInvalidKernelFile)                 \
  X(hipErrorInvalidSource) X(hipErrorInvalidHandle) X(hipErrorIllegalState) X(hipErrorNotFound)    \
  X(hipErrorNotReady) X(hipErrorIllegalAddress) X(hipErrorLaunchOutOfResources)                    \
  X(hipErrorLaunchTimeOut) X(hipErrorAssert) X(hipErrorLaunchFailure) X(hipErrorNotSupported)      \
  X(hipErrorStreamCaptureUnsupported) X(hipErrorStreamCaptureInvalidated)                          \
  X(hipErrorStreamCaptureMerge) X(hipErrorStreamCaptureUnmatched) X(hipErrorStreamCaptureUnjoined) \
  X(hipErrorStreamCaptureIsolation) X(hipErrorStreamCaptureImplicit) X(hipErrorCapturedEvent)      \
  X(hipErrorStreamCaptureWrongThread)

thread_local int current_device = 0;
thread_local hipError_t last_error = hipSuccess;

const char* name_of(int code) {
#define NAME(error) \
  if (code == error) return #error;
  SHARED_CODES(NAME)
  return nullptr;
}

hipError_t translate(CUresult code) {
  if (code == CUDA_SUCCESS) return hipSuccess;
  const bool fault = code >= CUDA_ERROR_HARDWARE_STACK_ERROR && code <= CUDA_ERROR_INVALID_PC;
  return last_error = name_of(code) ? hipError_t(code) : fault ? hipErrorLaunchFailure : hipErrorUnknown;
}

// HIP needs no set-up, and has a current device where CUDA has a current context.
CUresult enter() {
  static const CUresult started = RAW(cuInit, 0);
  static std::mutex mutex;
  static CUcontext contexts[64];
  thread_local int entered = -1;
  TRY(started);
  if (entered == current_device) return CUDA_SUCCESS;
  if (current_device < 0 || current_device >= 64) return CUDA_ERROR_INVALID_DEVICE;
  std::lock_guard<std::mutex> lock(mutex);
  if (!contexts[current_device]) {
    TRY(RAW(cuDevicePrimaryCtxRetain, &contexts[current_device], current_device));
  }
  TRY(RAW(cuCtxSetCurrent, contexts[current_device]));
  entered = current_device;
  return CUDA_SUCCESS;
}

template <class Call>
hipError_t in_context(Call call) {
  const CUresult entered = enter();
  return translate(entered ? entered : call());
}

CUcontext context() {
  CUcontext current = nullptr;
  return CU(cuCtxGetCurrent, &current) ? nullptr : current;
}

using Node = hipGraphNode_t;
using Stream = hipStream_t;

}  // namespace

extern "C" {

// Devices.
hipError_t hipRuntimeGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
const char* hipGetErrorName(hipError_t code) { return name_of(code) ? name_of(code) : "hipErrorUnknown"; }
hipError_t hipGetLastError() {
  const hipError_t error = last_error;
  return last_error = hipSuccess, error;
}
hipError_t hipGetDeviceCount(int* count) { return CU(cuDeviceGetCount, count); }
hipError_t hipGetDevice(int* device) { return *device = current_device, translate(enter()); }
hipError_t hipSetDevice(int device) {
  CUdevice found;
  TRY(CU(cuDeviceGet, &found, device));
  return current_device = device, translate(enter());
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* out, int device) {
  *out = {};
  TRY(CU(cuDeviceGetName, out->name, int(sizeof out->name), device));
  TRY(CU(cuDeviceGetAttribute, &out->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  TRY(CU(cuDeviceGetAttribute, &out->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  std::snprintf(out->gcnArchName, sizeof out->gcnArchName, "sm_%d%d", out->major, out->minor);
  TRY(CU(cuDeviceGetAttribute, &out->multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  return CU(cuDeviceGetAttribute, &out->maxThreadsPerMultiProcessor,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  if (attribute != hipDeviceAttributeWallClockRate) return hipErrorInvalidValue;
  return *value = 1000000, hipSuccess;  // %globaltimer counts nanoseconds.
}

// Memory.
hipError_t hipMalloc(void** out, size_t bytes) { return CU(cuMemAlloc, out, bytes); }
hipError_t hipFree(void* address) { return CU(cuMemFree, address); }
hipError_t hipMemGetInfo(size_t* free, size_t* total) { return CU(cuMemGetInfo, free, total); }
hipError_t hipMallocAsync(void** out, size_t bytes, Stream s) { return CU(cuMemAllocAsync, out, bytes, s); }
hipError_t hipFreeAsync(void* address, Stream s) { return CU(cuMemFreeAsync, address, s); }
hipError_t hipHostMalloc(void** out, size_t bytes, unsigned flags) {
  // On AMD GPUs, polling any other kind of memory never ends.
  if (!(flags & hipHostMallocCoherent)) return hipErrorInvalidValue;
  return CU(cuMemHostAlloc, out, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}
hipError_t hipHostGetDevicePointer(void** out, void* host, unsigned flags) {
  return CU(cuMemHostGetDevicePointer, out, host, flags);
}
hipError_t hipHostFree(void* host) { return CU(cuMemFreeHost, host); }
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* out, const void* address) {
  *out = {};
  unsigned type = 0;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void* answers[] = {&type, &out->device, &out->isManaged};
  TRY(CU(cuPointerGetAttributes, 3, asked, answers, address));
  out->type = out->isManaged                 ? hipMemoryTypeManaged
              : type == CU_MEMORYTYPE_HOST   ? hipMemoryTypeHost
              : type == CU_MEMORYTYPE_DEVICE ? hipMemoryTypeDevice
                                             : hipMemoryTypeUnregistered;
  return hipSuccess;
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind, Stream s) {
  return CU(cuMemcpyAsync, to, from, bytes, s);
}
hipError_t hipMemsetD8Async(void* to, unsigned char value, size_t count, Stream s) {
  return CU(cuMemsetD8Async, to, value, count, s);
}
hipError_t hipMemsetD16Async(void* to, unsigned short value, size_t count, Stream s) {
  return CU(cuMemsetD16Async, to, value, count, s);
}
hipError_t hipMemsetD32Async(void* to, int value, size_t count, Stream s) {
  return CU(cuMemsetD32Async, to, value, count, s);
}

// Streams and events.
static_assert(hipStreamNonBlocking == CU_STREAM_NON_BLOCKING && hipEventDisableTiming == CU_EVENT_DISABLE_TIMING);
hipError_t hipStreamCreateWithFlags(Stream* out, unsigned flags) { return CU(cuStreamCreate, out, flags); }
hipError_t hipStreamDestroy(Stream s) { return CU(cuStreamDestroy, s); }
hipError_t hipStreamGetDevice(Stream s, hipDevice_t* device) {
  CUcontext owner;
  TRY(CU(cuStreamGetCtx, s, &owner));
  return CU(cuCtxGetDevice_v2, device, owner);
}
hipError_t hipStreamSynchronize(Stream s) { return CU(cuStreamSynchronize, s); }
hipError_t hipStreamQuery(Stream s) { return CU(cuStreamQuery, s); }
hipError_t hipStreamWaitEvent(Stream s, hipEvent_t e, unsigned flags) { return CU(cuStreamWaitEvent, s, e, flags); }
hipError_t hipLaunchHostFunc(Stream s, hipHostFn_t call, void* data) { return CU(cuLaunchHostFunc, s, call, data); }
hipError_t hipEventCreateWithFlags(hipEvent_t* out, unsigned flags) { return CU(cuEventCreate, out, flags); }
hipError_t hipEventDestroy(hipEvent_t e) { return CU(cuEventDestroy, e); }
hipError_t hipEventRecord(hipEvent_t e, Stream s) { return CU(cuEventRecord, e, s); }
hipError_t hipEventQuery(hipEvent_t e) { return CU(cuEventQuery, e); }
hipError_t hipEventSynchronize(hipEvent_t e) { return CU(cuEventSynchronize, e); }
hipError_t hipEventElapsedTime(float* out, hipEvent_t a, hipEvent_t b) { return CU(cuEventElapsedTime, out, a, b); }

// Modules.
hipError_t hipModuleLoadData(hipModule_t* out, const void* image) { return CU(cuModuleLoadData, out, image); }
hipError_t hipModuleUnload(hipModule_t module) { return CU(cuModuleUnload, module); }
hipError_t hipModuleGetFunction(hipFunction_t* out, hipModule_t module, const char* name) {
  TRY(CU(cuModuleGetFunction, out, module, name));
  // In HIP a kernel may use all shared memory without asking.
  int all, fixed;
  TRY(CU(cuDeviceGetAttribute, &all, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, current_device));
  TRY(CU(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *out));
  return CU(cuFuncSetAttribute, *out, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, all - fixed);
}
hipError_t hipModuleGetGlobal(void** out, size_t* bytes, hipModule_t module, const char* name) {
  return CU(cuModuleGetGlobal, out, bytes, module, name);
}
hipError_t hipFuncGetAttribute(int* out, hipFunction_attribute attribute, hipFunction_t function) {
  return CU(cuFuncGetAttribute, out, attribute, function);
}
hipError_t hipGetFuncBySymbol(hipFunction_t*, const void*) { return hipErrorInvalidValue; }  // There are no stubs.
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                 unsigned by, unsigned bz, unsigned shared, Stream s, void** args, void** extra) {
  if (extra) return hipErrorNotSupported;
  return CU(cuLaunchKernel, function, gx, gy, gz, bx, by, bz, shared, s, args, extra);
}

// Capture.
hipError_t hipStreamBeginCapture(Stream s, hipStreamCaptureMode mode) { return CU(cuStreamBeginCapture, s, mode); }
hipError_t hipStreamEndCapture(Stream s, hipGraph_t* out) { return CU(cuStreamEndCapture, s, out); }
hipError_t hipStreamGetCaptureInfo_v2(Stream s, hipStreamCaptureStatus* status, unsigned long long* id,
                                      hipGraph_t* graph, const Node** nodes, size_t* count) {
  return CU(cuStreamGetCaptureInfo, s, status, id, graph, nodes, nullptr, count);
}
hipError_t hipStreamUpdateCaptureDependencies(Stream s, Node* nodes, size_t count, unsigned flags) {
  return CU(cuStreamUpdateCaptureDependencies, s, nodes, nullptr, count, flags);
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return CU(cuThreadExchangeStreamCaptureMode, mode);
}

// Graphs.
hipError_t hipGraphCreate(hipGraph_t* out, unsigned flags) { return CU(cuGraphCreate, out, flags); }
hipError_t hipGraphDestroy(hipGraph_t g) { return CU(cuGraphDestroy, g); }
hipError_t hipGraphClone(hipGraph_t* out, hipGraph_t g) { return CU(cuGraphClone, out, g); }
hipError_t hipGraphNodeFindInClone(Node* out, Node n, hipGraph_t g) { return CU(cuGraphNodeFindInClone, out, n, g); }
hipError_t hipGraphDestroyNode(Node n) { return CU(cuGraphDestroyNode, n); }
hipError_t hipGraphGetNodes(hipGraph_t g, Node* out, size_t* count) { return CU(cuGraphGetNodes, g, out, count); }
hipError_t hipGraphGetEdges(hipGraph_t g, Node* from, Node* to, size_t* count) {
  return CU(cuGraphGetEdges, g, from, to, nullptr, count);
}
hipError_t hipUserObjectCreate(hipUserObject_t* out, void* data, hipHostFn_t destroy, unsigned count, unsigned flags) {
  return CU(cuUserObjectCreate, out, data, destroy, count, flags);
}
hipError_t hipUserObjectRelease(hipUserObject_t o, unsigned count) { return CU(cuUserObjectRelease, o, count); }
hipError_t hipGraphRetainUserObject(hipGraph_t g, hipUserObject_t o, unsigned count, unsigned flags) {
  return CU(cuGraphRetainUserObject, g, o, count, flags);
}
hipError_t hipGraphInstantiate(hipGraphExec_t* out, hipGraph_t g, Node* at_fault, char*, size_t) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params = {};
  const hipError_t code = CU(cuGraphInstantiateWithParams, out, g, &params);
  if (at_fault) *at_fault = Node(params.hErrNode_out);
  return code;
}
hipError_t hipGraphExecDestroy(hipGraphExec_t exec) { return CU(cuGraphExecDestroy, exec); }
hipError_t hipGraphUpload(hipGraphExec_t exec, Stream s) { return CU(cuGraphUpload, exec, s); }
hipError_t hipGraphLaunch(hipGraphExec_t exec, Stream s) { return CU(cuGraphLaunch, exec, s); }

// Reading nodes.
hipError_t hipGraphNodeGetType(Node n, hipGraphNodeType* type) {
  TRY(CU(cuGraphNodeGetType, n, type));
  return *type > hipGraphNodeTypeMemFree ? hipErrorNotSupported : hipSuccess;  // The numbers part here.
}
hipError_t hipGraphKernelNodeGetParams(Node n, hipKernelNodeParams* out) {
  CUDA_KERNEL_NODE_PARAMS p = {};
  TRY(CU(cuGraphKernelNodeGetParams, n, &p));
  out->func = p.func, out->kernelParams = p.kernelParams, out->extra = p.extra;
  out->gridDim = dim3(p.gridDimX, p.gridDimY, p.gridDimZ);
  out->blockDim = dim3(p.blockDimX, p.blockDimY, p.blockDimZ);
  return out->sharedMemBytes = p.sharedMemBytes, hipSuccess;
}
hipError_t hipGraphKernelNodeGetAttribute(Node n, hipKernelNodeAttrID attribute, hipKernelNodeAttrValue* out) {
  if (attribute != hipKernelNodeAttributeCooperative) return hipErrorInvalidValue;
  CUkernelNodeAttrValue value = {};
  TRY(CU(cuGraphKernelNodeGetAttribute, n, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value));
  return out->cooperative = value.cooperative, hipSuccess;
}
hipError_t hipGraphKernelNodeCopyAttributes(Node from, Node to) { return CU(cuGraphKernelNodeCopyAttributes, to, from); }
hipError_t hipGraphMemsetNodeGetParams(Node n, hipMemsetParams* out) {
  CUDA_MEMSET_NODE_PARAMS p = {};
  TRY(CU(cuGraphMemsetNodeGetParams, n, &p));
  out->dst = reinterpret_cast<void*>(p.dst), out->value = p.value, out->elementSize = p.elementSize;
  out->width = p.width, out->height = p.height, out->pitch = p.pitch;
  return hipSuccess;
}
hipError_t hipGraphHostNodeGetParams(Node n, hipHostNodeParams* out) {
  CUDA_HOST_NODE_PARAMS p = {};
  TRY(CU(cuGraphHostNodeGetParams, n, &p));
  return out->fn = p.fn, out->userData = p.userData, hipSuccess;
}
hipError_t hipGraphChildGraphNodeGetGraph(Node n, hipGraph_t* out) { return CU(cuGraphChildGraphNodeGetGraph, n, out); }
hipError_t hipGraphEventRecordNodeGetEvent(Node n, hipEvent_t* out) { return CU(cuGraphEventRecordNodeGetEvent, n, out); }
hipError_t hipGraphEventWaitNodeGetEvent(Node n, hipEvent_t* out) { return CU(cuGraphEventWaitNodeGetEvent, n, out); }
hipError_t hipGraphMemAllocNodeGetParams(Node n, hipMemAllocNodeParams* out) {
  CUDA_MEM_ALLOC_NODE_PARAMS p = {};
  TRY(CU(cuGraphMemAllocNodeGetParams, n, &p));
  return *out = {}, out->bytesize = p.bytesize, out->dptr = reinterpret_cast<void*>(p.dptr), hipSuccess;
}
hipError_t hipGraphMemFreeNodeGetParams(Node n, void* out) { return CU(cuGraphMemFreeNodeGetParams, n, out); }

// Adding nodes.
#define PLACE Node *out, hipGraph_t graph, const Node *after, size_t count
#define ADD(name, ...) CU(name, out, graph, after, count, __VA_ARGS__)
static CUDA_KERNEL_NODE_PARAMS for_cuda(const hipKernelNodeParams* given) {
  CUDA_KERNEL_NODE_PARAMS p = {};
  p.func = CUfunction(given->func), p.kernelParams = given->kernelParams, p.sharedMemBytes = given->sharedMemBytes;
  p.gridDimX = given->gridDim.x, p.gridDimY = given->gridDim.y, p.gridDimZ = given->gridDim.z;
  p.blockDimX = given->blockDim.x, p.blockDimY = given->blockDim.y, p.blockDimZ = given->blockDim.z;
  return p;
}
hipError_t hipGraphAddKernelNode(PLACE, const hipKernelNodeParams* given) {
  const CUDA_KERNEL_NODE_PARAMS p = for_cuda(given);
  return given->extra ? hipErrorNotSupported : ADD(cuGraphAddKernelNode, &p);
}
hipError_t hipGraphKernelNodeSetParams(Node n, const hipKernelNodeParams* given) {
  const CUDA_KERNEL_NODE_PARAMS p = for_cuda(given);
  return given->extra ? hipErrorNotSupported : CU(cuGraphKernelNodeSetParams, n, &p);
}
hipError_t hipGraphAddMemcpyNode1D(PLACE, void* to, const void* from, size_t bytes, hipMemcpyKind) {
  hipPointerAttribute_t source, target;
  TRY(hipPointerGetAttributes(&source, from));
  TRY(hipPointerGetAttributes(&target, to));
  CUDA_MEMCPY3D p = {};
  p.srcMemoryType = source.type == hipMemoryTypeUnregistered ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_UNIFIED;
  p.dstMemoryType = target.type == hipMemoryTypeUnregistered ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_UNIFIED;
  p.srcHost = from, p.srcDevice = CUdeviceptr(from), p.dstHost = to, p.dstDevice = CUdeviceptr(to);
  p.WidthInBytes = bytes, p.Height = p.Depth = 1;
  return ADD(cuGraphAddMemcpyNode, &p, context());
}
hipError_t hipGraphAddMemsetNode(PLACE, const hipMemsetParams* given) {
  CUDA_MEMSET_NODE_PARAMS p = {};
  p.dst = CUdeviceptr(given->dst), p.value = given->value, p.elementSize = given->elementSize;
  p.width = given->width, p.height = given->height, p.pitch = given->pitch;
  return ADD(cuGraphAddMemsetNode, &p, context());
}
hipError_t hipGraphAddHostNode(PLACE, const hipHostNodeParams* given) {
  const CUDA_HOST_NODE_PARAMS p = {given->fn, given->userData};
  return ADD(cuGraphAddHostNode, &p);
}
hipError_t hipGraphAddChildGraphNode(PLACE, hipGraph_t child) { return ADD(cuGraphAddChildGraphNode, child); }
hipError_t hipGraphAddEmptyNode(PLACE) { return CU(cuGraphAddEmptyNode, out, graph, after, count); }
hipError_t hipGraphAddEventRecordNode(PLACE, hipEvent_t e) { return ADD(cuGraphAddEventRecordNode, e); }
hipError_t hipGraphAddEventWaitNode(PLACE, hipEvent_t e) { return ADD(cuGraphAddEventWaitNode, e); }

// hiprtc, whose result codes are NVRTC's.
const char* hiprtcGetErrorString(nvrtcResult code) {
  return code == NVRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION" : "HIPRTC_ERROR_INTERNAL_ERROR";
}
nvrtcResult hiprtcVersion(int* major, int* minor) { return RTC(nvrtcVersion, major, minor); }
nvrtcResult hiprtcCreateProgram(nvrtcProgram* out, const char* source, const char* name, int count,
                                const char** headers, const char** names) {
  return RTC(nvrtcCreateProgram, out, source, name, count, headers, names);
}
nvrtcResult hiprtcDestroyProgram(nvrtcProgram* p) { return RTC(nvrtcDestroyProgram, p); }
nvrtcResult hiprtcCompileProgram(nvrtcProgram p, int count, const char** given) {
  const std::string target = "--offload-arch";
  std::vector<std::string> texts(given, given + count);
  std::vector<const char*> options;
  for (std::string& text : texts) {
    if (text.rfind(target, 0) == 0) text.replace(0, target.size(), "--gpu-architecture");
    options.push_back(text.c_str());
  }
  return RTC(nvrtcCompileProgram, p, count, options.data());
}
nvrtcResult hiprtcGetProgramLogSize(nvrtcProgram p, size_t* out) { return RTC(nvrtcGetProgramLogSize, p, out); }
nvrtcResult hiprtcGetProgramLog(nvrtcProgram p, char* out) { return RTC(nvrtcGetProgramLog, p, out); }
nvrtcResult hiprtcGetCodeSize(nvrtcProgram p, size_t* out) { return RTC(nvrtcGetCUBINSize, p, out); }
nvrtcResult hiprtcGetCode(nvrtcProgram p, char* out) { return RTC(nvrtcGetCUBIN, p, out); }

}  // extern "C"
