// Bounds on the device, joined conditions, short floats, warnings and the check of loops, in C's calls and C++'s.

#include <cmath>

#include "harness.hpp"

using graphloop::all_of;
using graphloop::any_of;
using graphloop::Condition;
using graphloop::Loop;
using graphloop::Scalar;
using graphloop::Stop;

CPP_TEST(a_joined_condition_reads_its_bound_and_reports_a_nan, EACH_LOWERING) {
  const auto& s = r.stream;
  const auto k = r.integer(0), forced = r.integer(0);
  const auto limit = s.upload<std::int64_t>({0});
  const auto error = s.upload<float>({1});
  const auto graph = s.capture(r.options, [&] {
    s.fill(k, 0);
    const Condition going = all_of({Scalar(k) < Scalar(limit), any_of({Scalar(error) > 0.5, forced})});
    s.while_loop("solve", going, Loop::capped(12), [&] { r.add(k, 1); });
  });
  const auto run = [&](std::int64_t most, float value, int force) {
    s.write(limit, {most}), s.write(error, {value}), s.write(forced, {force});
    const auto loop = graph.launch(s).wait().loops.at(0);
    return std::pair<int, Stop>(loop.iterations, loop.stop);
  };
  EXPECT(run(7, 1, 0) == std::pair(7, Stop::condition));
  EXPECT(run(7, 0, 0) == std::pair(0, Stop::condition));
  EXPECT(run(3, 0, 1) == std::pair(3, Stop::condition));
  EXPECT(run(7, NAN, 0) == std::pair(0, Stop::nan));
  EXPECT(run(5, NAN, 1) == std::pair(5, Stop::nan));
  CONTAINS(graph.diagram().text().c_str(), "value < bound and (value > 0.5 or value != 0)");
}

CPP_TEST(short_floats_compare_by_their_values, ONCE) {
  const auto holds = [&](const Condition& condition) {
    const auto graph = r.stream.capture([&] { r.stream.if_then("", condition, [] {}); });
    return graph.launch(r.stream).wait().branches.at(0).taken.at(0) == 1;
  };
  const auto bits = r.stream.upload<std::uint16_t>({0x3e00, 0x3fc0});
  const auto half = graphloop::float16(bits.data());
  const auto brain = graphloop::bfloat16(bits.data() + 1);
  EXPECT(holds(half == 1.5) && holds(half > 1.499) && !holds(half < -2));
  EXPECT(holds(brain == 1.5) && holds(brain < 1e30));
  EXPECT(holds(half >= brain) && !holds(half != brain));
}

CPP_TEST(a_join_that_makes_no_sense_is_refused, ONCE) {
  const auto flag = r.integer(1);
  Condition doubled(flag);
  for (int i = 0; i < 8; ++i) doubled = all_of({doubled, doubled});
  THROWS(INVALID_ARGUMENT, "256 comparisons at most", any_of({doubled, flag}));
  THROWS(INVALID_ARGUMENT, "at least one", all_of({}));
  const std::int32_t on_host = 1, zero = 0;
  THROWS(INVALID_ARGUMENT, "the bound is in host memory",
         r.stream.if_then("", Scalar(flag) < Scalar(&on_host), [] {}));
  FAILS(graphloop_condition_set_constant(doubled.get(), &zero, 4), INVALID_ARGUMENT, "no constant");
}

CPP_TEST(a_warning_reaches_the_handler_with_its_line, ONCE) {
  std::string heard;
  const auto hear = [](const char* message, void* user) { *static_cast<std::string*>(user) += message; };
  graphloop_set_warning_handler(hear, &heard);
  const auto flag = r.integer(1), x = r.integer(0);
  const int line = __LINE__ + 1;
  r.stream.capture([&] { r.stream.while_loop("", flag, Loop::capped(3), [&] { r.stream.fill(x, 1); }); });
  graphloop_set_warning_handler(nullptr, nullptr);
  CONTAINS(heard.c_str(), ("conditions.cpp:" + std::to_string(line)).c_str());
  CONTAINS(heard.c_str(), "never writes its condition");
}

CPP_TEST(the_check_finds_a_counter_on_the_host, ONCE) {
  const auto x = r.integer(0);
  int by = 1, step = 0;
  const auto program = [&] {
    r.stream.while_loop("climb", Scalar(x) < 10, Loop::capped(20), [&] { r.add(x, by += step); });
  };
  EQUAL(r.stream.capture(program).launch(r.stream).wait().loops.at(0).iterations, 10);
  step = 1;
  THROWS(CAPTURE, "(kernel add) is 2 the first time, and 3 the second", r.stream.capture(program));
  graphloop::Options unchecked;
  unchecked.check = false;
  r.stream.capture(unchecked, program);
  EQUAL(by, 4);
}
