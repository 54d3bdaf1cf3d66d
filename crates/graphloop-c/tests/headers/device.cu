// The headers under nvcc, ahead of CUDA's own or behind them.

#ifndef OURS_FIRST
#include <cuda.h>
#include <cuda_runtime.h>

#include <graphloop/device.cuh>
#endif

#include <graphloop/graphloop.hpp>

#include <cuda.h>
#include <cuda_runtime.h>

#include <graphloop/device.cuh>

#include "use.inc"

#if defined(GRAPHLOOP_HOST_ONLY) == defined(GRAPHLOOP_GUARD)
#error "GRAPHLOOP_HOST_ONLY, and nothing else, turns the device part off"
#endif

#ifndef GRAPHLOOP_HOST_ONLY
__global__ void twice(float* x, graphloop::Guard guard) {
  GRAPHLOOP_GUARD(guard);
  *x *= 2;
}

void launch(float* x, const graphloop::Stream& stream) { twice<<<1, 1, 0, stream>>>(x, {}); }
#endif
