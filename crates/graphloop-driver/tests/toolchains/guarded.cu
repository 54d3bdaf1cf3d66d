// Portable: CUDA and HIP.
#include "graphloop/device.cuh"

extern "C" __global__ void double_all(float* x, graphloop::Guard guard) {
  GRAPHLOOP_GUARD(guard);
  x[threadIdx.x] *= 2;
}
