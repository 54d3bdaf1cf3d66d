// Portable: CUDA and HIP, compiled at run time.
// Jacobi's method for 3 x[i] - x[i-1] - x[i+1] = b[i], with zeros beyond both ends.

// Writes the next iterate, and raises `residual` to the largest residual of this one.
extern "C" __global__ void relax(float* next, float* residual, const float* x, const float* b,
                                 unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float left = i > 0 ? x[i - 1] : 0.0f, right = i + 1 < n ? x[i + 1] : 0.0f;
  const float error = b[i] + left + right - 3.0f * x[i];
  next[i] = x[i] + error / 3.0f;
  // Without their signs, floats sort as their bits do, and a NaN sorts above them all.
  atomicMax(reinterpret_cast<unsigned*>(residual), __float_as_uint(fabsf(error)));
}
