// What the cases share. They are ordinary CUDA source, which prints what it finds.

#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"

#define CASE(name)                                            \
  static void name();                                         \
  static const bool name##_is_listed = add_case(#name, name); \
  static void name()
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) succeed(call, #call, __FILE__, __LINE__)

bool add_case(const char* name, void (*run)());
void require(bool holds, const char* what, const char* file, int line);
void succeed(cudaError_t error, const char* what, const char* file, int line);

// Each case starts with idle streams, and with cells of device memory that hold 0.
extern cudaStream_t stream, side, third;
long long* cell(int index);
void put(int index, long long value);
// Waits for the device.
long long get(int index);
void set_up();
void tear_down();

void print(const char* label, const std::vector<long long>& values);
// Prints the first cells, and clears all.
void print_cells(const char* label, int count);

typedef std::vector<cudaGraphNode_t> Nodes;
constexpr cudaGraphConditionalNodeType IF = cudaGraphCondTypeIf, WHILE = cudaGraphCondTypeWhile,
                                       SWITCH = cudaGraphCondTypeSwitch;

cudaGraphConditionalHandle new_handle(cudaGraph_t graph);
cudaGraphConditionalHandle new_handle(cudaGraph_t graph, unsigned int value);
cudaGraphNodeParams conditional(cudaGraphConditionalHandle handle,
                                cudaGraphConditionalNodeType type, unsigned int size);

// These have one form in CUDA 12, and another in CUDA 13 or in HIP.
cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const Nodes& after,
                     cudaGraphNodeParams* params);
cudaError_t add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to);
cudaError_t update(cudaGraphExec_t exec, cudaGraph_t graph, int* result = nullptr,
                   cudaGraphNode_t* at_fault = nullptr);
cudaGraph_t captured_graph(cudaStream_t on, Nodes* frontier = nullptr);
void set_frontier(cudaStream_t on, Nodes frontier);

// A kernel with its argument.
struct Call {
  Call(void (*function)(Args), int index, long long value = 0,
       cudaGraphConditionalHandle handle = 0)
      : kernel(function), args{cell(index), value, handle} {}
  cudaKernelNodeParams params();
  void launch(cudaStream_t on);

  void (*kernel)(Args);
  Args args;
  void* list[1] = {};
};

// Adds nodes to a graph, each behind the last.
struct Chain {
  Chain& then(Call call);
  // Gives the bodies.
  std::vector<Chain> then(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type,
                          unsigned int size = 1);

  cudaGraph_t graph;
  Nodes last;
};

struct Graph : Chain {
  Graph();
  // Captures `work` on `stream`.
  explicit Graph(const std::function<void()>& work);
  Graph(const Graph&) = delete;
  ~Graph() { (void)cudaGraphDestroy(graph); }
};

struct Exec {
  explicit Exec(const Chain& of);
  Exec(const Exec&) = delete;
  ~Exec() { (void)cudaGraphExecDestroy(exec); }
  void launch(cudaStream_t on = stream) const;

  cudaGraphExec_t exec = nullptr;
};

// Captures `work` on a stream into an existing graph.
void capture_into(cudaGraph_t graph, cudaStream_t on, const std::function<void()>& work,
                  const Nodes& after = {});
// Adds a conditional node to the capture that is open on a stream, and gives its bodies.
std::vector<Chain> insert(cudaStream_t on, cudaGraphConditionalHandle handle,
                          cudaGraphConditionalNodeType type, unsigned int size = 1);
// Makes `later` wait for the work that is on `earlier`.
void order(cudaStream_t earlier, cudaStream_t later);

// Appends a loop that adds `step` to cell 0, `passes` times. Gives the node that adds.
cudaGraphNode_t add_loop(Chain& chain, long long passes, long long step = 1);
