// CUDA only.
// Kernels with what a twin must keep of its original: globals, shared memory, bounds and rounding.

__device__ unsigned int total;
__constant__ unsigned int stride = 3;

static __device__ __noinline__ void bump() { total = total * 31 + stride; }

extern "C" __global__ void tally() { bump(); }

// Reverses x through the far end of `words` words of dynamic shared memory.
extern "C" __global__ void __launch_bounds__(256) reverse(unsigned int* x, unsigned int words) {
  extern __shared__ unsigned int shared[];
  unsigned int i = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  unsigned int n = blockDim.x * blockDim.y * blockDim.z;
  shared[words - 1 - i] = x[i] * 3 + i;
  __syncthreads();
  x[i] = shared[words - n + i];
}

// Chaotic, so that one rounding that differs changes every later bit.
extern "C" __global__ void logistic(float* x) {
  float value = x[threadIdx.x];
  x[threadIdx.x] = 3.9f * value - 3.9f * value * value;
}
