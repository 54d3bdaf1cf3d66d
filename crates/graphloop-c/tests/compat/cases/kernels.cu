#include "kernels.h"

__global__ void assign(Args a) { *a.cell = a.value; }
__global__ void add(Args a) { *a.cell += a.value; }
__global__ void append(Args a) { *a.cell = *a.cell * 10 + a.value; }

__global__ void append_late(Args a) {
#ifdef __CUDA_ARCH__
  for (const long long start = clock64(); clock64() - start < 20000000;) __threadfence();
#endif
  *a.cell = *a.cell * 10 + a.value;
}

__global__ void set_to_value(Args a) { cudaGraphSetConditional(a.handle, unsigned(a.value)); }
__global__ void set_to_cell(Args a) { cudaGraphSetConditional(a.handle, unsigned(*a.cell)); }

__global__ void set_stored(Args a) {
  cudaGraphSetConditional(cudaGraphConditionalHandle(*a.cell), unsigned(a.value));
}

__global__ void count_down(Args a) { cudaGraphSetConditional(a.handle, --*a.cell > 0); }
