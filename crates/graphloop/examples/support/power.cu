// The step of a power iteration that lies between its cuBLAS calls.

// Sets x to y / norm, and raises `change` to the most that an element of x moved.
extern "C" __global__ void rescale(float* x, float* change, const float* y, const float* norm,
                                   unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float next = y[i] / *norm;
  // Without their signs, floats sort as their bits do, and a NaN sorts above them all.
  atomicMax(reinterpret_cast<unsigned*>(change), __float_as_uint(fabsf(next - x[i])));
  x[i] = next;
}
