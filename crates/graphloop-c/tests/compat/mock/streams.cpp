// The mock runtime's errors, memory, streams, events and captures.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "mock.h"

using namespace mock;

std::recursive_mutex mock::mutex;
std::atomic<long> mock::calls_until_fault{-1}, mock::alive{0};

namespace {

struct Capture {
  cudaGraph_t graph;
  bool owns_graph;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool is_broken = false;
};

// The end of a stream's work, which an event copies.
struct Point {
  std::shared_ptr<Task> last;
  std::shared_ptr<Capture> capture;
  std::vector<cudaGraphNode_t> frontier;
};

struct Event : Counted {
  Point point;
};

thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
std::map<const void*, Point> streams;
std::vector<void*> mapped;

Point& end_of(cudaStream_t stream) {
  return streams[stream == cudaStreamPerThread ? static_cast<void*>(&thread_mode) : stream];
}

Point& point_of(cudaEvent_t event) { return reinterpret_cast<Event*>(event)->point; }

cudaError_t wait_for(const Point& point) {
  if (const cudaError_t error = check_unsafe_call()) return error;
  if (point.last) point.last->finish();
  return cudaSuccess;
}

cudaError_t submit(cudaStream_t stream, cudaGraphNodeType type, Work work) {
  Point& end = end_of(stream);
  if (!end.capture) return enqueue(stream, work), cudaSuccess;
  cudaGraphNode_t node;
  const cudaError_t error =
      add(&node, end.capture->graph, end.frontier.data(), end.frontier.size(), type, work);
  if (error == cudaSuccess) end.frontier = {node};
  return error;
}

cudaError_t begin(cudaStream_t stream, Capture capture, const cudaGraphNode_t* after,
                  size_t count) {
  Point& end = end_of(stream);
  if (end.capture) return fail(cudaErrorIllegalState);
  if (capture.owns_graph)
    if (const cudaError_t error = cudaGraphCreate(&capture.graph, 0)) return error;
  end.capture = std::make_shared<Capture>(capture);
  end.frontier.assign(after, after + count);
  return cudaSuccess;
}

cudaError_t describe(cudaStream_t stream, cudaStreamCaptureStatus* status, cudaGraph_t* graph,
                     const cudaGraphNode_t** frontier, size_t* count) {
  ENTER;
  const Point& end = end_of(stream);
  *status = !end.capture             ? cudaStreamCaptureStatusNone
            : end.capture->is_broken ? cudaStreamCaptureStatusInvalidated
                                     : cudaStreamCaptureStatusActive;
  if (graph && end.capture) *graph = end.capture->graph;
  if (frontier) *frontier = end.frontier.data();
  if (count) *count = end.frontier.size();
  return cudaSuccess;
}

cudaError_t set_frontier(cudaStream_t stream, cudaGraphNode_t* nodes, size_t count,
                         unsigned flags) {
  ENTER;
  Point& end = end_of(stream);
  if (!end.capture) return fail(cudaErrorIllegalState);
  if (flags == cudaStreamSetCaptureDependencies) end.frontier.clear();
  end.frontier.insert(end.frontier.end(), nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t allocate_mapped(void** memory, size_t bytes) {
  ENTER;
  if (const cudaError_t error = check_unsafe_call()) return error;
  mapped.push_back(*memory = std::memset(std::malloc(bytes), 0xa5, bytes));
  return cudaSuccess;
}

}  // namespace

cudaError_t mock::fail(cudaError_t error) { return last_error = error; }

cudaError_t mock::check_unsafe_call() {
  cudaError_t error = cudaSuccess;
  for (const auto& stream : streams) {
    Capture* const capture = stream.second.capture.get();
    if (!capture || thread_mode == cudaStreamCaptureModeRelaxed) continue;
    const bool is_ours = capture->thread == std::this_thread::get_id();
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        (capture->mode == cudaStreamCaptureModeThreadLocal && is_ours)) {
      capture->is_broken = true;
      error = fail(cudaErrorStreamCaptureUnsupported);
    }
  }
  return error;
}

void Task::finish() {
  for (const auto& task : std::exchange(after, {}))
    if (task) task->finish();
  if (work) std::exchange(work, nullptr)();
}

std::shared_ptr<Task> mock::enqueue(cudaStream_t stream, Work work, std::shared_ptr<Task> also) {
  std::shared_ptr<Task>& last = end_of(stream).last;
  return last = std::make_shared<Task>(Task{{last, also}, work});
}

bool mock::breaks_capture(cudaStream_t stream) {
  Capture* const capture = end_of(stream).capture.get();
  return capture && (capture->is_broken = true);
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t) { return "an error of the mock runtime"; }

cudaError_t cudaGetDevice(int* device) {
  ENTER;
  return *device = 0, cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  LOCK;
  // Backwards, so that streams with no order between them do not run as they were made.
  for (auto stream = streams.rbegin(); stream != streams.rend(); ++stream)
    if (const cudaError_t error = wait_for(stream->second)) return error;
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  LOCK;
  for (void* memory : std::exchange(mapped, {})) std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return *memory = std::malloc(bytes), cudaSuccess;
}
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return std::memset(to, value, bytes), cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return copy(to, from, bytes)(), cudaSuccess;
}

#ifdef __HIP_PLATFORM_AMD__
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned flags) {
  NEED(flags & hipHostMallocCoherent);
  return allocate_mapped(memory, bytes);
}
#else
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return allocate_mapped(memory, bytes);
}
#endif

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  return *device = host, cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  static size_t next = 0x1000;
  return *stream = reinterpret_cast<cudaStream_t>(next += 16), cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  LOCK;
  return streams.erase(stream), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ENTER;
  return breaks_capture(stream) ? fail(cudaErrorStreamCaptureUnsupported)
                                : wait_for(end_of(stream));
}

cudaError_t cudaLaunchKernel(const void* function, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  ENTER;
  return submit(stream, cudaGraphNodeTypeKernel, kernel(function, arguments));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  ENTER;
  return submit(stream, cudaGraphNodeTypeMemcpy, copy(to, from, bytes));
}

cudaError_t cudaMallocAsync(void** memory, size_t, cudaStream_t stream) {
  ENTER;
  return *memory = nullptr, submit(stream, cudaGraphNodeTypeMemAlloc, {});
}

cudaError_t cudaFreeAsync(void*, cudaStream_t stream) {
  ENTER;
  return submit(stream, cudaGraphNodeTypeMemFree, {});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  ENTER;
  return *event = reinterpret_cast<cudaEvent_t>(new Event), cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  LOCK;
  return delete reinterpret_cast<Event*>(event), cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ENTER;
  return point_of(event) = end_of(stream), cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ENTER;
  return wait_for(point_of(event));
}

// As in some releases of HIP, "not ready" counts as the last error.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  ENTER;
  if (const cudaError_t error = check_unsafe_call()) return error;
  const Task* const last = point_of(event).last.get();
  return last && !last->after.empty() ? fail(cudaErrorNotReady) : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  ENTER;
  Point &end = end_of(stream), &point = point_of(event);
  if (!point.capture) return enqueue(stream, {}, point.last), cudaSuccess;
  end.capture = point.capture;
  for (const cudaGraphNode_t node : point.frontier)
    if (!std::count(end.frontier.begin(), end.frontier.end(), node)) end.frontier.push_back(node);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, thread_mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  ENTER;
  return begin(stream, {nullptr, true, mode}, nullptr, 0);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  LOCK;
  const std::shared_ptr<Capture> capture = end_of(stream).capture;
  if (!capture) return fail(cudaErrorIllegalState);
  NEED(graph || !capture->owns_graph);
  for (auto& each : streams)
    if (each.second.capture == capture) each.second = {each.second.last, nullptr, {}};
  if (graph) *graph = capture->is_broken ? nullptr : capture->graph;
  // Also a graph that the capture did not make, as CUDA does.
  if (capture->is_broken) (void)cudaGraphDestroy(capture->graph);
  return capture->is_broken ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

#if MOCK_VERSION == 0 || MOCK_VERSION >= 12030
cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                          const cudaGraphNode_t* after, const cudaGraphEdgeData*,
                                          size_t count, cudaStreamCaptureMode mode) {
  ENTER;
  return begin(stream, {graph, false, mode}, after, count);
}
#endif

#if MOCK_VERSION >= 12030
cudaError_t WITH_EDGE_DATA(cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v3)(
    cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*, cudaGraph_t* graph,
    const cudaGraphNode_t** frontier, const cudaGraphEdgeData**, size_t* count) {
  return describe(stream, status, graph, frontier, count);
}

cudaError_t WITH_EDGE_DATA(cudaStreamUpdateCaptureDependencies,
                           cudaStreamUpdateCaptureDependencies_v2)(cudaStream_t stream,
                                                                   cudaGraphNode_t* nodes,
                                                                   const cudaGraphEdgeData*,
                                                                   size_t count, unsigned flags) {
  return set_frontier(stream, nodes, count, flags);
}
#else
cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long*, cudaGraph_t* graph,
                                        const cudaGraphNode_t** frontier, size_t* count) {
  return describe(stream, status, graph, frontier, count);
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                size_t count, unsigned flags) {
  return set_frontier(stream, nodes, count, flags);
}
#endif

// The forms for a file whose default stream is the thread's.
#ifdef __HIP_PLATFORM_AMD__
#define PER_THREAD(name) name##_spt
#else
#define PER_THREAD(name) name##_ptsz
#endif
#define OWN(stream) (stream ? stream : cudaStreamPerThread)

cudaError_t PER_THREAD(cudaStreamSynchronize)(cudaStream_t stream) {
  return cudaStreamSynchronize(OWN(stream));
}

cudaError_t PER_THREAD(cudaStreamWaitEvent)(cudaStream_t stream, cudaEvent_t event,
                                            unsigned flags) {
  return cudaStreamWaitEvent(OWN(stream), event, flags);
}

cudaError_t PER_THREAD(cudaEventRecord)(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecord(event, OWN(stream));
}

cudaError_t PER_THREAD(cudaStreamEndCapture)(cudaStream_t stream, cudaGraph_t* graph) {
  return cudaStreamEndCapture(OWN(stream), graph);
}

cudaError_t PER_THREAD(cudaGraphLaunch)(cudaGraphExec_t exec, cudaStream_t stream) {
  return cudaGraphLaunch(exec, OWN(stream));
}

#if MOCK_VERSION >= 12030
cudaError_t WITH_EDGE_DATA(cudaStreamGetCaptureInfo_ptsz, cudaStreamGetCaptureInfo_v3_ptsz)(
    cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*, cudaGraph_t* graph,
    const cudaGraphNode_t** frontier, const cudaGraphEdgeData**, size_t* count) {
#else
cudaError_t PER_THREAD(cudaStreamGetCaptureInfo_v2)(cudaStream_t stream,
                                                    cudaStreamCaptureStatus* status,
                                                    unsigned long long*, cudaGraph_t* graph,
                                                    const cudaGraphNode_t** frontier,
                                                    size_t* count) {
#endif
  return describe(OWN(stream), status, graph, frontier, count);
}

}  // extern "C"
