// Shows a fault of CUDA driver 580 on an H200, without graphloop.
//
// A graph has allocations and parallel branches, and its kernels, copies and fills are disabled. If its first launch
// has to upload it while other processes use the GPU, that launch can hang or lose the context.
//
//   nvcc -arch=sm_90 disabled_nodes.cu -o disabled_nodes
//   ./disabled_nodes launch 10    # fails
//   ./disabled_nodes upload 10    # passes: an upload on a stream of its own ends before the launch

#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <vector>

constexpr int PROCESSES = 16, WORDS = 200;

int launches = 0;
unsigned* state;
cudaStream_t recorded, forked;
cudaEvent_t event;

void end(const char* outcome, int status) {
  printf("%s after %d launches\n", outcome, launches);
  fflush(stdout);
  _exit(status);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) end(cudaGetErrorName(error), 1);
}

__global__ void mix(unsigned* to, const unsigned* from) { to[threadIdx.x] = to[threadIdx.x] * 31 + from[threadIdx.x]; }

unsigned* temporary(cudaStream_t stream) {
  const size_t words = WORDS + rand() % (256 << rand() % 11);
  unsigned* made;
  check(cudaMallocAsync(&made, words * 4, stream));
  check(cudaMemsetAsync(made, 7, words * 4, stream));
  check(cudaMemcpyAsync(made + words - WORDS, state, WORDS * 4, cudaMemcpyDefault, stream));
  return made;
}

void follow(cudaStream_t stream, cudaStream_t other) {
  check(cudaEventRecord(event, other));
  check(cudaStreamWaitEvent(stream, event));
}

// `left` gets the allocations that the graph does not free.
cudaGraph_t record(std::vector<unsigned*>& left) {
  check(cudaStreamBeginCapture(recorded, cudaStreamCaptureModeRelaxed));
  for (int steps = 4 + rand() % 12; steps > 0; --steps) {
    if (const int kind = rand() % 4; kind < 2) {
      left.push_back(temporary(recorded));
    } else if (kind == 2) {
      follow(forked, recorded);
      for (cudaStream_t stream : {recorded, forked}) check(cudaFreeAsync(temporary(stream), stream));
      follow(recorded, forked);
    } else if (!left.empty()) {
      const auto used = left.begin() + rand() % left.size();
      mix<<<1, WORDS, 0, recorded>>>(state, *used);
      check(cudaFreeAsync(*used, recorded));
      left.erase(used);
    }
  }
  cudaGraph_t graph;
  check(cudaStreamEndCapture(recorded, &graph));
  return graph;
}

void disable_work(cudaGraphExec_t exec, cudaGraph_t graph) {
  size_t count;
  check(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count) check(cudaGraphGetNodes(graph, nodes.data(), &count));
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type;
    check(cudaGraphNodeGetType(node, &type));
    if (type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemcpy || type == cudaGraphNodeTypeMemset) {
      check(cudaGraphNodeSetEnabled(exec, node, 0));
    }
  }
}

void launch_for(int seconds, bool uploads) {
  cudaStream_t launching, side;
  check(cudaMalloc(&state, WORDS * 4));
  for (cudaStream_t* stream : {&recorded, &forked, &launching, &side}) {
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  }
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  signal(SIGALRM, [](int) { end("a hang", 1); });
  for (const time_t start = time(nullptr); time(nullptr) - start < seconds; ++launches) {
    alarm(8);
    std::vector<unsigned*> left;
    cudaGraph_t graph = record(left);
    cudaGraphExec_t exec;
    check(cudaGraphInstantiate(&exec, graph, 0));
    disable_work(exec, graph);
    if (uploads) check(cudaGraphUpload(exec, side)), check(cudaStreamSynchronize(side));
    check(cudaGraphLaunch(exec, launching));
    check(cudaStreamSynchronize(launching));
    check(cudaGraphExecDestroy(exec));
    for (unsigned* each : left) check(cudaFree(each));
    check(cudaGraphDestroy(graph));
  }
  end("no fault", 0);
}

int main(int count, char** arguments) {
  if (count < 3) end("usage: disabled_nodes launch|upload SECONDS; stopped", 2);
  for (int process = 0; process < PROCESSES; ++process) {
    srand(100 * process);
    if (fork() == 0) launch_for(atoi(arguments[2]), !strcmp(arguments[1], "upload"));
  }
  bool has_failed = false;
  for (int status; wait(&status) > 0;) has_failed |= status != 0;
  return has_failed;
}
