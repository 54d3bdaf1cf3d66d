#include "harness.h"

#if defined(CUDART_VERSION) && CUDART_VERSION >= 13000
#define NO_EDGE_DATA nullptr,
#else
#define NO_EDGE_DATA
#endif

cudaGraphConditionalHandle new_handle(cudaGraph_t graph) {
  cudaGraphConditionalHandle handle;
  OK(cudaGraphConditionalHandleCreate(&handle, graph));
  return handle;
}

cudaGraphConditionalHandle new_handle(cudaGraph_t graph, unsigned int value) {
  cudaGraphConditionalHandle handle;
  OK(cudaGraphConditionalHandleCreate(&handle, graph, value, cudaGraphCondAssignDefault));
  return handle;
}

cudaGraphNodeParams conditional(cudaGraphConditionalHandle handle,
                                cudaGraphConditionalNodeType type, unsigned int size) {
  cudaGraphNodeParams params = {};
  params.type = cudaGraphNodeTypeConditional;
  params.conditional.handle = handle;
  params.conditional.type = type;
  params.conditional.size = size;
  return params;
}

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const Nodes& after,
                     cudaGraphNodeParams* params) {
  return cudaGraphAddNode(node, graph, after.data(), NO_EDGE_DATA after.size(), params);
}

cudaError_t add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  return cudaGraphAddDependencies(graph, &from, &to, NO_EDGE_DATA 1);
}

cudaError_t update(cudaGraphExec_t exec, cudaGraph_t graph, int* result,
                   cudaGraphNode_t* at_fault) {
#ifdef __HIP_PLATFORM_AMD__
  struct {
    hipGraphExecUpdateResult result;
    hipGraphNode_t errorNode;
  } info = {};
  const hipError_t error = hipGraphExecUpdate(exec, graph, &info.errorNode, &info.result);
#else
  cudaGraphExecUpdateResultInfo info = {};
  const cudaError_t error = cudaGraphExecUpdate(exec, graph, &info);
#endif
  if (result) *result = info.result;
  if (at_fault) *at_fault = info.errorNode;
  return error;
}

cudaGraph_t captured_graph(cudaStream_t on, Nodes* frontier) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
  OK(cudaStreamGetCaptureInfo(on, &status, nullptr, &graph, &nodes, NO_EDGE_DATA & count));
  REQUIRE(status == cudaStreamCaptureStatusActive);
  if (frontier) frontier->assign(nodes, nodes + count);
  return graph;
}

void set_frontier(cudaStream_t on, Nodes frontier) {
  OK(cudaStreamUpdateCaptureDependencies(on, frontier.data(), NO_EDGE_DATA frontier.size(),
                                         cudaStreamSetCaptureDependencies));
}

cudaKernelNodeParams Call::params() {
  cudaKernelNodeParams params = {};
  params.func = reinterpret_cast<void*>(kernel);
  params.gridDim = params.blockDim = dim3(1);
  list[0] = &args;
  params.kernelParams = list;
  return params;
}

void Call::launch(cudaStream_t on) {
  const cudaKernelNodeParams own = params();
  OK(cudaLaunchKernel(static_cast<const void*>(own.func), own.gridDim, own.blockDim, list, 0, on));
}

Chain& Chain::then(Call call) {
  const cudaKernelNodeParams params = call.params();
  cudaGraphNode_t node;
  OK(cudaGraphAddKernelNode(&node, graph, last.data(), last.size(), &params));
  last = {node};
  return *this;
}

std::vector<Chain> Chain::then(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type,
                               unsigned int size) {
  cudaGraphNodeParams params = conditional(handle, type, size);
  cudaGraphNode_t node;
  OK(add_node(&node, graph, last, &params));
  last = {node};
  std::vector<Chain> bodies;
  for (unsigned int body = 0; body < size; ++body)
    bodies.push_back({params.conditional.phGraph_out[body], {}});
  return bodies;
}

Graph::Graph() { OK(cudaGraphCreate(&graph, 0)); }

Graph::Graph(const std::function<void()>& work) {
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
}

Exec::Exec(const Chain& of) { OK(cudaGraphInstantiateWithFlags(&exec, of.graph, 0)); }

void Exec::launch(cudaStream_t on) const { OK(cudaGraphLaunch(exec, on)); }

void capture_into(cudaGraph_t graph, cudaStream_t on, const std::function<void()>& work,
                  const Nodes& after) {
  OK(cudaStreamBeginCaptureToGraph(on, graph, after.empty() ? nullptr : after.data(), nullptr,
                                   after.size(), cudaStreamCaptureModeGlobal));
  work();
  cudaGraph_t ended = nullptr;
  OK(cudaStreamEndCapture(on, &ended));
  REQUIRE(ended == graph);
}

std::vector<Chain> insert(cudaStream_t on, cudaGraphConditionalHandle handle,
                          cudaGraphConditionalNodeType type, unsigned int size) {
  Chain chain;
  chain.graph = captured_graph(on, &chain.last);
  std::vector<Chain> bodies = chain.then(handle, type, size);
  set_frontier(on, chain.last);
  return bodies;
}

void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event, earlier));
  OK(cudaStreamWaitEvent(later, event, 0));
  OK(cudaEventDestroy(event));
}

cudaGraphNode_t add_loop(Chain& chain, long long passes, long long step) {
  const cudaGraphConditionalHandle handle = new_handle(chain.graph, 1);
  Chain body = chain.then({assign, 15, passes}).then(handle, WHILE)[0];
  const cudaGraphNode_t adds = body.then({add, 0, step}).last[0];
  body.then({count_down, 15, 0, handle});
  return adds;
}
