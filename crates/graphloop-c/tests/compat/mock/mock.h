// A runtime without conditional nodes, and without a GPU. It has the calls that the cases and
// cuda_compat.h make, in the forms of whichever toolkit's headers it is compiled against.
//
// Work runs only when something waits for it, so a missing wait or order gives a wrong result.

#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#ifdef CUDART_VERSION
#define MOCK_VERSION CUDART_VERSION
#else
#define MOCK_VERSION 0
#endif

// The name of a call that takes edge data.
#if MOCK_VERSION >= 13000
#define WITH_EDGE_DATA(in_13, in_12) in_13
#else
#define WITH_EDGE_DATA(in_13, in_12) in_12
#endif

// The start of a call that cannot be made to fail, and of one that can.
#define LOCK const std::lock_guard<std::recursive_mutex> lock(mock::mutex)
#define ENTER \
  LOCK;       \
  if (mock::calls_until_fault-- == 0) return mock::fail(cudaErrorUnknown)
#define NEED(condition) \
  if (!(condition)) return mock::fail(cudaErrorInvalidValue)

namespace mock {

extern std::recursive_mutex mutex;
extern std::atomic<long> calls_until_fault;
// Graphs, executables and events.
extern std::atomic<long> alive;

cudaError_t fail(cudaError_t error);

struct Counted {
  Counted() { ++alive; }
  Counted(const Counted&) = delete;
  ~Counted() { --alive; }
};

typedef std::function<void()> Work;

struct Task {
  void finish();

  std::vector<std::shared_ptr<Task>> after;
  Work work;
};

// Puts work on a stream, behind `also` too.
std::shared_ptr<Task> enqueue(cudaStream_t stream, Work work, std::shared_ptr<Task> also = {});
// Breaks a capture on the stream, and says whether there was one.
bool breaks_capture(cudaStream_t stream);
// Breaks the captures that forbid this thread to wait or allocate.
cudaError_t check_unsafe_call();

Work kernel(const void* function, void** arguments);
Work copy(void* to, const void* from, size_t bytes);
cudaError_t add(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                size_t count, cudaGraphNodeType type, Work work = {});

}  // namespace mock
