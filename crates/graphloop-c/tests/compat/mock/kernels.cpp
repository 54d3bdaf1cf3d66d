// Compiles the cases' kernels as host functions. The header is included here, not by a flag, since
// its device part must come first.

#include <cuda_runtime.h>

#pragma push_macro("__device__")
#undef __device__
#define __device__
#define __CUDACC__
#include <graphloop/device.cuh>
#undef __CUDACC__
#pragma pop_macro("__device__")

#include <graphloop/cuda_compat.h>

#include "../cases/kernels.cu"
