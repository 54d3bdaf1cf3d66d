// The cases' kernels. All take one struct, so that a mock runtime can run them on the host.

#pragma once

#include <cuda_runtime.h>

struct Args {
  long long* cell;
  long long value;
  cudaGraphConditionalHandle handle;
};

__global__ void assign(Args);
__global__ void add(Args);
// Appends a decimal digit to the cell, which so shows the order of what ran.
__global__ void append(Args);
// Takes some milliseconds, and then appends.
__global__ void append_late(Args);
__global__ void set_to_value(Args);
__global__ void set_to_cell(Args);
// Sets the handle that the cell holds.
__global__ void set_stored(Args);
// Lowers the cell, and sets the handle to whether it is still above 0.
__global__ void count_down(Args);
