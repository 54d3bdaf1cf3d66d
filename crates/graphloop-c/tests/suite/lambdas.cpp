// Lambdas as bodies, conditions and exceptions, through the C++ interface.

#include <cmath>
#include <cstdlib>
#include <limits>

#include "harness.hpp"

using namespace std::chrono_literals;
using graphloop::Loop;
using graphloop::Scalar;
using graphloop::Stop;

CPP_TEST(nested_lambdas_do_what_the_direct_run_does, EACH_LOWERING) {
  const auto& s = r.stream;
  const auto all = s.zeros<int>(3);
  const auto outer = all.slice(0, 1), inner = all.slice(1, 1), sum = all.slice(2, 1);
  const auto program = [&] {
    s.fill(all, 0);
    s.do_while("outer", Scalar(outer) < 4, Loop::capped(9).expect(4), [&] {
      s.copy(inner, outer);
      s.while_loop("inner", inner, Loop::capped(4), [&] { r.add(inner, -1), r.add(sum, 1); });
      s.if_else("first", Scalar(outer) == 0, [&] { r.add(sum, 10); }, [&] { r.add(sum, 100); });
      s.switch_on("which", Scalar(outer), 2, [&](size_t i) { r.add(sum, 1000 << (4 * i)); });
      r.add(outer, 1);
    });
  };
  const std::vector<int> wanted = {4, 0, 6 + 310 + 1000 * (1 + 16 + 2 * 256)};
  program();
  EXPECT(s.read(all) == wanted);

  s.write(all, {7, 7, 7});
  const graphloop::Graph graph = s.capture(r.options, program);
  EXPECT(!graph.last_report());
  const graphloop::Report report = graph.launch(s).wait();
  EXPECT(s.read(all) == wanted && report.converged && graph.last_report());
  EQUAL(report.loops.at(1).entries, 4);
  EQUAL(report.loops.at(1).iterations, 6);
  EXPECT(report.branches.at(1).taken == (std::vector<uint64_t>{1, 1, 2}));
  EXPECT(graph.explain().entries.at(3).kind == "switch");
  CONTAINS(graph.diagram().text().c_str(), "lambdas.cpp:");
  CONTAINS(graph.diagram().dot().c_str(), "digraph");
  CONTAINS(graph.diagram().svg().c_str(), "<svg");
}

template <class T>
static void compares(const Rig& r, T low, T high) {
  const auto x = r.stream.upload<T>({low});
  const auto holds = [&](const graphloop::Condition& condition) {
    bool ran = false;
    r.stream.if_then("", condition, [&] { ran = true; });
    return ran;
  };
  const Scalar<T> v(x);
  EXPECT(holds(v < high) && holds(v <= low) && holds(v >= low) && holds(v == low));
  EXPECT(holds(v != high) && !holds(v > low) && !holds(v < low) && !holds(v >= high));
}

template <class... T>
static void integers_compare(const Rig& r) {
  (compares<T>(r, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()), ...);
  (compares<T>(r, std::numeric_limits<T>::max() - 1, std::numeric_limits<T>::max()), ...);
}

CPP_TEST(every_type_compares_exactly, ONCE) {
  integers_compare<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(r);
  compares(r, -0.5f, 0.25f);
  compares(r, 1.0, std::nextafter(1.0, 2.0));
  const auto x = r.stream.zeros<uint32_t>(2);
  THROWS(INVALID_ARGUMENT, "-1 is no value", Scalar(x.data()) > -1)
  THROWS(INVALID_ARGUMENT, "2.5 is no value", Scalar(x.data()) > 2.5)
  THROWS(INVALID_ARGUMENT, "1 element, not 2", r.stream.if_then("", x, [] {}))
  THROWS(INVALID_ARGUMENT, "do not fit", x.slice(1, SIZE_MAX))
  THROWS(INVALID_ARGUMENT, "1 elements into 2", r.stream.write(x, {1}))
  THROWS(INVALID_ARGUMENT, "too many", r.stream.zeros<double>(SIZE_MAX / 4))
}

CPP_TEST(a_loop_reports_its_counter_its_time_and_a_nan, EACH_LOWERING) {
  const auto residual = r.stream.upload<float>({1});
  const auto counter = r.stream.zeros<int64_t>(1);
  graphloop::Options options = r.options;
  options.profiling = true;
  const auto graph = r.stream.capture(options, [&] {
    r.stream.while_loop("", Scalar(residual) > 1e-5, Loop::capped(9).counter(counter.data()), [&] {
      r.stream.if_then("", Scalar(counter) == 2, [&] { r.stream.fill(residual, NAN); });
    });
  });
  const graphloop::LoopReport loop = graph.launch(r.stream).wait().loops.at(0);
  EXPECT(loop.stop == Stop::nan && loop.stops == GRAPHLOOP_STOP_NAN && loop.seconds > 0);
  EQUAL(loop.iterations, 3);
  EQUAL(r.stream.read(counter).at(0), 3);
}

CPP_TEST(a_run_is_cancelled_by_its_handle_a_request_or_a_timeout, ONCE) {
  const auto flag = r.integer(1), x = r.integer(0);
  const auto graph = r.stream.capture(
      [&] { r.stream.do_while("", flag, Loop::unbounded(), [&] { r.add(x, 1); }); });
  const graphloop::Cancel cancel;
  cancel.request();
  EXPECT(cancel.is_requested());
  EXPECT(graph.launch(r.stream, {cancel, {}}).wait().loops.at(0).stop == Stop::cancelled);
  EXPECT(graph.launch(r.stream, {{}, 5ms}).wait().loops.at(0).stop == Stop::cancelled);
  THROWS(INVALID_ARGUMENT, "0 or more", graph.launch(r.stream, {{}, -1s}))
  // Under "host" the launch itself would not return.
  if (!r.device.allows("native")) return;
  const graphloop::Run run = graph.launch(r.stream);
  EXPECT(!run.finishes_within(5ms));
  run.cancel();
  EXPECT(run.wait().loops.at(0).stop == Stop::cancelled);
}

CPP_TEST(forks_inserted_graphs_and_warm_ups_work, ONCE) {
  const auto x = r.integer(0), y = r.integer(0);
  const graphloop::Stream side(r.device);
  const auto fork = [&] {
    side.wait_for(r.stream);
    side.launch(r.kernel, {1, 1}, y, 2);
    r.stream.wait_for(side);
    r.stream.checkpoint("joined");
    r.stream.if_then("", Scalar(x) < 0, [&] { r.add(x, 1); });
  };
  graphloop::Options options;
  options.warm_up = true;
  const auto part = r.stream.capture(options, fork);
  EXPECT(r.read(x) == 1 && r.read(y) == 2);
  r.stream.capture([&] { r.stream.insert(part), r.stream.insert(part); }).launch(r.stream).wait();
  EXPECT(r.read(x) == 1 && r.read(y) == 6);
}

struct Own {
  int value;
};

CPP_TEST(a_bodys_own_exception_comes_out_as_it_is, ONCE) {
  const auto x = r.integer(1);
  const auto nest = [&] {
    r.stream.do_while("", x, Loop::capped(2), [&] { r.stream.if_then("", x, [] { throw Own{7}; }); });
  };
  int caught = 0;
  for (const bool recorded : {true, false}) {
    try {
      recorded ? void(r.stream.capture(nest)) : nest();
    } catch (const Own& own) {
      caught += own.value;
    }
  }
  EQUAL(caught, 14);
  r.add(x, 1);
  EQUAL(r.read(x), 2);
}

CPP_TEST(an_exception_that_is_swallowed_still_fails_the_capture, ONCE) {
  const auto x = r.integer(1);
  THROWS(OTHER, "no mesh", r.stream.capture([&] {
    try {
      r.stream.if_then("", x, [] { throw std::logic_error("no mesh"); });
    } catch (const std::logic_error&) {
    }
  }))
}

CPP_TEST(an_error_names_its_path_and_the_callers_line, ONCE) {
  const auto x = r.integer(1);
  const auto nest = [&](auto fail) {
    r.stream.while_loop("newton", x, Loop::capped(2), [&] { r.stream.if_then("contacts", x, fail); });
  };
  const std::string place = "while \"newton\" > if \"contacts\" (" __FILE__ ":";
  const std::string line = place + std::to_string(__LINE__ + 1) + ")";
  const auto wait = [&] { r.stream.synchronize(); };
  THROWS(CAPTURE, line.c_str(), r.stream.capture([&] { nest(wait); }))
  const std::string next = place + std::to_string(__LINE__ + 1) + ")";
  const auto launch = [&] { r.stream.launch(graphloop::Kernel(), {1, 1}); };
  THROWS(INVALID_ARGUMENT, next.c_str(), nest(launch))
}

CPP_TEST(a_host_kernel_sees_its_launch_and_its_exception_is_a_fault, ONCE) {
  const auto witness = std::make_shared<int>(5);
  {
    const auto device = graphloop::Device::cpu();
    const graphloop::Stream stream(device);
    const auto mark = [witness](graphloop::HostLaunch launch) {
      const uint32_t count = launch.blocks()[0] * launch.threads()[0];
      launch.pointer<double>(0, count)[count - 1] = *witness * launch.value<double>(1);
    };
    const auto kernel = graphloop::Module(device, graphloop::Source().host("mark", mark)).kernel("mark");
    const auto x = stream.zeros<double>(6);
    stream.launch(kernel, {2, 3}, x, 0.5);
    EXPECT(stream.read(x).back() == 2.5 && kernel.name() == "mark");
    EXPECT(device.describe().backend == "cpu" && kernel.why_not_guardable().empty());
    stream.launch(kernel, {2, 4}, x, 0.5);
    THROWS(CONTEXT_LOST, "room for 6 elements, not 8", stream.synchronize())
  }
  EQUAL(witness.use_count(), 1);
}

CPP_TEST(a_sweep_passes_sound_code_and_catches_a_lost_error, ONCE) {
  const auto test = graphloop::testing::instrument(graphloop::Device::cpu());
  const graphloop::Stream stream(test.device);
  const auto scenario = [&] {
    const auto x = stream.zeros<int>(1);
    stream.capture([&] { stream.if_then("", x, [&] { stream.fill(x, 2); }); }).launch(stream).wait();
  };
  EXPECT(test.faults.sweep(scenario) > 10);
  THROWS(OTHER, "the error was lost", test.faults.sweep([&] {
    try {
      scenario();
    } catch (const graphloop::Error&) {
    }
  }))
  EQUAL(test.faults.live("graphs"), 0);
}

// C++ destroys this after main() has returned, and after the main thread's own variables.
static struct Global {
  ~Global() {
    if (graphloop_release(graph) != GRAPHLOOP_OK) std::_Exit(1);
  }
  graphloop_graph* graph = nullptr;
} global;

CPP_TEST(a_graph_can_be_released_at_exit, ONCE) {
  const graphloop::Stream stream(graphloop::Device::open(r.device.describe().backend));
  const auto x = stream.zeros<int>(1);
  OK(graphloop_release(global.graph));
  OK(graphloop_capture_begin(stream.get(), nullptr));
  stream.do_while("", x, Loop::capped(2), [&] { stream.fill(x, 1); });
  OK(graphloop_capture_end(stream.get(), &global.graph));
  OK(graphloop_graph_launch(global.graph, stream.get(), nullptr, nullptr));
}

CPP_TEST(the_schedule_is_text_and_dataflow_can_be_turned_off, ONCE) {
  const auto x = r.integer(0), y = r.integer(0);
  const auto tuned_plan = [&](bool dataflow) {
    graphloop::Options options;
    options.dataflow = dataflow;
    const auto graph = r.stream.capture(options, [&] {
      r.stream.fill(x, 0);
      r.stream.while_loop("climb", Scalar(x) < 3, Loop::capped(4), [&] { r.add(y, 1), r.add(x, 1); });
    });
    CONTAINS(graph.schedule().c_str(), "add");
    while (graph.is_tuning()) graph.launch(r.stream).wait();
    return graph.explain().text;
  };
  CONTAINS(tuned_plan(true).c_str(), " deep");
  EXPECT(tuned_plan(false).find(" deep") == std::string::npos);
}

CPP_TEST(cuda_source_works_on_values_that_pinned_memory_brings, ONCE) {
  graphloop::Source source;
  source.cuda(R"(extern "C" __global__ void scale(int* x, int by) { x[threadIdx.x] *= by; })");
  const graphloop::Kernel scale = graphloop::Module(r.device, source).kernel("scale");
  const auto host = r.stream.pinned<int>(2), x = r.stream.zeros<int>(2);
  const graphloop::Graph graph = r.stream.capture([&] {
    r.stream.copy(x, host);
    r.stream.launch(scale, {1, 2}, x, 3);
    r.stream.copy(host, x);
  });
  for (int value : {1, 5}) {
    host.data()[1] = value;
    graph.launch(r.stream).wait();
    EQUAL(host.data()[0], 0);
    EQUAL(host.data()[1], 3 * value);
  }
  THROWS(MODULE, "undeclared", graphloop::Module(r.device, source.cuda("int x = undeclared;")));
}
