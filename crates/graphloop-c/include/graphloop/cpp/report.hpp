// Part of graphloop.hpp: what a launch did, and how a graph runs.

#pragma once

#include <cstddef>
#include <vector>

#include "error.hpp"

namespace graphloop {

// Why a loop stopped.
enum class Stop : graphloop_stop {
  condition = GRAPHLOOP_STOP_CONDITION,
  cap = GRAPHLOOP_STOP_CAP,
  cancelled = GRAPHLOOP_STOP_CANCELLED,
  nan = GRAPHLOOP_STOP_NAN,
};

struct LoopReport {
  std::string label;
  // How often control reached the loop, and its passes over all those entries.
  std::uint64_t entries;
  std::uint64_t iterations;
  // The worst reason that any entry stopped for, and the GRAPHLOOP_STOP_ bits of them all.
  Stop stop;
  std::uint32_t stops;
  // Its time on the device, or NaN without profiling.
  double seconds;
};

struct BranchReport {
  std::string label;
  // "if" or "switch".
  std::string kind;
  // Then and else, or each case and then the default.
  std::vector<std::uint64_t> taken;
  double seconds;
};

// What one launch did, in the order of the source.
struct Report {
  std::vector<LoopReport> loops;
  std::vector<BranchReport> branches;
  // Whether every loop ended by its condition.
  bool converged;
  // A line for each construct.
  std::string text;
};

struct PlanEntry {
  std::string label;
  // "while", "do-while", "if" or "switch", and how many are around it.
  std::string kind;
  std::size_t depth;
  std::string lowering;
  // A loop lays out `first` passes once, and then repeats `unroll`.
  std::uint32_t first;
  std::uint32_t unroll;
  std::string reason;
};

// How a graph runs each of its loops and branches, and why.
struct Plan {
  std::vector<PlanEntry> entries;
  // What tuning found, or "".
  std::string tuning;
  // The plan as a table.
  std::string text;
};

// A snapshot of a graph's program, its plan and its last report.
class Diagram : public detail::Handle<graphloop_diagram> {
 public:
  using Handle::Handle;

  // An indented outline.
  std::string text(Where where = Where::here()) const { return as("text", where); }
  // A flow chart for Graphviz.
  std::string dot(Where where = Where::here()) const { return as("dot", where); }
  // A picture that needs no other file.
  std::string svg(Where where = Where::here()) const { return as("svg", where); }

 private:
  std::string as(const char* format, Where where) const {
    const char* exported;
    detail::call(where, graphloop_diagram_export, get(), format, &exported);
    return exported;
  }
};

namespace detail {

// Copies a report out, and releases it.
inline Report take(graphloop_report* owned) {
  const Handle<graphloop_report> handle(owned);
  Report report;
  std::size_t loops, branches, sides;
  const char *label, *kind, *lines;
  check(graphloop_report_describe(owned, &loops, &branches, &report.converged));
  check(graphloop_report_text(owned, &lines));
  report.text = lines;
  for (std::size_t i = 0; i < loops; i++) {
    LoopReport& loop = report.loops.emplace_back();
    graphloop_stop stop;
    check(graphloop_report_loop(owned, i, &label, &loop.iterations, &stop));
    check(graphloop_report_loop_entries(owned, i, &loop.entries, &loop.stops, &loop.seconds));
    loop.label = label;
    loop.stop = static_cast<Stop>(stop);
  }
  for (std::size_t i = 0; i < branches; i++) {
    const std::uint64_t* taken;
    double seconds;
    check(graphloop_report_branch(owned, i, &label, &kind, &taken, &sides, &seconds));
    report.branches.push_back({label, kind, {taken, taken + sides}, seconds});
  }
  return report;
}

// Copies a plan out, and releases it.
inline Plan take(graphloop_plan* owned) {
  const Handle<graphloop_plan> handle(owned);
  std::size_t entries, depth;
  std::uint32_t first, unroll;
  const char *tuning, *table, *label, *kind, *lowering, *reason;
  check(graphloop_plan_describe(owned, &entries, &tuning));
  check(graphloop_plan_text(owned, &table));
  Plan plan{{}, text(tuning), table};
  for (std::size_t i = 0; i < entries; i++) {
    check(graphloop_plan_construct(owned, i, &label, &kind, &depth));
    check(graphloop_plan_lowering(owned, i, &lowering, &first, &unroll, &reason));
    plan.entries.push_back({label, kind, depth, lowering, first, unroll, reason});
  }
  return plan;
}

}  // namespace detail
}  // namespace graphloop
