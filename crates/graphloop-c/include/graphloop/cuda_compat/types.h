// The types of the conditional-node interface. They stand in for the toolkit's, if it has any.

#pragma once

#include <stddef.h>
#include <string.h>

// The address of a word of mapped host memory, so any kernel can set it with no symbol to link.
typedef unsigned long long graphloop_GraphConditionalHandle;

enum graphloop_GraphConditionalHandleFlags { graphloop_GraphCondAssignDefault = 1 };

enum graphloop_GraphConditionalNodeType {
  graphloop_GraphCondTypeIf = 0,
  graphloop_GraphCondTypeWhile = 1,
  graphloop_GraphCondTypeSwitch = 2
};

struct graphloop_ConditionalNodeParams {
  graphloop_GraphConditionalHandle handle;
  graphloop_GraphConditionalNodeType type;
  unsigned int size;
  GRAPHLOOP_RT(Graph_t)* phGraph_out;
};

#if defined(GRAPHLOOP_ON_HIP)
// HIP has given CUDA's number to another type.
constexpr hipGraphNodeType graphloop_GraphNodeTypeConditional = hipGraphNodeTypeCount;
#elif defined(GRAPHLOOP_ON_OLD_CUDA)
constexpr cudaGraphNodeType graphloop_GraphNodeTypeConditional = cudaGraphNodeType(13);
#else
constexpr cudaGraphNodeType graphloop_GraphNodeTypeConditional = cudaGraphNodeTypeConditional;
#endif

#ifdef GRAPHLOOP_ON_OLD_CUDA
// These toolkits have only ordinary edges, which satisfy every other kind.
struct cudaGraphEdgeData {
  unsigned char from_port, to_port, type, reserved[5];
};
#endif

namespace graphloop {
namespace compat {

typedef GRAPHLOOP_RT(Error_t) Error;
typedef GRAPHLOOP_RT(Event_t) Event;
typedef GRAPHLOOP_RT(Stream_t) Stream;
typedef GRAPHLOOP_RT(StreamCaptureMode) CaptureMode;
typedef GRAPHLOOP_RT(StreamCaptureStatus) CaptureStatus;
typedef GRAPHLOOP_RT(Graph_t) Graph;
typedef GRAPHLOOP_RT(GraphNode_t) Node;
typedef GRAPHLOOP_RT(GraphNodeType) NodeType;
typedef GRAPHLOOP_RT(GraphEdgeData) EdgeData;
typedef GRAPHLOOP_RT(GraphExec_t) Exec;

constexpr Error success = GRAPHLOOP_RT(Success), invalid_value = GRAPHLOOP_RT(ErrorInvalidValue);

static_assert(invalid_value == 1 && GRAPHLOOP_RT(ErrorNotReady) == 600 &&
                  GRAPHLOOP_RT(ErrorNotSupported) == 801 &&
                  GRAPHLOOP_RT(ErrorGraphExecUpdateFailure) == 910 &&
                  GRAPHLOOP_RT(StreamCaptureModeRelaxed) == 2 &&
                  GRAPHLOOP_RT(GraphNodeTypeMemset) == 2 && GRAPHLOOP_RT(GraphNodeTypeGraph) == 4 &&
                  GRAPHLOOP_RT(GraphNodeTypeEmpty) == 5,
              "libgraphloop needs a runtime that numbers these as CUDA does");

#if defined(GRAPHLOOP_ON_OLD_CUDA) && CUDART_VERSION < 12020
// These toolkits add each type of node by a call of its own.
struct PlainParams {
  struct Copy { int flags, reserved[3]; cudaMemcpy3DParms copyParams; };
  struct Child { Graph graph; };
  struct OnEvent { Event event; };

  NodeType type;
  union {
    long long reserved1[29];
    cudaKernelNodeParams kernel;
    Copy memcpy;
    cudaMemsetParams memset;
    cudaHostNodeParams host;
    Child graph;
    OnEvent eventWait, eventRecord;
  };
};

static inline Error cudaGraphAddNode(Node* node, Graph graph, const Node* after, size_t count,
                                     PlainParams* params) {
  switch (params->type) {
    case cudaGraphNodeTypeKernel:
      return cudaGraphAddKernelNode(node, graph, after, count, &params->kernel);
    case cudaGraphNodeTypeMemcpy:
      return cudaGraphAddMemcpyNode(node, graph, after, count, &params->memcpy.copyParams);
    case cudaGraphNodeTypeMemset:
      return cudaGraphAddMemsetNode(node, graph, after, count, &params->memset);
    case cudaGraphNodeTypeHost:
      return cudaGraphAddHostNode(node, graph, after, count, &params->host);
    case cudaGraphNodeTypeGraph:
      return cudaGraphAddChildGraphNode(node, graph, after, count, params->graph.graph);
    case cudaGraphNodeTypeEmpty:
      return cudaGraphAddEmptyNode(node, graph, after, count);
    case cudaGraphNodeTypeWaitEvent:
      return cudaGraphAddEventWaitNode(node, graph, after, count, params->eventWait.event);
    case cudaGraphNodeTypeEventRecord:
      return cudaGraphAddEventRecordNode(node, graph, after, count, params->eventRecord.event);
    default:
      return cudaErrorNotSupported;
  }
}
#else
typedef GRAPHLOOP_RT(GraphNodeParams) PlainParams;
#endif

// A member of the toolkit's struct, or a stand-in if this toolkit lacks it.
#define GRAPHLOOP_MEMBER(name)                                             \
  template <class Params> decltype(Params::name) name##_of(const Params*); \
  char name##_of(...);
GRAPHLOOP_MEMBER(extSemSignal)
GRAPHLOOP_MEMBER(extSemWait)
GRAPHLOOP_MEMBER(alloc)
GRAPHLOOP_MEMBER(free)
#undef GRAPHLOOP_MEMBER

}  // namespace compat
}  // namespace graphloop

// The toolkit's struct with one more member. It is an aggregate, so every initialiser works.
struct graphloop_GraphNodeParams {
  typedef graphloop::compat::PlainParams Plain;

  graphloop::compat::NodeType type;
  int reserved0[3];
  union {
    long long reserved1[29];
    decltype(Plain::kernel) kernel;
    decltype(Plain::memcpy) memcpy;
    decltype(Plain::memset) memset;
    decltype(Plain::host) host;
    decltype(Plain::graph) graph;
    decltype(Plain::eventWait) eventWait;
    decltype(Plain::eventRecord) eventRecord;
    decltype(graphloop::compat::extSemSignal_of(static_cast<Plain*>(nullptr))) extSemSignal;
    decltype(graphloop::compat::extSemWait_of(static_cast<Plain*>(nullptr))) extSemWait;
    decltype(graphloop::compat::alloc_of(static_cast<Plain*>(nullptr))) alloc;
    decltype(graphloop::compat::free_of(static_cast<Plain*>(nullptr))) free;
    graphloop_ConditionalNodeParams conditional;
  };
  long long reserved2;
};

namespace graphloop {
namespace compat {

// The bytes of the union that both structs have.
constexpr size_t their_bytes = sizeof(PlainParams) - offsetof(PlainParams, kernel);
constexpr size_t our_bytes = sizeof(graphloop_GraphNodeParams::reserved1);
constexpr size_t shared_bytes = their_bytes < our_bytes ? their_bytes : our_bytes;

static inline PlainParams lower(const graphloop_GraphNodeParams& params) {
  PlainParams plain = {};
  plain.type = params.type;
  memcpy(static_cast<void*>(&plain.kernel), params.reserved1, shared_bytes);
  return plain;
}

}  // namespace compat
}  // namespace graphloop
