// The table through which libgraphloop calls the runtime that this file is compiled against.
//
// All is static, since the choice of default stream gives each file its own calls.

#pragma once

#include <vector>

#include "library.h"
#include "types.h"

namespace graphloop {
namespace compat {

// Edge data came as a suffix in CUDA 12.3 and as the only form in 13.0, and a version number does
// not say which a toolkit has. So each call below takes the highest-ranked form that compiles.
template <int N> struct Rank : Rank<N - 1> {};
template <> struct Rank<0> {};
typedef Rank<3> Best;

#define GRAPHLOOP_FORM(rank, name, ...)                                                   \
  template <class Handle>                                                                 \
  static inline auto name(Rank<rank>, Handle handle, GRAPHLOOP_PARAMETERS)                \
      -> decltype(__VA_ARGS__) {                                                          \
    return (void)data, __VA_ARGS__;                                                       \
  }

#define GRAPHLOOP_PARAMETERS Node* from, Node* to, EdgeData* data, size_t* count
GRAPHLOOP_FORM(2, get_edges, GRAPHLOOP_RT(GraphGetEdges)(handle, from, to, data, count))
GRAPHLOOP_FORM(1, get_edges, GRAPHLOOP_RT(GraphGetEdges_v2)(handle, from, to, data, count))
GRAPHLOOP_FORM(0, get_edges, GRAPHLOOP_RT(GraphGetEdges)(handle, from, to, count))
#undef GRAPHLOOP_PARAMETERS

#define GRAPHLOOP_PARAMETERS const Node* from, const Node* to, const EdgeData* data
GRAPHLOOP_FORM(1, add_edge, GRAPHLOOP_RT(GraphAddDependencies)(handle, from, to, data, 1))
GRAPHLOOP_FORM(0, add_edge, GRAPHLOOP_RT(GraphAddDependencies)(handle, from, to, 1))
#undef GRAPHLOOP_PARAMETERS

#define GRAPHLOOP_PARAMETERS \
  Node* node, const Node* after, const EdgeData* data, size_t count, PlainParams* params
GRAPHLOOP_FORM(2, add_node, GRAPHLOOP_RT(GraphAddNode)(node, handle, after, data, count, params))
GRAPHLOOP_FORM(1, add_node, GRAPHLOOP_RT(GraphAddNode_v2)(node, handle, after, data, count, params))
GRAPHLOOP_FORM(0, add_node, GRAPHLOOP_RT(GraphAddNode)(node, handle, after, count, params))
#undef GRAPHLOOP_PARAMETERS

#define GRAPHLOOP_PARAMETERS Node* after, const EdgeData* data, size_t count, unsigned int flags
GRAPHLOOP_FORM(2, set_frontier,
               GRAPHLOOP_RT(StreamUpdateCaptureDependencies)(handle, after, data, count, flags))
GRAPHLOOP_FORM(1, set_frontier,
               GRAPHLOOP_RT(StreamUpdateCaptureDependencies_v2)(handle, after, data, count, flags))
GRAPHLOOP_FORM(0, set_frontier,
               GRAPHLOOP_RT(StreamUpdateCaptureDependencies)(handle, after, count, flags))
#undef GRAPHLOOP_PARAMETERS

#define GRAPHLOOP_PARAMETERS                                                       \
  CaptureStatus* status, unsigned long long* id, Graph* graph, const Node** after, \
      const EdgeData** data, size_t* count
GRAPHLOOP_FORM(3, capture_info,
               GRAPHLOOP_RT(StreamGetCaptureInfo)(handle, status, id, graph, after, data, count))
GRAPHLOOP_FORM(2, capture_info,
               GRAPHLOOP_RT(StreamGetCaptureInfo_v3)(handle, status, id, graph, after, data, count))
GRAPHLOOP_FORM(1, capture_info,
               GRAPHLOOP_RT(StreamGetCaptureInfo)(handle, status, id, graph, after, count))
GRAPHLOOP_FORM(0, capture_info,
               GRAPHLOOP_RT(StreamGetCaptureInfo_v2)(handle, status, id, graph, after, count))
#undef GRAPHLOOP_PARAMETERS
#undef GRAPHLOOP_FORM

// SCALE may lack this call.
template <class Mode>
static inline auto swap_mode(Rank<1>, Mode* mode)
    -> decltype(GRAPHLOOP_RT(ThreadExchangeStreamCaptureMode)(mode)) {
  return GRAPHLOOP_RT(ThreadExchangeStreamCaptureMode)(mode);
}

template <class Mode>
static inline Error swap_mode(Rank<0>, Mode*) { return success; }

// Converts between the runtime's handles and the library's, which are all `void*`.
struct Raw {
  const void* pointer;
  template <class T> operator T*() const { return static_cast<T*>(const_cast<void*>(pointer)); }
};

static inline Raw raw(const void* pointer) { return Raw{pointer}; }

static inline graphloop_compat_runtime make_runtime() {
  graphloop_compat_runtime r = {};
  r.size = sizeof r;
#ifdef GRAPHLOOP_ON_HIP
  r.is_hip = 1;
#endif
  r.error_name = [](int code) { return GRAPHLOOP_RT(GetErrorName)(Error(code)); };
  r.device = [](int* ordinal) -> int { return GRAPHLOOP_RT(GetDevice)(ordinal); };
  r.alloc_mapped = [](size_t bytes, void** host, void** device) -> int {
#ifdef GRAPHLOOP_ON_HIP
    const unsigned int flags = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;
    const Error error = hipHostMalloc(host, bytes, flags);
#else
    const Error error = cudaHostAlloc(host, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
#endif
    return error != success ? error : GRAPHLOOP_RT(HostGetDevicePointer)(device, *host, 0);
  };

// An entry that only converts its arguments.
#define GRAPHLOOP_ENTRY(entry, parameters, name, ...) \
  r.entry = [] parameters -> int { return GRAPHLOOP_RT(name)(__VA_ARGS__); }
  GRAPHLOOP_ENTRY(stream_synchronize, (void* s), StreamSynchronize, Stream(s));
  GRAPHLOOP_ENTRY(stream_wait, (void* s, void* e), StreamWaitEvent, Stream(s), Event(e), 0);
  GRAPHLOOP_ENTRY(event_create, (void** e), EventCreateWithFlags, reinterpret_cast<Event*>(e),
                  GRAPHLOOP_RT(EventDisableTiming));
  GRAPHLOOP_ENTRY(event_destroy, (void* e), EventDestroy, Event(e));
  GRAPHLOOP_ENTRY(event_record, (void* e, void* s), EventRecord, Event(e), Stream(s));
  GRAPHLOOP_ENTRY(event_synchronize, (void* e), EventSynchronize, Event(e));
  GRAPHLOOP_ENTRY(capture_end, (void* s, void** g), StreamEndCapture, Stream(s), raw(g));
  GRAPHLOOP_ENTRY(graph_create, (void** g), GraphCreate, raw(g), 0);
  GRAPHLOOP_ENTRY(graph_destroy, (void* g), GraphDestroy, Graph(g));
  GRAPHLOOP_ENTRY(graph_clone, (void** clone, void* g), GraphClone, raw(clone), Graph(g));
  GRAPHLOOP_ENTRY(graph_nodes, (void* g, void** n, size_t* count), GraphGetNodes, Graph(g), raw(n),
                  count);
  GRAPHLOOP_ENTRY(add_empty, (void** n, void* g), GraphAddEmptyNode, raw(n), Graph(g), nullptr, 0);
  GRAPHLOOP_ENTRY(add_child, (void** n, void* g, void* const* after, size_t count, void* child),
                  GraphAddChildGraphNode, raw(n), Graph(g), raw(after), count, Graph(child));
  GRAPHLOOP_ENTRY(node_type, (void* n, int* type), GraphNodeGetType, Node(n), raw(type));
  GRAPHLOOP_ENTRY(node_child, (void* n, void** g), GraphChildGraphNodeGetGraph, Node(n), raw(g));
  GRAPHLOOP_ENTRY(node_in_clone, (void** found, void* n, void* clone), GraphNodeFindInClone,
                  raw(found), Node(n), Graph(clone));
  GRAPHLOOP_ENTRY(node_destroy, (void* n), GraphDestroyNode, Node(n));
  GRAPHLOOP_ENTRY(instantiate, (void** x, void* g, unsigned long long flags),
                  GraphInstantiateWithFlags, raw(x), Graph(g), flags);
  GRAPHLOOP_ENTRY(exec_destroy, (void* x), GraphExecDestroy, Exec(x));
  GRAPHLOOP_ENTRY(exec_launch, (void* x, void* s), GraphLaunch, Exec(x), Stream(s));
#undef GRAPHLOOP_ENTRY

  r.event_query = [](void* event) -> int {
    // Some runtimes keep "not ready" as the last error, which the program would take for its own.
    const bool was_clear = GRAPHLOOP_RT(PeekAtLastError)() == success;
    const Error error = GRAPHLOOP_RT(EventQuery)(Event(event));
    if (was_clear && error == GRAPHLOOP_RT(ErrorNotReady)) (void)GRAPHLOOP_RT(GetLastError)();
    return error;
  };
  r.swap_capture_mode = [](int* mode) -> int {
    return swap_mode(Best(), reinterpret_cast<CaptureMode*>(mode));
  };
  r.capture_info = [](void* stream, int* status, void** graph) -> int {
    return capture_info(Best(), Stream(stream), raw(status), nullptr, raw(graph), nullptr, nullptr,
                        nullptr);
  };
  r.graph_edges = [](void* graph, void** from, void** to, size_t* count) -> int {
    // A runtime refuses to list annotated edges without their annotations.
    std::vector<EdgeData> data(from ? *count : 0);
    return get_edges(Best(), Graph(graph), raw(from), raw(to), from ? data.data() : nullptr, count);
  };
  r.add_host = [](void** node, void* graph, void (*function)(void*)) -> int {
    GRAPHLOOP_RT(HostNodeParams) params = {};
    params.fn = function;
    return GRAPHLOOP_RT(GraphAddHostNode)(raw(node), Graph(graph), nullptr, 0, &params);
  };
  r.add_edge = [](void* graph, void* from, void* to) -> int {
    const Node ends[] = {Node(from), Node(to)};
    return add_edge(Best(), Graph(graph), &ends[0], &ends[1], nullptr);
  };
  r.copy_enabled = [](void* to_exec, void* to, void* from_exec, void* from) -> int {
    unsigned int enabled = 1;
    const Error error = GRAPHLOOP_RT(GraphNodeGetEnabled)(Exec(from_exec), Node(from), &enabled);
    if (error != success || enabled) return error;
    return GRAPHLOOP_RT(GraphNodeSetEnabled)(Exec(to_exec), Node(to), 0);
  };
  return r;
}

static inline const graphloop_compat_runtime* runtime() {
  static const graphloop_compat_runtime table = make_runtime();
  return &table;
}

// The stream that this file means, under a name that means it in every file.
static inline void* named(Stream stream) {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
  if (!stream) return GRAPHLOOP_RT(StreamPerThread);
#endif
  return stream;
}

// The library's answer as the runtime's.
static inline Error answer(int code) {
  // The runtime's last error can only be set by making it fail, and only to this code.
  if (code == invalid_value) return GRAPHLOOP_RT(GraphCreate)(nullptr, 0);
  return Error(code);
}

}  // namespace compat
}  // namespace graphloop
