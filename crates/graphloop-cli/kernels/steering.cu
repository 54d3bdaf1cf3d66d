// CUDA only.
// The deciding kernels as a hand-written graph has them: each also sets its conditional handle.

#define KERNEL __device__ __forceinline__
#include "workloads.cu"

typedef unsigned long long Handle;

// Nothing else could end a solve that does not converge.
constexpr unsigned MOST_PASSES = 10000;

__device__ inline void steer(Handle handle, const Decision* decision) {
  cudaGraphSetConditional(handle, decision->go && decision->made < MOST_PASSES);
}

extern "C" {

__global__ void setter(const unsigned* flag, Handle handle) {
  cudaGraphSetConditional(handle, *flag);
}

__global__ void chain_decide_steering(Decision* decision, unsigned trips, Handle handle) {
  chain_decide(decision, trips);
  cudaGraphSetConditional(handle, decision->go);
}

__global__ void chain_alone_steering(float* x, Decision* decision, unsigned trips, Handle handle) {
  chain_alone(x, decision, trips);
  if (thread_index() == 0) cudaGraphSetConditional(handle, decision->go);
}

__global__ void jacobi_residual_steering(const unsigned* __restrict__ partials, unsigned count,
                                         float* __restrict__ residual,
                                         unsigned* __restrict__ passes, float tolerance,
                                         Handle handle) {
  jacobi_residual(partials, count, residual, passes);
  if (threadIdx.x == 0) {
    cudaGraphSetConditional(handle, *residual > tolerance && *passes < MOST_PASSES);
  }
}

__global__ void cg_start_steering(const float* rr, unsigned count, Scalars* scalars, Decision* cg,
                                  Handle handle) {
  cg_start(rr, count, scalars, cg);
  cudaGraphSetConditional(handle, cg->go);
}

__global__ void cg_decide_steering(const float* rr, unsigned count, Scalars* scalars, Decision* cg,
                                   Handle handle) {
  cg_decide(rr, count, scalars, cg);
  steer(handle, cg);
}

__global__ void step_decide_steering(const float* dd, unsigned count, Scalars* scalars,
                                     Decision* too_long, Handle handle) {
  step_decide(dd, count, scalars, too_long);
  cudaGraphSetConditional(handle, too_long->go);
}

__global__ void newton_decide_steering(const float* rr, unsigned count, Decision* newton,
                                       Handle handle) {
  newton_decide(rr, count, newton);
  steer(handle, newton);
}

}  // extern "C"
