// Compiled with CUDA_API_PER_THREAD_DEFAULT_STREAM.

#include "other_files.h"

cudaError_t per_thread::instantiate(cudaGraphExec_t* exec, cudaGraph_t graph) {
  return cudaGraphInstantiateWithFlags(exec, graph, 0);
}

cudaError_t per_thread::launch(cudaGraphExec_t exec) { return cudaGraphLaunch(exec, nullptr); }
