// The error codes of calls that CUDA refuses.

#include "harness.h"

static void answer(const char* label, cudaError_t error) {
  (void)cudaGetLastError();
  print(label, {error});
}

static cudaError_t try_adding(cudaGraph_t graph, cudaGraphConditionalHandle handle,
                              cudaGraphConditionalNodeType type = IF, unsigned int size = 1) {
  cudaGraphNode_t node;
  cudaGraphNodeParams params = conditional(handle, type, size);
  return add_node(&node, graph, {}, &params);
}

// Prints the code, the result, and whether a node is named.
static void try_instantiating(const char* label, cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t exec = nullptr;
  cudaGraphInstantiateParams params = {};
  params.flags = flags;
  const cudaError_t error = cudaGraphInstantiateWithParams(&exec, graph, &params);
  (void)cudaGetLastError();
  print(label, {error, params.result_out, params.errNode_out != nullptr});
  if (error == cudaSuccess) OK(cudaGraphExecDestroy(exec));
}

CASE(error_for_a_bad_handle_request) {
  Graph graph;
  cudaGraphConditionalHandle handle;
  answer("no graph", cudaGraphConditionalHandleCreate(&handle, nullptr, 0, 0));
  answer("unknown flag", cudaGraphConditionalHandleCreate(&handle, graph.graph, 0, 2));
  answer("no result", cudaGraphConditionalHandleCreate(nullptr, graph.graph, 0, 0));
}

CASE(error_for_a_bad_size_or_type) {
  Graph graph;
  const auto adding = [&](cudaGraphConditionalNodeType type, unsigned int size) {
    return try_adding(graph.graph, new_handle(graph.graph), type, size);
  };
  answer("IF of 0", adding(IF, 0));
  answer("IF of 3", adding(IF, 3));
  answer("WHILE of 2", adding(WHILE, 2));
  answer("SWITCH of 0", adding(SWITCH, 0));
  answer("type 3", adding(cudaGraphConditionalNodeType(3), 1));
}

CASE(error_for_a_bad_node_request) {
  Graph graph, other;
  cudaGraphNode_t node;
  cudaGraphNodeParams params = conditional(new_handle(graph.graph), IF, 1);
  answer("no graph", add_node(&node, nullptr, {}, &params));
  answer("no result", add_node(nullptr, graph.graph, {}, &params));
  answer("no parameters", add_node(&node, graph.graph, {}, nullptr));
  answer("another graph's dependency",
         add_node(&node, graph.graph, other.then({add, 0}).last, &params));
  answer("after those", add_node(&node, graph.graph, {}, &params));
}

CASE(error_for_a_handle_that_is_not_free) {
  Graph graph, other;
  answer("made up", try_adding(graph.graph, 12345));
  answer("of another graph", try_adding(graph.graph, new_handle(other.graph)));
  const auto handle = new_handle(graph.graph);
  const auto sides = graph.then(handle, IF, 2);
  answer("used twice", try_adding(graph.graph, handle));
  answer("used again in its body", try_adding(sides[0].graph, handle));
  answer("of a body, used outside", try_adding(graph.graph, new_handle(sides[0].graph)));
  answer("of a body, used in the other", try_adding(sides[1].graph, new_handle(sides[0].graph)));
}

CASE(error_is_the_last_error) {
  Graph graph;
  const cudaError_t error = try_adding(graph.graph, new_handle(graph.graph), IF, 0);
  print("code, last error", {error, cudaGetLastError()});
}

CASE(error_for_an_unused_handle) {
  Graph alone, beside, within;
  new_handle(alone.then({add, 0}).graph);
  try_instantiating("alone", alone.graph);
  add_loop(beside, 1);
  new_handle(beside.graph);
  try_instantiating("beside another", beside.graph);
  new_handle(within.then(new_handle(within.graph), IF)[0].graph);
  try_instantiating("of a body", within.graph);
}

CASE(error_for_a_second_executable) {
  Graph graph;
  add_loop(graph, 1);
  {
    const Exec first(graph);
    try_instantiating("while the first lives", graph.graph);
  }
  try_instantiating("afterwards", graph.graph);
}

CASE(error_for_a_copy) {
  Graph graph, parent;
  add_loop(graph, 1);
  cudaGraph_t clone;
  cudaGraphNode_t child;
  answer("clone", cudaGraphClone(&clone, graph.graph));
  answer("child", cudaGraphAddChildGraphNode(&child, parent.graph, nullptr, 0, graph.graph));
  cudaGraphNodeParams params = {};
  params.type = cudaGraphNodeTypeGraph;
  params.graph.graph = graph.graph;
  answer("child by parameters", add_node(&child, parent.graph, {}, &params));
}

CASE(error_for_a_copy_of_a_part) {
  Graph graph, unused;
  const cudaGraph_t body = graph.then(new_handle(graph.graph), IF)[0].then({add, 0}).graph;
  new_handle(unused.graph);
  for (const cudaGraph_t original : {body, unused.graph}) {
    cudaGraph_t clone;
    const cudaError_t error = cudaGraphClone(&clone, original);
    answer(original == body ? "a body" : "a graph with only a handle", error);
    if (error == cudaSuccess) OK(cudaGraphDestroy(clone));
  }
}

CASE(error_for_instantiating_a_body) {
  Graph graph;
  try_instantiating("body", graph.then(new_handle(graph.graph), IF)[0].then({add, 0}).graph);
}

CASE(error_for_destroying_a_body) {
  Graph graph;
  answer("body", cudaGraphDestroy(graph.then(new_handle(graph.graph), IF)[0].graph));
}

CASE(error_for_a_host_node_in_a_body) {
  cudaHostNodeParams params = {};
  params.fn = [](void*) {};
  Graph direct, indirect, child;
  cudaGraphNode_t node;
  const cudaGraph_t body = direct.then(new_handle(direct.graph), IF)[0].graph;
  answer("adding", cudaGraphAddHostNode(&node, body, nullptr, 0, &params));
  try_instantiating("in a body", direct.graph);
  OK(cudaGraphAddHostNode(&node, child.graph, nullptr, 0, &params));
  const cudaGraph_t other = indirect.then(new_handle(indirect.graph), IF)[0].graph;
  answer("adding its child", cudaGraphAddChildGraphNode(&node, other, nullptr, 0, child.graph));
  try_instantiating("in a body's child", indirect.graph);
}

CASE(error_for_a_cycle) {
  Graph graph;
  const cudaGraphNode_t first = graph.then({add, 0}).last[0];
  graph.then(new_handle(graph.graph), IF);
  answer("adding", add_edge(graph.graph, graph.last[0], first));
  try_instantiating("instantiating", graph.graph);
}

CASE(error_for_launch_from_the_device) {
  Graph graph;
  add_loop(graph, 1);
  try_instantiating("instantiating", graph.graph, cudaGraphInstantiateFlagDeviceLaunch);
}

CASE(error_for_a_launch_into_a_capture) {
  Graph graph;
  add_loop(graph, 1);
  const Exec exec(graph);
  cudaGraph_t captured = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  answer("launch", cudaGraphLaunch(exec.exec, stream));
  answer("end", cudaStreamEndCapture(stream, &captured));
  if (captured) OK(cudaGraphDestroy(captured));
  exec.launch();
  print_cells("sum", 1);
}

CASE(error_for_instantiating_during_a_capture) {
  Graph graph;
  add_loop(graph, 1);
  cudaGraphExec_t exec = nullptr;
  cudaGraph_t captured = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  answer("instantiate", cudaGraphInstantiateWithFlags(&exec, graph.graph, 0));
  answer("end", cudaStreamEndCapture(stream, &captured));
  Exec(graph).launch();
  print_cells("sum", 1);
}

CASE(error_for_a_node_that_cannot_be_set) {
  Graph graph, other;
  add_loop(graph, 1);
  const Exec exec(graph);
  Call call(add, 0);
  const cudaKernelNodeParams params = call.params();
  answer("as a kernel", cudaGraphExecKernelNodeSetParams(exec.exec, graph.last[0], &params));
  answer("disabled", cudaGraphNodeSetEnabled(exec.exec, graph.last[0], 0));
  answer("of another graph",
         cudaGraphExecKernelNodeSetParams(exec.exec, add_loop(other, 1), &params));
}

// Older toolkits lack these calls, so it prints nothing.
#if defined(CUDART_VERSION) ? CUDART_VERSION >= 12020 : HIP_VERSION_MAJOR >= 7
CASE(error_for_new_conditional_parameters) {
  Graph graph;
  const auto handle = new_handle(graph.graph);
  graph.then(handle, IF);
  const Exec exec(graph);
  cudaGraphNodeParams params = conditional(handle, WHILE, 1);
  REQUIRE(cudaGraphNodeSetParams(graph.last[0], &params) == cudaErrorNotSupported);
  REQUIRE(cudaGraphExecNodeSetParams(exec.exec, graph.last[0], &params) == cudaErrorNotSupported);
  (void)cudaGetLastError();
}
#endif
