// What only the mock runtime can show: leaks, and calls that fail.

#include <chrono>
#include <thread>

#include "../cases/harness.h"
#include "mock.h"

// Fails each of the runtime's calls within `work` in turn. `check` follows each try.
static void with_each_fault(const std::function<void()>& work,
                            const std::function<void(bool)>& check) {
  for (long calls = 0;; ++calls) {
    bool succeeded = true;
    mock::calls_until_fault = calls;
    try {
      work();
    } catch (const std::runtime_error&) {
      succeeded = false;
    }
    const bool was_reached = mock::calls_until_fault < 0;
    mock::calls_until_fault = -1;
    (void)cudaGetLastError();
    check(succeeded);
    if (was_reached) continue;
    REQUIRE(succeeded && calls > 0);
    return;
  }
}

// Two loops, of which one is in a branch. They add 5 steps to cell 0.
static void build(Graph& graph, long long step) {
  add_loop(graph, 2, step);
  Chain body = graph.then(new_handle(graph.graph, 1), IF)[0];
  add_loop(body, 3, step);
}

static long long sum_of(const Exec& exec) {
  put(0, 0);
  exec.launch();
  return get(0);
}

extern "C" void after_each_case() {
  // An executable that was destroyed while it ran is released by the next that is destroyed.
  {
    Graph graph;
    graph.then(new_handle(graph.graph), IF);
    const Exec exec(graph);
  }
  // After a fault, a thread of the library's may still be releasing it.
  for (int tries = 0; mock::alive != 0 && tries < 5000; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  require(mock::alive == 0, (std::to_string(mock::alive) + " objects leaked").c_str(), __FILE__,
          __LINE__);
}

CASE(fault_while_building_leaks_nothing) {
  const auto work = [] {
    Graph graph;
    build(graph, 1);
    Exec(graph).launch();
  };
  with_each_fault(work, [](bool succeeded) {
    REQUIRE(!succeeded || get(0) == 5);
    put(0, 0);
    after_each_case();
  });
}

CASE(fault_while_capturing_ends_the_capture_and_skips_nothing) {
  cudaError_t ended = cudaSuccess;
  const auto work = [&] {
    Graph graph;
    const cudaGraph_t body = graph.then(new_handle(graph.graph, 1), IF)[0].graph;
    OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0,
                                     cudaStreamCaptureModeGlobal));
    const long paused = mock::calls_until_fault;
    mock::calls_until_fault = -1;
    insert(stream, new_handle(body, 1), IF)[0].then({add, 0, 1});
    mock::calls_until_fault = paused;
    // A caller who ignores a failure here must not get a graph that lacks the body.
    ended = cudaStreamEndCapture(stream, nullptr);
    Exec(graph).launch();
  };
  with_each_fault(work, [&](bool succeeded) {
    REQUIRE(!succeeded || (ended == cudaSuccess && get(0) == 1));
    put(0, 0);
    after_each_case();
  });
}

CASE(fault_in_a_launch_leaves_the_executable_usable) {
  Graph graph;
  build(graph, 1);
  const Exec exec(graph);
  with_each_fault([&] { exec.launch(); }, [&](bool) { REQUIRE(sum_of(exec) == 5); });
}

CASE(fault_in_an_update_leaves_the_old_work) {
  Graph first, second;
  build(first, 1);
  build(second, 10);
  const Exec exec(first);
  with_each_fault([&] { OK(update(exec.exec, second.graph)); },
                  [&](bool succeeded) {
                    REQUIRE(sum_of(exec) == (succeeded ? 50 : 5));
                    OK(update(exec.exec, first.graph));
                  });
}
