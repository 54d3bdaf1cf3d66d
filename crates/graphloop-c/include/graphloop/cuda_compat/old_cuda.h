// What CUDA 12.0 to 12.2 need besides, since they cannot capture into an existing graph.
//
// Such a capture records into a second graph, which at its end becomes a child of the first. These
// calls let the nodes that it gave out stand for their copies there.

#pragma once

namespace graphloop {
namespace compat {
inline namespace calls {

#define GRAPHLOOP_ADD(name)                                                                      \
  template <class... Rest>                                                                       \
  static inline Error graphloop_##name(Node* node, Graph graph, const Node* after, size_t count, \
                                       Rest&&... rest) {                                         \
    return place(graph, after, count, [&](Graph to, const Node* nodes, size_t n) {               \
      return cuda##name(node, to, nodes, n, rest...);                                            \
    });                                                                                          \
  }
GRAPHLOOP_ADD(GraphAddKernelNode)
GRAPHLOOP_ADD(GraphAddMemcpyNode)
GRAPHLOOP_ADD(GraphAddMemcpyNode1D)
GRAPHLOOP_ADD(GraphAddMemcpyNodeToSymbol)
GRAPHLOOP_ADD(GraphAddMemcpyNodeFromSymbol)
GRAPHLOOP_ADD(GraphAddMemsetNode)
GRAPHLOOP_ADD(GraphAddHostNode)
GRAPHLOOP_ADD(GraphAddEmptyNode)
GRAPHLOOP_ADD(GraphAddEventRecordNode)
GRAPHLOOP_ADD(GraphAddEventWaitNode)
GRAPHLOOP_ADD(GraphAddExternalSemaphoresSignalNode)
GRAPHLOOP_ADD(GraphAddExternalSemaphoresWaitNode)
GRAPHLOOP_ADD(GraphAddMemAllocNode)
GRAPHLOOP_ADD(GraphAddMemFreeNode)
#undef GRAPHLOOP_ADD

#define GRAPHLOOP_EDIT(name)                                        \
  template <class... Rest>                                          \
  static inline Error graphloop_##name(Node node, Rest&&... rest) { \
    return cuda##name(to_edit(node), rest...);                      \
  }
GRAPHLOOP_EDIT(GraphKernelNodeGetParams)
GRAPHLOOP_EDIT(GraphKernelNodeSetParams)
GRAPHLOOP_EDIT(GraphKernelNodeGetAttribute)
GRAPHLOOP_EDIT(GraphKernelNodeSetAttribute)
GRAPHLOOP_EDIT(GraphMemcpyNodeGetParams)
GRAPHLOOP_EDIT(GraphMemcpyNodeSetParams)
GRAPHLOOP_EDIT(GraphMemcpyNodeSetParams1D)
GRAPHLOOP_EDIT(GraphMemcpyNodeSetParamsToSymbol)
GRAPHLOOP_EDIT(GraphMemcpyNodeSetParamsFromSymbol)
GRAPHLOOP_EDIT(GraphMemsetNodeGetParams)
GRAPHLOOP_EDIT(GraphMemsetNodeSetParams)
GRAPHLOOP_EDIT(GraphHostNodeGetParams)
GRAPHLOOP_EDIT(GraphHostNodeSetParams)
GRAPHLOOP_EDIT(GraphEventRecordNodeSetEvent)
GRAPHLOOP_EDIT(GraphEventWaitNodeSetEvent)
#undef GRAPHLOOP_EDIT

static inline Error graphloop_GraphAddDependencies(Graph graph, const Node* from, const Node* to,
                                                   size_t count) {
  if (!graph || !from || !to) return cudaGraphAddDependencies(graph, from, to, count);
  for (size_t edge = 0; edge < count; ++edge) {
    const int code = graphloop_compat_add_edge(runtime(), graph, from[edge], to[edge]);
    if (code) return answer(code);
  }
  return success;
}

}  // namespace calls
}  // namespace compat
}  // namespace graphloop

#define cudaGraphNodeTypeConditional graphloop_GraphNodeTypeConditional
#define cudaGraphAddKernelNode graphloop_GraphAddKernelNode
#define cudaGraphAddMemcpyNode graphloop_GraphAddMemcpyNode
#define cudaGraphAddMemcpyNode1D graphloop_GraphAddMemcpyNode1D
#define cudaGraphAddMemcpyNodeToSymbol graphloop_GraphAddMemcpyNodeToSymbol
#define cudaGraphAddMemcpyNodeFromSymbol graphloop_GraphAddMemcpyNodeFromSymbol
#define cudaGraphAddMemsetNode graphloop_GraphAddMemsetNode
#define cudaGraphAddHostNode graphloop_GraphAddHostNode
#define cudaGraphAddEmptyNode graphloop_GraphAddEmptyNode
#define cudaGraphAddEventRecordNode graphloop_GraphAddEventRecordNode
#define cudaGraphAddEventWaitNode graphloop_GraphAddEventWaitNode
#define cudaGraphAddExternalSemaphoresSignalNode graphloop_GraphAddExternalSemaphoresSignalNode
#define cudaGraphAddExternalSemaphoresWaitNode graphloop_GraphAddExternalSemaphoresWaitNode
#define cudaGraphAddMemAllocNode graphloop_GraphAddMemAllocNode
#define cudaGraphAddMemFreeNode graphloop_GraphAddMemFreeNode
#define cudaGraphKernelNodeGetParams graphloop_GraphKernelNodeGetParams
#define cudaGraphKernelNodeSetParams graphloop_GraphKernelNodeSetParams
#define cudaGraphKernelNodeGetAttribute graphloop_GraphKernelNodeGetAttribute
#define cudaGraphKernelNodeSetAttribute graphloop_GraphKernelNodeSetAttribute
#define cudaGraphMemcpyNodeGetParams graphloop_GraphMemcpyNodeGetParams
#define cudaGraphMemcpyNodeSetParams graphloop_GraphMemcpyNodeSetParams
#define cudaGraphMemcpyNodeSetParams1D graphloop_GraphMemcpyNodeSetParams1D
#define cudaGraphMemcpyNodeSetParamsToSymbol graphloop_GraphMemcpyNodeSetParamsToSymbol
#define cudaGraphMemcpyNodeSetParamsFromSymbol graphloop_GraphMemcpyNodeSetParamsFromSymbol
#define cudaGraphMemsetNodeGetParams graphloop_GraphMemsetNodeGetParams
#define cudaGraphMemsetNodeSetParams graphloop_GraphMemsetNodeSetParams
#define cudaGraphHostNodeGetParams graphloop_GraphHostNodeGetParams
#define cudaGraphHostNodeSetParams graphloop_GraphHostNodeSetParams
#define cudaGraphEventRecordNodeSetEvent graphloop_GraphEventRecordNodeSetEvent
#define cudaGraphEventWaitNodeSetEvent graphloop_GraphEventWaitNodeSetEvent
#define cudaGraphAddDependencies graphloop_GraphAddDependencies
