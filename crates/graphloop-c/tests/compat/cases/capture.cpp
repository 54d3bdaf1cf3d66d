// Bodies that are captured, and conditional nodes that are added in mid-capture.

#include "harness.h"

static void emit(cudaStream_t on, int digit, int index = 0) {
  Call(append, index, digit).launch(on);
}

// Captures a loop on `on`, with its body on `inner`. It counts in cell `counter`.
static void repeat(cudaStream_t on, cudaStream_t inner, int counter, int passes,
                   const std::function<void()>& pass) {
  const auto handle = new_handle(captured_graph(on));
  Call(assign, counter, passes).launch(on);
  Call(set_to_cell, counter, 0, handle).launch(on);
  capture_into(insert(on, handle, WHILE)[0].graph, inner, [&] {
    pass();
    Call(count_down, counter, 0, handle).launch(inner);
  });
}

static void run(const Graph& graph, int cells = 1) {
  const Exec exec(graph);
  exec.launch();
  print_cells("first launch", cells);
  exec.launch();
  print_cells("second launch", cells);
}

CASE(capture_fills_a_body) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 1);
  const cudaGraph_t body = graph.then({assign, 2, 3}).then(handle, WHILE)[0].graph;
  OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0,
                                   cudaStreamCaptureModeRelaxed));
  REQUIRE(captured_graph(stream) == body);
  emit(stream, 1);
  OK(cudaMemcpyAsync(cell(1), cell(0), sizeof(long long), cudaMemcpyDeviceToDevice, stream));
  Call(count_down, 2, 0, handle).launch(stream);
  OK(cudaStreamEndCapture(stream, nullptr));
  run(graph, 2);
}

CASE(capture_may_be_empty) {
  Graph graph;
  capture_into(graph.then(new_handle(graph.graph, 1), IF)[0].graph, stream, [] {});
  graph.then({append, 0, 1});
  run(graph);
}

CASE(capture_mixes_with_added_nodes) {
  Graph graph;
  Chain body = graph.then(new_handle(graph.graph, 1), IF)[0];
  body.then({append_late, 0, 1});
  for (const int digit : {2, 3}) {
    capture_into(
        body.graph, stream,
        [&] {
          Call(append_late, 0, digit).launch(stream);
          captured_graph(stream, &body.last);
        },
        Nodes(body.last));
  }
  const cudaGraphNode_t captured = body.last[0];
  body.then({append, 0, 4});
  Chain apart{body.graph, {}};
  OK(add_edge(body.graph, captured, apart.then({append, 1, 5}).last[0]));
  run(graph, 2);
}

CASE(capture_depends_on_nodes_that_were_there) {
  Graph graph;
  Chain body = graph.then(new_handle(graph.graph, 1), IF)[0], other = body;
  body.then({append_late, 0, 1});
  other.then({append_late, 1, 1});
  capture_into(body.graph, stream, [&] {
    set_frontier(stream, body.last);
    emit(stream, 2);
    other.then(new_handle(body.graph, 1), IF)[0].then({append, 1, 2});
    other.last.push_back(body.last[0]);
    Nodes frontier;
    captured_graph(stream, &frontier);
    frontier.insert(frontier.end(), other.last.begin(), other.last.end());
    set_frontier(stream, frontier);
    emit(stream, 3, 1);
  });
  run(graph, 2);
}

CASE(captured_nodes_take_new_edges) {
  Graph graph;
  Chain body = graph.then(new_handle(graph.graph, 1), IF)[0];
  body.then({append_late, 0, 1});
  Nodes captured;
  capture_into(body.graph, stream, [&] {
    for (const int digit : {2, 3}) {
      Nodes frontier;
      set_frontier(stream, {});
      Call(digit == 2 ? append_late : append, 0, digit).launch(stream);
      captured_graph(stream, &frontier);
      captured.push_back(frontier[0]);
    }
    OK(add_edge(body.graph, body.last[0], captured[0]));
    set_frontier(stream, captured);
  });
  OK(add_edge(body.graph, captured[0], captured[1]));
  run(graph);
}

CASE(capture_forks_within_a_body) {
  Graph graph([] {
    repeat(stream, side, 4, 2, [] {
      order(side, third);
      emit(side, 1);
      Call(append_late, 1, 2).launch(third);
      order(third, side);
      emit(side, 3, 1);
    });
  });
  run(graph, 2);
}

CASE(capture_takes_each_kind_of_node_midway) {
  Graph graph([] {
    const auto branch = new_handle(captured_graph(stream), 0);
    const auto index = new_handle(captured_graph(stream));
    emit(stream, 1);
    capture_into(insert(stream, branch, IF, 2)[1].graph, side, [] { emit(side, 2); });
    repeat(stream, side, 4, 2, [] { emit(side, 3); });
    Call(set_to_value, 0, 1, index).launch(stream);
    int digit = 4;
    for (Chain& body : insert(stream, index, SWITCH, 3)) body.then({append, 0, digit++});
    emit(stream, 9);
  });
  run(graph);
}

CASE(captures_nest) {
  Graph graph([] {
    repeat(stream, side, 4, 2, [] {
      emit(side, 1);
      repeat(side, third, 5, 3, [] { emit(third, 2); });
      emit(side, 3);
    });
    emit(stream, 9);
  });
  run(graph);
}

CASE(capture_has_conditional_nodes_on_two_streams) {
  Graph graph([] {
    order(stream, side);
    repeat(stream, third, 4, 3, [] { emit(third, 1); });
    repeat(side, third, 5, 2, [] { emit(third, 2, 1); });
    order(side, stream);
    emit(stream, 9);
    emit(stream, 9, 1);
  });
  run(graph, 2);
}

// The way of a library that has one stream: it ends the capture, fills the body, and goes on.
CASE(capture_pauses_for_a_body) {
  Graph graph;
  std::vector<Chain> bodies;
  Nodes frontier;
  for (const int digit : {1, 3}) {
    const auto handle = new_handle(graph.graph, 1);
    capture_into(
        graph.graph, stream,
        [&] {
          emit(stream, digit);
          bodies = insert(stream, handle, IF);
          captured_graph(stream, &frontier);
        },
        Nodes(frontier));
    capture_into(bodies[0].graph, stream, [&] { emit(stream, digit + 1); });
  }
  capture_into(graph.graph, stream, [&] { captured_graph(stream, &frontier); }, Nodes(frontier));
  capture_into(graph.graph, stream, [] { emit(stream, 9); }, frontier);
  run(graph);
}

CASE(captured_node_can_be_edited) {
  Graph graph;
  Nodes captured;
  capture_into(graph.then(new_handle(graph.graph, 1), IF)[0].graph, stream, [&] {
    emit(stream, 1);
    captured_graph(stream, &captured);
  });
  Call two(append, 0, 2), three(append, 0, 3);
  const cudaKernelNodeParams before = two.params(), after = three.params();
  OK(cudaGraphKernelNodeSetParams(captured[0], &before));
  const Exec exec(graph);
  exec.launch();
  OK(cudaGraphExecKernelNodeSetParams(exec.exec, captured[0], &after));
  exec.launch();
  print_cells("trace", 1);
}

CASE(captured_graph_is_updated_from_another) {
  const auto solver = [](int passes, int digit) {
    return [=] { repeat(stream, side, 4, passes, [=] { emit(side, digit); }); };
  };
  const Exec exec(Graph(solver(2, 1)));
  exec.launch();
  OK(update(exec.exec, Graph(solver(3, 2)).graph));
  exec.launch();
  print_cells("trace", 1);
}

CASE(capture_continues_a_graph_without_conditional_nodes) {
  Graph graph;
  graph.then({append_late, 0, 1});
  capture_into(graph.graph, stream, [] { emit(stream, 2); }, graph.last);
  run(graph);
}
