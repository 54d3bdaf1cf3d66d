// What the file that is compiled with -rdc offers to the one that is not.

#pragma once

#include <cuda_runtime.h>

// The points of the rod that each rank owns. They are at 1 to `points`, between two halo points.
constexpr int points = 64;

// Enqueues one Jacobi sweep of a ring of ranks. `to` is symmetric memory: the neighbours get this
// rank's end points in its halo. `change` gets the largest change of this rank's points.
void enqueue_sweep(float* to, const float* from, float* change, cudaStream_t stream);
