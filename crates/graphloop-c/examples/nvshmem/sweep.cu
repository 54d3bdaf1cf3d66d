// Compiled with -rdc, so graphloop/nvshmem.h gives it NVSHMEM's device API.

#include <graphloop/nvshmem.h>

#include "sweep.h"

// Relaxes 2.5 u[i] - u[i - 1] - u[i + 1] = 1 on a ring, which u = 2 solves.
__global__ void sweep(float* to, const float* from, float* change) {
  __shared__ float changes[points];
  const int i = threadIdx.x + 1, rank = nvshmem_my_pe(), ranks = nvshmem_n_pes();
  const float next = (1 + from[i - 1] + from[i + 1]) / 2.5f;
  to[i] = next;
  changes[i - 1] = fabsf(next - from[i]);
  if (i == 1) nvshmem_float_p(&to[points + 1], next, (rank + ranks - 1) % ranks);
  if (i == points) nvshmem_float_p(&to[0], next, (rank + 1) % ranks);
  __syncthreads();
  if (i != 1) return;
  float largest = 0;
  for (const float own : changes) largest = fmaxf(largest, own);
  *change = largest;
}

void enqueue_sweep(float* to, const float* from, float* change, cudaStream_t stream) {
  sweep<<<1, points, 0, stream>>>(to, from, change);
}
