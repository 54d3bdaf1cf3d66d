// Portable: CUDA and HIP.
// The kernels of `graphloop jacobi` and `graphloop bench`. src/work/ has each as a host closure.

// On CUDA the library guards these kernels by rewriting their PTX. HIP source has to opt in.
#if defined(__HIP__) || defined(__HIPCC_RTC__) || defined(USE_GUARD_MACRO)
#include <graphloop/device.cuh>
#define AND_GUARD , graphloop::Guard guard
#define OBEY_GUARD GRAPHLOOP_GUARD(guard)
#else
#define AND_GUARD
#define OBEY_GUARD
#endif

#ifndef KERNEL
#define KERNEL extern "C" __global__
#endif

typedef unsigned long long Size;

// The block size of every kernel that has more than one thread.
constexpr unsigned THREADS = 256;

// What a deciding kernel leaves for its loop or branch.
struct Decision {
  unsigned made;
  unsigned go;
};

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline unsigned thread_count() { return gridDim.x * blockDim.x; }

__device__ inline void decide(Decision* decision, bool go) { *decision = {decision->made + 1, go}; }

// Combines a block's values in a fixed order. Only thread 0 gets the result.
template <class T, class Combine>
__device__ inline T reduce_block(T value, Combine combine) {
  __shared__ T values[THREADS];
  for (unsigned width = THREADS / 2; width > 0; width /= 2) {
    if (threadIdx.x >= width && threadIdx.x < 2 * width) values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < width) value = combine(value, values[threadIdx.x + width]);
  }
  return value;
}

// A chain of dependent kernels.

KERNEL void chain_step(const float* from, float* to, float gain AND_GUARD) {
  OBEY_GUARD;
  // The offset reaches into another block, so a kernel that starts too soon changes the bits.
  const unsigned i = thread_index();
  to[i] = from[(i + 300) % thread_count()] + (i % 3 ? gain : 0.5f);
}

KERNEL void chain_decide(Decision* decision, unsigned trips AND_GUARD) {
  OBEY_GUARD;
  decide(decision, decision->made + 1 < trips);
}

// A whole body in one kernel.
KERNEL void chain_alone(float* x, Decision* decision, unsigned trips AND_GUARD) {
  OBEY_GUARD;
  x[thread_index()] += 1.0f;
  if (thread_index() == 0) decide(decision, decision->made + 1 < trips);
}

// Weighted Jacobi sweeps for tridiag(-1, 2.5, -1) x = b.

KERNEL void jacobi_sweep(const float* __restrict__ from, float* __restrict__ to,
                         const float* __restrict__ b, float omega, Size n AND_GUARD) {
  OBEY_GUARD;
  const Size i = Size(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float pull = b[i] + (i == 0 ? 0.0f : from[i - 1]) + (i == n - 1 ? 0.0f : from[i + 1]);
  // Products that are not fused round as the host's do.
  to[i] = __fmul_rn(1.0f - omega, from[i]) + __fmul_rn(omega, __fmul_rn(pull, 0.4f));
}

// Magnitudes are compared by their bits. That puts NaN above infinity, where fmaxf would drop it.
struct Larger {
  __device__ unsigned operator()(unsigned a, unsigned b) const { return a > b ? a : b; }
};

KERNEL void jacobi_change(const float* __restrict__ x, const float* __restrict__ y,
                          unsigned* __restrict__ partials, Size n AND_GUARD) {
  OBEY_GUARD;
  unsigned most = 0;
  for (Size i = thread_index(); i < n; i += thread_count()) {
    most = Larger()(most, __float_as_uint(x[i] - y[i]) & 0x7fffffffu);
  }
  most = reduce_block(most, Larger());
  if (threadIdx.x == 0) partials[blockIdx.x] = most;
}

KERNEL void jacobi_residual(const unsigned* __restrict__ partials, unsigned count,
                            float* __restrict__ residual, unsigned* __restrict__ passes AND_GUARD) {
  OBEY_GUARD;
  unsigned most = 0;
  for (unsigned i = threadIdx.x; i < count; i += THREADS) most = Larger()(most, partials[i]);
  most = reduce_block(most, Larger());
  if (threadIdx.x == 0) {
    *residual = __uint_as_float(most);
    ++*passes;
  }
}

// Newton's method for tridiag(-1, 2.05, -1) u + 0.1 u^3 = b, with one thread an unknown. Conjugate
// gradient finds each step d. A dot product is left as one partial sum a block.

struct Scalars {
  float squared_residual;
  float goal;
  float shortening;
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

__device__ inline void store_partial(float* partials, float term) {
  term = reduce_block(term, Sum());
  if (threadIdx.x == 0) partials[blockIdx.x] = term;
}

__device__ inline float total(const float* partials, unsigned count) {
  float sum = 0.0f;
  for (unsigned i = 0; i < count; ++i) sum += partials[i];
  return sum;
}

__device__ inline float stencil(const float* v, unsigned i) {
  return 2.05f * v[i] - (i == 0 ? 0.0f : v[i - 1]) - (i == thread_count() - 1 ? 0.0f : v[i + 1]);
}

KERNEL void newton_residual(const float* u, const float* b, float* r, float* p, float* d,
                            float* rr AND_GUARD) {
  OBEY_GUARD;
  const unsigned i = thread_index();
  const float residual = b[i] - stencil(u, i) - 0.1f * u[i] * u[i] * u[i];
  r[i] = p[i] = residual;
  d[i] = 0.0f;
  store_partial(rr, residual * residual);
}

KERNEL void cg_start(const float* rr, unsigned count, Scalars* scalars, Decision* cg AND_GUARD) {
  OBEY_GUARD;
  const float squared = total(rr, count);
  scalars->squared_residual = squared;
  scalars->goal = 1e-8f * squared;
  cg->go = squared > 0.0f;
}

KERNEL void cg_apply(const float* u, const float* p, float* q, float* pq AND_GUARD) {
  OBEY_GUARD;
  const unsigned i = thread_index();
  const float product = stencil(p, i) + 0.3f * u[i] * u[i] * p[i];
  q[i] = product;
  store_partial(pq, p[i] * product);
}

KERNEL void cg_advance(const float* p, const float* q, float* d, float* r, const float* pq,
                       float* rr, const Scalars* scalars AND_GUARD) {
  OBEY_GUARD;
  const unsigned i = thread_index();
  const float alpha = scalars->squared_residual / total(pq, gridDim.x);
  d[i] += alpha * p[i];
  r[i] -= alpha * q[i];
  store_partial(rr, r[i] * r[i]);
}

KERNEL void cg_turn(const float* r, float* p, const float* rr, const Scalars* scalars AND_GUARD) {
  OBEY_GUARD;
  const unsigned i = thread_index();
  p[i] = r[i] + total(rr, gridDim.x) / scalars->squared_residual * p[i];
}

KERNEL void cg_decide(const float* rr, unsigned count, Scalars* scalars, Decision* cg AND_GUARD) {
  OBEY_GUARD;
  scalars->squared_residual = total(rr, count);
  decide(cg, scalars->squared_residual > scalars->goal);
}

KERNEL void step_measure(const float* d, float* dd AND_GUARD) {
  OBEY_GUARD;
  store_partial(dd, d[thread_index()] * d[thread_index()]);
}

// A step is too long if its root mean square is over 1.
KERNEL void step_decide(const float* dd, unsigned count, Scalars* scalars,
                        Decision* too_long AND_GUARD) {
  OBEY_GUARD;
  scalars->shortening = sqrtf(float(count * THREADS) / total(dd, count));
  decide(too_long, scalars->shortening < 1.0f);
}

KERNEL void step_shorten(float* d, const Scalars* scalars AND_GUARD) {
  OBEY_GUARD;
  d[thread_index()] *= scalars->shortening;
}

KERNEL void step_take(const float* d, float* u AND_GUARD) {
  OBEY_GUARD;
  u[thread_index()] += d[thread_index()];
}

KERNEL void newton_decide(const float* rr, unsigned count, Decision* newton AND_GUARD) {
  OBEY_GUARD;
  decide(newton, total(rr, count) > 1e-10f * float(count * THREADS));
}
