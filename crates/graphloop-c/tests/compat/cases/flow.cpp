// What each kind of conditional node does, in graphs that are built node by node.

#include "harness.h"

// Launches once for each value of cell 1, and prints what each launch left in cell 0.
static void try_values(const Graph& graph, std::initializer_list<long long> values) {
  const Exec exec(graph);
  std::vector<long long> traces;
  for (const long long value : values) {
    put(0, 0);
    put(1, value);
    exec.launch();
    traces.push_back(get(0));
  }
  print("traces", traces);
}

// A node on cell 1, between work that appends 8 and work that appends 9.
static std::vector<Chain> decide(Graph& graph, cudaGraphConditionalHandle handle,
                                 cudaGraphConditionalNodeType type, unsigned int size) {
  graph.then({append, 0, 8}).then({set_to_cell, 1, 0, handle});
  std::vector<Chain> bodies = graph.then(handle, type, size);
  graph.then({append, 0, 9});
  return bodies;
}

CASE(if_runs_for_any_value_but_zero) {
  Graph graph;
  decide(graph, new_handle(graph.graph), IF, 1)[0].then({append, 0, 1}).then({append, 0, 2});
  try_values(graph, {0, 1, 0, 7, 256, 0x80000000});
}

CASE(if_else_runs_one_side_though_it_flips_the_handle) {
  Graph graph;
  const auto handle = new_handle(graph.graph);
  auto sides = decide(graph, handle, IF, 2);
  sides[0].then({append, 0, 1}).then({set_to_value, 0, 0, handle});
  sides[1].then({append, 0, 2}).then({set_to_value, 0, 1, handle});
  try_values(graph, {0, 1, 2, 0});
}

CASE(while_tests_first) {
  Graph graph;
  const auto handle = new_handle(graph.graph);
  decide(graph, handle, WHILE, 1)[0].then({append, 0, 1}).then({count_down, 1, 0, handle});
  try_values(graph, {0, 1, 5, 0});
}

CASE(switch_runs_one_body_or_none) {
  Graph graph;
  const auto handle = new_handle(graph.graph);
  int index = 0;
  for (Chain& body : decide(graph, handle, SWITCH, 3)) {
    ++index;
    body.then({append, 0, index}).then({set_to_value, 0, index, handle});
  }
  try_values(graph, {0, 1, 2, 3, 256, 0xffffffff});
}

CASE(switch_has_many_bodies) {
  Graph graph;
  int index = 0;
  for (Chain& body : decide(graph, new_handle(graph.graph), SWITCH, 300))
    body.then({assign, 0, ++index});
  try_values(graph, {0, 255, 256, 299, 300});
}

CASE(bodies_may_be_empty) {
  Graph graph;
  decide(graph, new_handle(graph.graph), IF, 1);
  decide(graph, new_handle(graph.graph), IF, 2)[1].then({append, 0, 1});
  decide(graph, new_handle(graph.graph), SWITCH, 3)[1].then({append, 0, 2});
  graph.then(new_handle(graph.graph, 0), WHILE);
  try_values(graph, {0, 1, 2});
}

CASE(default_decides_where_no_kernel_does) {
  Graph graph;
  graph.then(new_handle(graph.graph, 0), IF)[0].then({append, 0, 1});
  graph.then(new_handle(graph.graph, 5), IF)[0].then({append, 0, 2});
  graph.then(new_handle(graph.graph, 2), SWITCH, 3)[2].then({append, 0, 3});
  try_values(graph, {0, 0});
}

CASE(default_is_applied_on_each_launch) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 1);
  graph.then(handle, WHILE)[0].then({append, 0, 1}).then({count_down, 1, 0, handle});
  try_values(graph, {3, 0, 2});
}

CASE(default_is_not_applied_on_each_entry) {
  for (const bool is_of_body : {false, true}) {
    Graph graph;
    const auto outer = new_handle(graph.graph, 1);
    Chain body = graph.then(outer, WHILE)[0];
    const auto inner = new_handle(is_of_body ? body.graph : graph.graph, 1);
    body.then({append, 0, 1}).then({assign, 2, 2});
    body.then(inner, WHILE)[0].then({append, 0, 2}).then({count_down, 2, 0, inner});
    body.then({count_down, 1, 0, outer});
    try_values(graph, {3, 2});
  }
}

CASE(handle_keeps_its_value_within_a_launch) {
  Graph graph;
  const auto loop = new_handle(graph.graph, 1), branch = new_handle(graph.graph, 0);
  graph.then({set_to_value, 0, 0, branch}).then({set_to_value, 0, 1, branch});
  Chain body = graph.then(loop, WHILE)[0];
  body.then(branch, IF)[0].then({append, 0, 1});
  body.then({count_down, 1, 0, loop});
  graph.then({append_late, 2, 1}).then({set_to_value, 0, 0, branch});
  try_values(graph, {3, 2});
}

CASE(handle_works_from_device_memory) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 0);
  put(2, static_cast<long long>(handle));
  graph.then({set_stored, 2, 1}).then(handle, IF)[0].then({append, 0, 1});
  try_values(graph, {0});
}

CASE(kinds_nest) {
  Graph graph;
  const auto outer = new_handle(graph.graph, 1), inner = new_handle(graph.graph);
  const auto which = new_handle(graph.graph), whether = new_handle(graph.graph);
  Chain pass = graph.then(outer, WHILE)[0];
  auto arms = pass.then({set_to_cell, 1, 0, which}).then(which, SWITCH, 4);
  arms[1].then({append, 0, 1});
  arms[2].then({assign, 2, 3}).then({set_to_value, 0, 1, inner});
  Chain step = arms[2].then(inner, WHILE)[0];
  auto sides = step.then({count_down, 2, 0, whether}).then(whether, IF, 2);
  sides[0].then({append, 0, 2});
  sides[1].then({append, 0, 3}).then({set_to_value, 0, 0, inner});
  arms[3].then({append, 0, 4});
  pass.then({append, 0, 9}).then({count_down, 1, 0, outer});
  try_values(graph, {4, 2});
}

CASE(nesting_is_64_deep) {
  Graph graph;
  Chain level = graph;
  for (int depth = 0; depth < 64; ++depth) {
    const auto handle = new_handle(graph.graph);
    level = level.then({add, 0, 1}).then({count_down, 1, 0, handle}).then(handle, IF)[0];
  }
  level.then({add, 0, 1000});
  try_values(graph, {1, 40, 65});
}

CASE(parallel_branches_fork_and_join) {
  Graph graph;
  graph.then({assign, 4, 3}).then({assign, 5, 2});
  Chain left = graph, right = graph, plain = graph;
  const auto one = new_handle(graph.graph, 1), other = new_handle(graph.graph, 1);
  left.then(one, WHILE)[0].then({append, 0, 1}).then({count_down, 4, 0, one});
  left.then({append, 0, 2}).then(new_handle(graph.graph, 1), IF)[0].then({append, 0, 3});
  right.then({append_late, 1, 4});
  right.then(other, WHILE)[0].then({append, 1, 5}).then({count_down, 5, 0, other});
  plain.then({append_late, 2, 6});
  graph.last = {left.last[0], right.last[0], plain.last[0]};
  graph.then({append, 0, 9}).then({append, 1, 9}).then({append, 2, 9});
  Exec(graph).launch();
  print_cells("branches", 3);
}

CASE(edges_order_nodes_whatever_their_age) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 0);
  Chain last = graph, middle = graph, first = graph;
  last.then({append, 0, 3});
  middle.then(handle, IF)[0].then({append, 0, 2});
  first.then({append, 0, 1}).then({set_to_value, 0, 1, handle});
  OK(add_edge(graph.graph, middle.last[0], last.last[0]));
  OK(add_edge(graph.graph, first.last[0], middle.last[0]));
  try_values(graph, {0});
}

CASE(long_rows_and_long_loops_run_in_full) {
  Graph graph;
  for (int loop = 0; loop < 100; ++loop) add_loop(graph, 2);
  add_loop(graph, 1000, 1000);
  try_values(graph, {0});
}

CASE(body_holds_copies_fills_and_children) {
  Graph graph, child;
  const auto handle = new_handle(graph.graph, 1);
  child.then({append, 0, 1}).then({count_down, 1, 0, handle});
  const cudaGraph_t body = graph.then(handle, WHILE)[0].graph;
  cudaGraphNode_t nodes[4];
  OK(cudaGraphAddEmptyNode(&nodes[0], body, nullptr, 0));
  OK(cudaGraphAddChildGraphNode(&nodes[1], body, &nodes[0], 1, child.graph));
  OK(cudaGraphAddMemcpyNode1D(&nodes[2], body, &nodes[1], 1, cell(2), cell(0), sizeof(long long),
                              cudaMemcpyDeviceToDevice));
  cudaGraphNodeParams fill = {};
  fill.type = cudaGraphNodeTypeMemset;
  fill.memset.dst = cell(3);
  fill.memset.value = 7;
  fill.memset.elementSize = 1;
  fill.memset.width = 2;
  fill.memset.height = 1;
  OK(add_node(&nodes[3], body, {nodes[2]}, &fill));
  put(1, 3);
  Exec(graph).launch();
  print_cells("cells", 4);
}

CASE(host_nodes_run_around_conditional_ones) {
  Graph graph;
  long long calls = 0;
  cudaHostNodeParams params = {};
  params.fn = [](void* counter) { ++*static_cast<long long*>(counter); };
  params.userData = &calls;
  for (int round = 0; round < 2; ++round) {
    cudaGraphNode_t node;
    OK(cudaGraphAddHostNode(&node, graph.graph, graph.last.data(), graph.last.size(), &params));
    graph.last = {node};
    add_loop(graph, 3);
  }
  try_values(graph, {0, 0});
  print("calls", {calls});
}

CASE(graph_shows_its_conditional_nodes) {
  Graph graph;
  add_loop(graph, 1);
  size_t count = 0;
  cudaGraphNodeType type;
  OK(cudaGraphGetNodes(graph.graph, nullptr, &count));
  OK(cudaGraphNodeGetType(graph.last[0], &type));
  print("nodes, is conditional",
        {static_cast<long long>(count), type == cudaGraphNodeTypeConditional});
}

// A toolkit has one of the two signatures, and the header has both.
CASE(add_node_has_two_signatures) {
  Graph graph;
  cudaGraphNode_t first, second;
  cudaGraphNodeParams one = conditional(new_handle(graph.graph, 1), IF, 1);
  cudaGraphNodeParams other = conditional(new_handle(graph.graph, 1), IF, 1);
#ifdef GRAPHLOOP_COMPAT
  OK(cudaGraphAddNode(&first, graph.graph, NULL, 0, &one));
  OK(cudaGraphAddNode(&second, graph.graph, &first, NULL, 1, &other));
#else
  OK(add_node(&first, graph.graph, {}, &one));
  OK(add_node(&second, graph.graph, {first}, &other));
#endif
  Chain{other.conditional.phGraph_out[0], {}}.then({append, 0, 2});
  Chain{one.conditional.phGraph_out[0], {}}.then({append, 0, 1});
  try_values(graph, {0});
}
