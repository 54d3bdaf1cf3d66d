// Updates of an executable: whole, and node by node.

#include "harness.h"

// Prints the answer to an update from `graph`, and then what the executable does.
static void try_update(const char* label, const Exec& exec, const Chain& graph) {
  int result = -1;
  cudaGraphNode_t at_fault = nullptr;
  const cudaError_t error = update(exec.exec, graph.graph, &result, &at_fault);
  (void)cudaGetLastError();
  put(0, 0);
  exec.launch();
  print(label, {error, result, at_fault != nullptr, get(0)});
}

// A graph of one conditional node, whose bodies append `digit` and the digits after it.
struct Branch : Graph {
  Branch(unsigned int value, int digit, cudaGraphConditionalNodeType type = IF,
         unsigned int size = 2)
      : handle(new_handle(graph, value)), bodies(then(handle, type, size)) {
    for (Chain& body : bodies) body.then({append, 0, digit++});
  }

  cudaGraphConditionalHandle handle;
  std::vector<Chain> bodies;
};

CASE(update_takes_arguments_and_defaults) {
  const Exec exec(Branch(1, 1));
  try_update("arguments", exec, Branch(1, 3));
  try_update("default", exec, Branch(0, 3));
}

CASE(update_takes_the_same_graph_after_an_edit) {
  Graph graph;
  const cudaGraphNode_t adds = add_loop(graph, 3);
  const Exec exec(graph);
  Call call(add, 0, 100);
  const cudaKernelNodeParams params = call.params();
  OK(cudaGraphKernelNodeSetParams(adds, &params));
  try_update("edited", exec, graph);
}

CASE(update_leaves_a_launch_under_way_alone) {
  Branch first(1, 1), second(1, 3);
  first.bodies[0].then({append_late, 0, 8}).then({set_to_value, 0, 0, first.handle});
  second.bodies[0].then({append_late, 0, 9}).then({set_to_value, 0, 0, second.handle});
  const Exec exec(first);
  exec.launch();
  OK(update(exec.exec, second.graph));
  exec.launch(side);
  print_cells("trace", 1);
}

CASE(update_from_a_graph_that_has_its_own_executable) {
  Graph first, second;
  add_loop(first, 2);
  add_loop(second, 3, 10);
  const Exec exec(first), other(second);
  try_update("updated", exec, second);
  other.launch();
  exec.launch();
  print_cells("both", 1);
}

CASE(update_refuses_another_shape) {
  const Exec exec(Branch(1, 1));
  Branch longer(1, 3), fuller(1, 3), refilled(1, 3);
  longer.then({append, 0, 9});
  try_update("one more node", exec, longer);
  fuller.bodies[1].then({append, 0, 9});
  try_update("one more node in a body", exec, fuller);
  cudaGraphNode_t empty;
  OK(cudaGraphDestroyNode(refilled.bodies[0].last[0]));
  OK(cudaGraphAddEmptyNode(&empty, refilled.bodies[0].graph, nullptr, 0));
  try_update("another type in a body", exec, refilled);
  try_update("another size", exec, Branch(1, 3, IF, 1));
  try_update("another kind", exec, Branch(1, 3, SWITCH, 2));
  Graph plain;
  plain.then({append, 0, 7});
  try_update("no conditional node", exec, plain);
  try_update("a first conditional node", Exec(plain), Branch(1, 3));
}

CASE(update_refuses_other_edges) {
  Branch first(1, 1), second(1, 3);
  first.then({append, 1, 1});
  Chain{second.graph, {}}.then({append, 1, 1});
  try_update("an edge less", Exec(first), second);
}

CASE(update_refuses_an_unused_handle) {
  Branch spare(1, 3);
  new_handle(spare.graph, 1);
  try_update("unused", Exec(Branch(1, 1)), spare);
}

CASE(node_of_an_executable_is_set) {
  Graph graph;
  const cudaGraphNode_t inside = add_loop(graph, 3), outside = graph.then({add, 1, 1}).last[0];
  const Exec exec(graph);
  Call ten(add, 0, 10), twenty(add, 1, 20);
  const cudaKernelNodeParams for_inside = ten.params(), for_outside = twenty.params();
  exec.launch();
  OK(cudaGraphExecKernelNodeSetParams(exec.exec, inside, &for_inside));
  OK(cudaGraphExecKernelNodeSetParams(exec.exec, outside, &for_outside));
  exec.launch();
  print_cells("sums", 2);
}

CASE(node_stays_disabled_through_an_update) {
  Graph first, second;
  const cudaGraphNode_t adds = add_loop(first, 3);
  add_loop(second, 2, 10);
  const Exec exec(first);
  OK(cudaGraphNodeSetEnabled(exec.exec, adds, 0));
  try_update("disabled", exec, second);
  unsigned int is_enabled = 1;
  OK(cudaGraphNodeGetEnabled(exec.exec, adds, &is_enabled));
  OK(cudaGraphNodeSetEnabled(exec.exec, adds, 1));
  exec.launch();
  print("was enabled, sum", {is_enabled, get(0)});
}

CASE(node_sets_the_first_handle_after_an_update) {
  Graph graphs[2];
  cudaGraphConditionalHandle handles[2];
  Nodes setters;
  for (int which = 0; which < 2; ++which) {
    handles[which] = new_handle(graphs[which].graph, 0);
    setters.push_back(graphs[which].then({set_to_value, 0, 0, handles[which]}).last[0]);
    graphs[which].then(handles[which], IF)[0].then({append, 0, which + 1});
  }
  const Exec exec(graphs[0]);
  try_update("updated", exec, graphs[1]);
  Call call(set_to_value, 0, 1, handles[0]);
  const cudaKernelNodeParams params = call.params();
  OK(cudaGraphExecKernelNodeSetParams(exec.exec, setters[0], &params));
  exec.launch();
  print_cells("trace", 1);
}
