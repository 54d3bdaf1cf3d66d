// Host source that uses the conditional interface, and so needs the header on a toolkit without it.

#include <cuda_runtime.h>

#if !defined(GRAPHLOOP_COMPAT) && defined(WANTS_COMPAT)
#error "the header did nothing"
#elif defined(GRAPHLOOP_COMPAT) && !defined(WANTS_COMPAT)
#error "the header replaced a real interface"
#endif

cudaError_t add_loop(cudaGraph_t graph, cudaStream_t stream);

cudaError_t add_loop(cudaGraph_t graph, cudaStream_t stream) {
  struct cudaGraphNodeParams params = {};
  params.type = cudaGraphNodeTypeConditional;
  cudaConditionalNodeParams& loop = params.conditional;
  const enum cudaGraphConditionalHandleFlags flags = cudaGraphCondAssignDefault;
  cudaError_t error = ::cudaGraphConditionalHandleCreate(&loop.handle, graph, 1, flags);
  loop.type = cudaGraphCondTypeWhile;
  loop.size = 1;
  cudaGraphNode_t node;
  if (error != cudaSuccess) return error;
#if defined(CUDART_VERSION) && CUDART_VERSION >= 13000
  error = cudaGraphAddNode(&node, graph, NULL, NULL, 0, &params);
#else
  error = cudaGraphAddNode(&node, graph, NULL, 0, &params);
#endif
  if (error != cudaSuccess) return error;
  return cudaStreamBeginCaptureToGraph(stream, loop.phGraph_out[0], NULL, NULL, 0,
                                       cudaStreamCaptureModeRelaxed);
}

#ifdef GRAPHLOOP_COMPAT
// Literals must not make a call ambiguous, and a call's address must stay usable as a deleter.
cudaError_t (*destroy_graph)(cudaGraph_t) = cudaGraphDestroy;
cudaError_t (*destroy_exec)(cudaGraphExec_t) = cudaGraphExecDestroy;
cudaError_t clear_frontier(cudaStream_t stream);

cudaError_t clear_frontier(cudaStream_t stream) {
  const cudaError_t error = cudaStreamUpdateCaptureDependencies(stream, NULL, 0, 0);
  return error != cudaSuccess ? error
                              : cudaStreamUpdateCaptureDependencies(stream, NULL, NULL, 0, 0);
}
#endif
