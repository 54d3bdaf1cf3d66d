// Portable: CUDA and HIP.
// The tests' kernels. kernels.rs has the same ones as closures, and says what each does.

#include "graphloop/device.cuh"

typedef unsigned int u32;

static __device__ u32 hash(u32 a, u32 b) {
  u32 x = a * 0x9e3779b1u + b + 1;
  x = (x ^ x >> 15) * 0x85ebca6bu;
  return x ^ x >> 13;
}

static __device__ void decide(int* value, int add, u32 modulus, u32 seed) {
  *value = (int)((modulus ? seed % modulus : (u32)*value) + (u32)add);
}

static __device__ void do_mix(u32* to, const u32* from, u32 n, u32 salt, int* value, int add,
                              u32 modulus) {
  u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  if (i == 0 && value) decide(value, add, modulus, hash(from[0], salt));
  to[i] = hash(to[i] + salt, from[n - 1 - i]);
}

static __device__ void do_reduce(u32* to, const u32* from, u32 n, u32 salt, int* value, int add,
                                 u32 modulus) {
  __shared__ u32 words[256];
  u32 i = threadIdx.x;
  if (i >= n) return;
  words[i] = from[i];
  __syncthreads();
  if (i != n - 1) return;
  for (u32 j = 0; j < n; j++) salt = hash(salt, words[j]);
  to[0] = hash(to[0], salt);
  if (value) decide(value, add, modulus, salt);
}

static __device__ void do_pause(u32 microseconds) {
  // Unsigned, since a block that is preempted may resume under a clock that is far behind.
  unsigned long long start = clock64();
  while (clock64() - start < microseconds * 2000ull) {
  }
}

#define LIST(...) __VA_ARGS__
#define KERNEL(name, parameters, body)                                                \
  extern "C" __global__ void name(LIST parameters) { body; }                          \
  extern "C" __global__ void name##_marked(LIST parameters, graphloop::Guard guard) { \
    GRAPHLOOP_GUARD(guard);                                                           \
    body;                                                                             \
  }

KERNEL(mix, (u32* to, const u32* from, u32 n, u32 salt, int* value, int add, u32 modulus),
       do_mix(to, from, n, salt, value, add, modulus))
KERNEL(reduce, (u32* to, const u32* from, u32 n, u32 salt, int* value, int add, u32 modulus),
       do_reduce(to, from, n, salt, value, add, modulus))
KERNEL(add, (int* x, int by), decide(x, by, 0, 0))
KERNEL(scale, (float* x, float by), *x *= by)
KERNEL(linger, (u32 microseconds), do_pause(microseconds))
