// The header under a device compiler, among graphloop's other headers.

#ifndef OURS_FIRST
#include <cuda_runtime.h>
#endif

#include <graphloop/cuda_compat.h>
#include <graphloop/graphloop.hpp>

#include <cuda_runtime.h>

#include "host.cpp"

#ifdef GRAPHLOOP_HOST_ONLY
#ifdef GRAPHLOOP_GUARD
#error "GRAPHLOOP_HOST_ONLY left the device part on"
#endif
#else
__device__ void stop(cudaGraphConditionalHandle handle) { ::cudaGraphSetConditional(handle, 0); }
__global__ void decide(cudaGraphConditionalHandle handle) { stop(handle); }

cudaError_t launch(cudaGraphExec_t exec, cudaGraphConditionalHandle handle, cudaStream_t stream) {
  decide<<<1, 1, 0, stream>>>(handle);
  return cudaGraphLaunch(exec, stream);
}
#endif

#ifdef __NVCC__
__global__ void relaunch() {
  cudaGraphLaunch(cudaGetCurrentGraphExec(), cudaStreamGraphTailLaunch);
}
#endif
