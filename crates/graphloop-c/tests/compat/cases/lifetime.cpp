// Instantiating, launching and destroying.

#include <cstdlib>
#include <memory>
#include <thread>

#include "harness.h"
#include "other_files.h"

CASE(instantiate_has_four_forms) {
  Graph graph;
  add_loop(graph, 2);
  cudaGraphExec_t exec = nullptr;
  const auto use = [&] {
    OK(cudaGraphUpload(exec, stream));
    OK(cudaGraphLaunch(exec, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaGraphExecDestroy(exec));
  };
  OK(cudaGraphInstantiate(&exec, graph.graph, 0));
  use();
  OK(cudaGraphInstantiate(&exec, graph.graph, nullptr, nullptr, 0));
  use();
  OK(cudaGraphInstantiateWithFlags(&exec, graph.graph, cudaGraphInstantiateFlagUseNodePriority));
  use();
  cudaGraphInstantiateParams params = {};
  params.flags = cudaGraphInstantiateFlagUpload;
  params.uploadStream = stream;
  params.result_out = cudaGraphInstantiateError;
  OK(cudaGraphInstantiateWithParams(&exec, graph.graph, &params));
  use();
  print("sum, result", {get(0), params.result_out});
}

CASE(executable_ignores_later_edits_and_outlives_its_graph) {
  auto graph = std::make_unique<Graph>();
  Chain body = graph->then(new_handle(graph->graph, 1), IF)[0];
  body.then({append, 0, 1});
  const Exec exec(*graph);
  body.then({append, 0, 2});
  exec.launch();
  graph.reset();
  Graph other;
  other.then(new_handle(other.graph, 0), IF);
  exec.launch();
  print_cells("trace", 1);
}

CASE(executable_is_destroyed_while_it_runs) {
  for (int digit = 1; digit <= 3; ++digit) {
    Graph graph;
    const auto handle = new_handle(graph.graph, 1);
    graph.then(handle, IF)[0].then({append_late, 0, digit}).then({set_to_value, 0, 0, handle});
    Exec(graph).launch();
  }
  print_cells("trace", 1);
}

CASE(alone_executable_is_destroyed_at_exit) {
  static cudaGraphExec_t exec;
  Graph graph;
  add_loop(graph, 2);
  OK(cudaGraphInstantiateWithFlags(&exec, graph.graph, 0));
  OK(cudaGraphLaunch(exec, stream));
  REQUIRE(get(0) == 2);
  // Handlers run after the thread's own variables are gone.
  std::atexit([] {
    if (cudaGraphExecDestroy(exec) != cudaSuccess) std::_Exit(3);
  });
  std::exit(0);
}

CASE(alone_faulting_body_ends_its_loop_with_an_error) {
  {
    Graph graph;
    Call stray(add, 0, 1);
    stray.args.cell = nullptr;
    graph.then(new_handle(graph.graph, 1), WHILE)[0].then(stray);
    const Exec exec(graph);
    const cudaError_t error = cudaGraphLaunch(exec.exec, stream);
    REQUIRE((error != cudaSuccess ? error : cudaStreamSynchronize(stream)) ==
            cudaErrorIllegalAddress);
  }
  std::exit(0);
}

CASE(destroyed_conditional_node_frees_its_handle) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 1);
  graph.then(handle, IF)[0].then({append, 0, 1});
  OK(cudaGraphDestroyNode(graph.last[0]));
  graph.last.clear();
  graph.then(handle, IF)[0].then({append, 0, 2});
  Exec(graph).launch();
  print_cells("trace", 1);
}

CASE(launch_is_ordered_on_its_stream) {
  Graph graph;
  const auto handle = new_handle(graph.graph);
  graph.then(new_handle(graph.graph, 1), IF)[0].then({append, 0, 2});
  graph.then({set_to_cell, 1, 0, handle}).then(handle, IF)[0].then({append_late, 0, 3});
  const Exec exec(graph);
  for (const cudaStream_t on : {stream, cudaStream_t(nullptr), cudaStreamPerThread}) {
    Call(append_late, 0, 1).launch(on);
    Call(assign, 1, 1).launch(on);
    exec.launch(on);
    Call(append, 0, 4).launch(on);
    print_cells("trace", 1);
  }
}

CASE(launches_on_several_streams_take_turns) {
  Graph graph;
  const auto handle = new_handle(graph.graph, 1);
  graph.then(handle, IF)[0].then({append, 0, 1});
  graph.then({append_late, 0, 2}).then({set_to_value, 0, 0, handle});
  const Exec exec(graph);
  for (const cudaStream_t on : {stream, side, side, third}) exec.launch(on);
  print_cells("trace", 1);
}

CASE(launch_repeats_without_a_wait) {
  Graph graph;
  add_loop(graph, 2);
  const Exec exec(graph);
  for (int launch = 0; launch < 600; ++launch) exec.launch();
  print_cells("sum", 1);
}

CASE(launch_leaves_an_open_capture_whole) {
  Graph graph;
  add_loop(graph, 3);
  const Exec exec(graph);
  Graph captured([&] {
    Call(append, 1, 1).launch(stream);
    exec.launch(side);
    exec.launch(side);
  });
  Exec(captured).launch();
  print_cells("sum, trace", 2);
}

CASE(threads_use_graphs_of_their_own) {
  std::vector<std::thread> threads;
  for (int own = 0; own < 4; ++own) {
    threads.emplace_back([own] {
      for (int round = 0; round < 10; ++round) {
        Graph graph;
        const auto handle = new_handle(graph.graph, 1);
        const cudaGraph_t body =
            graph.then({assign, 4 + own, own + 1}).then(handle, WHILE)[0].graph;
        const cudaStream_t on = cudaStreamPerThread;
        OK(cudaStreamBeginCaptureToGraph(on, body, nullptr, nullptr, 0,
                                         cudaStreamCaptureModeThreadLocal));
        Call(add, own, 1).launch(on);
        Call(count_down, 4 + own, 0, handle).launch(on);
        OK(cudaStreamEndCapture(on, nullptr));
        Exec(graph).launch(on);
        OK(cudaStreamSynchronize(on));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  print_cells("sums", 4);
}

CASE(device_reset_leaves_the_interface_usable) {
  for (int round = 0; round < 2; ++round) {
    {
      Graph graph;
      add_loop(graph, 3);
      Exec(graph).launch();
    }
    print_cells("sum", 1);
    if (round > 0) break;
    tear_down();
    OK(cudaDeviceReset());
    set_up();
  }
}

CASE(file_with_a_stream_per_thread_shares_graphs) {
  Graph graph;
  graph.then(new_handle(graph.graph, 1), IF)[0].then({append_late, 0, 1});
  cudaGraphExec_t exec = nullptr;
  OK(per_thread::instantiate(&exec, graph.graph));
  OK(per_thread::launch(exec));
  Call(append, 0, 2).launch(cudaStreamPerThread);
  OK(cudaStreamSynchronize(cudaStreamPerThread));
  OK(cudaGraphLaunch(exec, stream));
  OK(cudaGraphExecDestroy(exec));
  print_cells("trace", 1);
}

CASE(plain_graphs_pass_straight_through) {
  Graph graph([] { Call(append, 0, 1).launch(stream); }), parent;
  cudaGraph_t clone;
  cudaGraphNode_t child;
  OK(cudaGraphClone(&clone, graph.graph));
  OK(cudaGraphAddChildGraphNode(&child, parent.graph, nullptr, 0, clone));
  OK(cudaGraphDestroy(clone));
  const Exec one(graph), other(graph);
  OK(update(other.exec, Graph([] { Call(append, 0, 2).launch(stream); }).graph));
  OK(no_header::launch(one.exec, stream));
  other.launch();
  cudaGraphExec_t foreign = nullptr;
  OK(no_header::instantiate(&foreign, parent.graph));
  OK(cudaGraphLaunch(foreign, stream));
  OK(cudaGraphExecDestroy(foreign));
  print_cells("trace", 1);
}
