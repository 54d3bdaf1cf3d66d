// kernels.cuh as plain C++, in blocks of one thread.

#include <cstring>

#define __device__
#define __shared__
#define GRAPHLOOP_KERNEL static void
#define GRAPHLOOP_STEERING
// Under these the kernels read their clock through a function.
#define __HIP_DEVICE_COMPILE__
#define __AMDGCN__

typedef unsigned long long Word;
typedef void* cudaGraphDeviceNode_t;

static const struct { unsigned x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};
static Word time_now;
// Triples of a kind (0 for a handle, 1 for a node), its number and the value that it was set to.
static Word* calls;

static void note(Word kind, Word number, Word value) { *calls++ = kind, *calls++ = number, *calls++ = value; }
static Word wall_clock64() { return time_now; }
static void __syncthreads() {}
static void atomicAdd(Word* to, Word value) { *to += value; }
static void cudaGraphKernelNodeSetEnabled(cudaGraphDeviceNode_t node, bool on) { note(1, Word(node), on); }
extern "C" void cudaGraphSetConditional(Word handle, unsigned value) { note(0, handle, value); }

#include "kernels.cuh"

template <class Argument>
static void start(void (*kernel)(Argument), const void* bytes) {
  Argument argument;
  std::memcpy(&argument, bytes, sizeof argument);
  kernel(argument);
}

// Returns the number of triples written to `log`.
extern "C" Word run(const char* name, const void* argument, Word time, Word* log) {
  using namespace graphloop_control;
  time_now = time, calls = log;
#define KERNEL(kernel) if (!std::strcmp(name, #kernel)) start(kernel, argument)
  KERNEL(graphloop_enter);
  KERNEL(graphloop_gate);
  KERNEL(graphloop_step);
  KERNEL(graphloop_branch);
  KERNEL(graphloop_select);
  KERNEL(graphloop_mark);
  KERNEL(graphloop_publish);
  KERNEL(graphloop_row);
  KERNEL(graphloop_copy);
  KERNEL(graphloop_fill);
  KERNEL(graphloop_count);
  KERNEL(graphloop_batch);
  return Word(calls - log) / 3;
}
