// Times a WHILE node beside the loop that a program would otherwise write by hand.

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "harness.h"

constexpr int passes = 1000, runs = 15;

// Prints the median time of a pass. Each run must add `passes` to cell 0.
static void report(const char* label, const std::function<void()>& loop) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    put(0, 0);
    put(1, passes);
    const auto start = std::chrono::steady_clock::now();
    loop();
    OK(cudaStreamSynchronize(stream));
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count() / passes);
    REQUIRE(get(0) == passes);
  }
  std::sort(times.begin(), times.end());
  std::printf("%-44s %5.1f us a pass\n", label, times[runs / 2]);
}

CASE(alone_benchmark) {
  long long* left;
  OK(cudaMallocHost(&left, sizeof *left));
  const Exec pass(Graph([&] {
    Call(add, 0, 1).launch(stream);
    Call(add, 1, -1).launch(stream);
    OK(cudaMemcpyAsync(left, cell(1), sizeof *left, cudaMemcpyDeviceToHost, stream));
  }));
  report("a graph a pass, with a copy to pinned memory", [&] {
    do {
      pass.launch();
      OK(cudaStreamSynchronize(stream));
    } while (*left > 0);
  });

  Graph graph;
  const auto handle = new_handle(graph.graph, 1);
  graph.then(handle, WHILE)[0].then({add, 0, 1}).then({count_down, 1, 0, handle});
  const Exec whole(graph);
  report("a WHILE node", [&] { whole.launch(); });
  OK(cudaFreeHost(left));
}
