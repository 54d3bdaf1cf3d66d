// The wrapper that starts a capture, ends it and launches, again and again.

#include <thread>

#include "harness.hpp"

using graphloop::ReusableGraph;

CPP_TEST(a_wrapper_updates_in_place_or_builds_anew, EACH_LOWERING) {
  const auto x = r.integer(0), flag = r.integer(1);
  const bool can_update = r.device.describe().features & GRAPHLOOP_FEATURE_UPDATE_IN_PLACE;
  ReusableGraph graph(r.options);
  for (const int by : {1, 10, 100, 1000}) {
    const auto scope = graph.start_capture(r.stream);
    r.stream.if_then("", flag, [&] { r.add(x, by); });
    if (by >= 100) r.add(x, by);
    const graphloop::Update update = graph.end_capture();
    EQUAL(update.in_place, can_update && (by == 10 || by == 1000));
    EQUAL(update.reason.empty(), update.in_place);
    graph.launch(r.stream);
  }
  EQUAL(r.read(x), 2211);
}

CPP_TEST(a_wrapper_refuses_calls_out_of_order, ONCE) {
  const auto x = r.integer(0);
  ReusableGraph graph;
  THROWS(CAPTURE, "nothing has been captured", graph.launch(r.stream))
  THROWS(CAPTURE, "start_capture() first", graph.end_capture())
  static_cast<void>(graph.start_capture(r.stream));
  THROWS(CAPTURE, "keep what it returns", graph.end_capture())
  {
    const auto scope = graph.start_capture(r.stream);
    THROWS(CAPTURE, "under way already", static_cast<void>(graph.start_capture(r.stream)))
    THROWS(CAPTURE, "end_capture() first", graph.launch(r.stream))
  }
  const auto scope = graph.start_capture(r.stream);
  r.add(x, 1);
  std::thread([&] { THROWS(CAPTURE, "another thread", graph.end_capture()) }).join();
  graph.end_capture();
  THROWS(CAPTURE, "no capture is under way", graph.end_capture())
  graph.launch(r.stream);
  EQUAL(r.read(x), 1);
}

CPP_TEST(a_wrapper_has_no_stale_state_after_a_throw, ONCE) {
  const auto x = r.integer(0);
  ReusableGraph graph;
  graph.capture(r.stream, [&] { r.add(x, 1); });
  try {
    const auto scope = graph.start_capture(r.stream);
    r.add(x, 10);
    throw std::runtime_error("between start and end");
  } catch (const std::runtime_error&) {
  }
  EXPECT(!graph.is_capturing() && !graph.is_ready());
  THROWS(CAPTURE, "the last capture failed", graph.launch(r.stream))
  r.add(x, 100);
  EQUAL(r.read(x), 100);

  graph.capture(r.stream, [&] { r.add(x, 1000); });
  graph.launch(r.stream);
  EQUAL(r.read(x), 1100);
}

CPP_TEST(a_wrapper_works_again_after_any_driver_call_fails, ONCE) {
  const auto x = r.integer(0);
  ReusableGraph graph;
  int failures = 0;
  for (int call = 1;; call++) {
    graph.capture(r.stream, [&] { r.stream.fill(x, -1); });
    OK(graphloop_faults_fail_nth(r.c.faults, call, 999, false));
    try {
      graph.capture(r.stream, [&] { r.stream.fill(x, call); });
    } catch (const graphloop::Error& error) {
      failures++;
      EQUAL(error.driver_code(), 999);
      EXPECT(!graph.is_ready() && !graph.is_capturing() && !error.driver_call().empty());
    }
    const char* injected = nullptr;
    OK(graphloop_faults_describe(r.c.faults, nullptr, &injected));
    OK(graphloop_faults_clear(r.c.faults));
    // A release that fails has no caller to throw to.
    graphloop_device_take_background_error(r.c.device);

    if (!graph.is_ready()) graph.capture(r.stream, [&] { r.stream.fill(x, call); });
    graph.launch(r.stream).wait();
    EQUAL(r.read(x), call);
    if (!injected) break;
  }
  EXPECT(failures > 3);
}

CPP_TEST(an_old_scope_leaves_a_later_capture_alone, ONCE) {
  const auto x = r.integer(0);
  ReusableGraph graph;
  auto scope = graph.start_capture(r.stream);
  graph.end_capture();
  scope = graph.start_capture(r.stream);
  r.add(x, 1);
  ReusableGraph moved = std::move(graph);
  moved.end_capture();
  moved.launch(r.stream);
  EQUAL(r.read(x), 1);
}
