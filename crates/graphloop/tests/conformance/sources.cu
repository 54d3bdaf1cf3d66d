// Portable: CUDA and HIP, compiled at run time.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>

#include <cmath>
#include <cstdint>
#include <graphloop/device.cuh>

extern "C" __global__ void usual(float* out, std::int64_t wide) {
  out[0] = std::sqrt(float(uint8_t(wide))), out[1] = -INFINITY, out[2] = FLT_EPSILON;
  out[4] = __float2int_rn(2.5f) + 10 * __float2int_rd(-0.5f) + (__brev(wide) >> 24), out[5] = normcdff(wide);
  // The stand-in for HIP on CUDA has no halves.
#if defined(__HIP__) || !defined(WITHOUT_HALVES)
  out[3] = __half2float(__float2half(M_PI));
#else
  out[3] = 3.140625f;
#endif
}

extern "C" __global__ void axpy(double* y, const double* x, double a, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}

template <int THREADS>
__device__ int block_total(int value) {
  __shared__ int parts[THREADS];
  parts[threadIdx.x] = value;
  for (int half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  return parts[threadIdx.x];
}

namespace inner {
extern "C" {
__global__ void __launch_bounds__(1 << 7) sum(int* total, const int* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, own = block_total<128>(i < n ? x[i] : 0);
  if (threadIdx.x == 0) atomicAdd(total, own);
}
}
}  // namespace inner

extern "C" __global__ void reverse(int* x, int n) {
  extern __shared__ int held[];
  if (threadIdx.x >= n) return;
  held[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = held[n - 1 - threadIdx.x];
}

struct Box { char scale; int2 size; int* cells; };

#define KERNEL(name, ...) extern "C" __global__ void name(__VA_ARGS__)
KERNEL(cells, Box box) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < box.size.x && y < box.size.y) box.cells[y * box.size.x + x] = box.scale * max(x, y) + '}';
}

KERNEL(remove_one, int* left, graphloop::Guard guard) {
  GRAPHLOOP_GUARD(guard);
  --*left;
}

#ifndef __HIP__
extern "C" __global__ void warps(int* out) {
  const int lane = threadIdx.x % 32;
  int total = threadIdx.x;
  for (int by = 16; by; by /= 2) total += __shfl_xor_sync(~0u, total, by);
  const unsigned odd = __ballot_sync(~0u, lane % 2);
  // Each half of the warp exchanges by itself.
  const int first = lane % 2 ? __shfl_sync(odd, lane, 1) : __shfl_sync(~odd, lane, 0);
  const int next = __shfl_down_sync(~0u, lane, 1, 8), before = __shfl_up_sync(~0u, lane, 2);
  int* const own = out + 5 * threadIdx.x;
  own[0] = total, own[1] = first, own[2] = next, own[3] = before, own[4] = __syncthreads_count(lane < 3);
}
#endif
