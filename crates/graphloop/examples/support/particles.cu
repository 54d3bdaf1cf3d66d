// Portable: CUDA and HIP, compiled at run time.
// Balls that fall on a floor at height 0. No kernel's result depends on the order of its threads.

extern "C" __global__ void fall(float* height, float* speed, unsigned* contacts, float dt,
                                unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  speed[i] -= 9.81f * dt;
  height[i] += speed[i] * dt;
  if (height[i] < 0.0f) atomicAdd(contacts, 1u);
}

extern "C" __global__ void rebound(const float* height, float* speed, float restitution,
                                   unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && height[i] < 0.0f) speed[i] *= -restitution;
}

extern "C" __global__ void separate(float* height, unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && height[i] < 0.0f) height[i] = 0.0f;
}
