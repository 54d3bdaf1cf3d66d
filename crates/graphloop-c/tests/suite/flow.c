// Loops, branches, updates, launches and reports, through the C interface.

#include <math.h>
#include <string.h>
#include <threads.h>

#include "harness.h"

// Adds `by` to `x` while it is below 10, and counts in `high` the passes that leave it above 6.
typedef struct climb {
  const rig *r;
  int32_t *x, *high, by;
  uint64_t cap;
  graphloop_condition *below, *above;
} climb;

static climb new_climb(const rig *r) {
  climb c = {r, new_int(r, 0), new_int(r, 0), 1, 100, NULL, NULL};
  OK(graphloop_condition_create(c.x, GRAPHLOOP_I32, GRAPHLOOP_LESS, 10, &c.below));
  OK(graphloop_condition_create(c.x, GRAPHLOOP_I32, GRAPHLOOP_GREATER, 6, &c.above));
  return c;
}

static void end_climb(const climb *c, graphloop_graph *graph) {
  OK(graphloop_free(c->x));
  OK(graphloop_free(c->high));
  OK(graphloop_release(c->below));
  OK(graphloop_release(c->above));
  OK(graphloop_release(graph));
}

static graphloop_status count_high(graphloop_stream *stream, void *user) {
  const climb *c = user;
  EXPECT(stream == c->r->stream);
  return add(c->r, c->high, 1);
}

static graphloop_status pass(graphloop_stream *stream, void *user) {
  const climb *c = user;
  const graphloop_status status = add(c->r, c->x, c->by);
  return status ? status : graphloop_if(stream, "high", c->above, count_high, NULL, user);
}

static graphloop_status whole(graphloop_stream *stream, void *user) {
  const climb *c = user;
  const int32_t zero = 0;
  OK(graphloop_fill(stream, c->x, &zero, sizeof zero, 1));
  OK(graphloop_copy(stream, c->high, c->x, sizeof zero));
  return graphloop_while(stream, "climb", c->below, c->cap, NULL, pass, user, NULL);
}

// Launches a graph, checks why its loop stopped, and gives its passes.
static uint64_t passes(const rig *r, graphloop_graph *graph, graphloop_launch_options *options,
                       graphloop_stop wanted) {
  graphloop_run *run;
  graphloop_report *report;
  uint64_t iterations = 0;
  graphloop_stop stop = 99;
  OK(graphloop_graph_launch(graph, r->stream, options, &run));
  OK(graphloop_run_wait(run, &report));
  OK(graphloop_report_loop(report, 0, NULL, &iterations, &stop));
  EQUAL(stop, wanted);
  OK(graphloop_release(run));
  OK(graphloop_release(report));
  return iterations;
}

TEST(a_graph_does_what_the_direct_run_does, EACH_LOWERING) {
  climb c = new_climb(r);
  graphloop_graph *graph;
  graphloop_report *report;
  OK(whole(r->stream, &c));
  EQUAL(read_int(r, c.x), 10);
  EQUAL(read_int(r, c.high), 4);

  OK(add(r, c.x, 100));
  OK(graphloop_capture(r->stream, r->options, whole, &c, &graph));
  EQUAL(read_int(r, c.x), 110);
  EQUAL(passes(r, graph, NULL, GRAPHLOOP_STOP_CONDITION), 10);
  EQUAL(read_int(r, c.x), 10);
  EQUAL(read_int(r, c.high), 4);

  const char *label = NULL, *kind = NULL;
  const uint64_t *taken = NULL;
  size_t sides = 0;
  double seconds = 0;
  OK(graphloop_graph_last_report(graph, &report));
  OK(graphloop_report_branch(report, 0, &label, &kind, &taken, &sides, &seconds));
  CONTAINS(label, "high");
  CONTAINS(kind, "if");
  EXPECT(sides == 2 && taken[0] == 4 && taken[1] == 6 && isnan(seconds));
  FAILS(graphloop_report_loop(report, 1, NULL, NULL, NULL), INVALID_ARGUMENT, "no loop 1");
  OK(graphloop_release(report));
  end_climb(&c, graph);
}

TEST(an_update_is_in_place_or_says_why_not, EACH_LOWERING) {
  climb c = new_climb(r);
  graphloop_graph *graph;
  const char *reason = "unset";
  uint32_t features = 0;
  OK(graphloop_device_features(r->device, &features));
  OK(graphloop_capture(r->stream, r->options, whole, &c, &graph));
  c.by = 3;
  OK(graphloop_graph_update(graph, r->stream, whole, &c, &reason));
  EQUAL(reason == NULL, (features & GRAPHLOOP_FEATURE_UPDATE_IN_PLACE) != 0);
  EQUAL(passes(r, graph, NULL, GRAPHLOOP_STOP_CONDITION), 4);

  c.cap = 2;
  reason = NULL;
  OK(graphloop_capture_begin(r->stream, NULL));
  OK(whole(r->stream, &c));
  OK(pass(r->stream, &c));
  OK(graphloop_capture_end_update(r->stream, graph, &reason));
  EXPECT(reason && *reason);
  EQUAL(passes(r, graph, NULL, GRAPHLOOP_STOP_CAP), 2);
  EQUAL(read_int(r, c.x), 9);
  end_climb(&c, graph);
}

static graphloop_status add_case(graphloop_stream *stream, size_t index, void *user) {
  (void)stream;
  const climb *c = user;
  return add(c->r, c->high, 1 << (4 * index));
}

TEST(a_switch_takes_its_case_or_the_default, EACH_LOWERING) {
  climb c = new_climb(r);
  graphloop_graph *graph;
  OK(graphloop_capture_begin(r->stream, r->options));
  OK(graphloop_switch(r->stream, NULL, c.x, GRAPHLOOP_I32, 3, add_case, &c));
  OK(graphloop_capture_end(r->stream, &graph));
  const int32_t indices[] = {0, 2, 2, 3, -1, 77};
  for (size_t i = 0; i < sizeof indices / sizeof *indices; i++) {
    OK(graphloop_write(r->stream, c.x, &indices[i], sizeof *indices));
    OK(graphloop_graph_launch(graph, r->stream, NULL, NULL));
  }
  EQUAL(read_int(r, c.high), 0x3201);
  end_climb(&c, graph);
}

static int cancel_soon(void *cancel) {
  thrd_sleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
  return graphloop_cancel_request(cancel);
}

TEST(a_timeout_or_another_thread_ends_an_endless_loop, EACH_LOWERING) {
  bool has_conditional_nodes = false;
  OK(graphloop_device_allows(r->device, "native", &has_conditional_nodes));
  if (!has_conditional_nodes && strcmp(r->lowering, "guarded") == 0) {
    skip("an endless loop cannot be unrolled");
    return;
  }
  climb c = new_climb(r);
  graphloop_graph *graph;
  graphloop_launch_options *timed, *cancellable;
  graphloop_cancel *cancel;
  c.by = 0;
  c.cap = GRAPHLOOP_UNBOUNDED;
  OK(graphloop_capture(r->stream, r->options, whole, &c, &graph));
  OK(graphloop_launch_options_create(&timed));
  OK(graphloop_launch_options_set_timeout(timed, 0.02));
  passes(r, graph, timed, GRAPHLOOP_STOP_CANCELLED);

  thrd_t other;
  int status = -1;
  OK(graphloop_cancel_create(&cancel));
  OK(graphloop_launch_options_create(&cancellable));
  OK(graphloop_launch_options_set_cancel(cancellable, cancel));
  EQUAL(thrd_create(&other, cancel_soon, cancel), thrd_success);
  passes(r, graph, cancellable, GRAPHLOOP_STOP_CANCELLED);
  thrd_join(other, &status);
  OK(status);
  OK(graphloop_release(timed));
  OK(graphloop_release(cancellable));
  OK(graphloop_release(cancel));
  end_climb(&c, graph);
}

TEST(a_graph_keeps_freed_memory_alive, EACH_LOWERING) {
  climb c = new_climb(r);
  graphloop_graph *graph;
  OK(graphloop_capture(r->stream, r->options, whole, &c, &graph));
  end_climb(&c, NULL);
  EQUAL(passes(r, graph, NULL, GRAPHLOOP_STOP_CONDITION), 10);
  OK(graphloop_graph_launch(graph, r->stream, NULL, NULL));
  OK(graphloop_release(graph));
}

TEST(a_plan_and_its_diagrams_name_each_construct, EACH_LOWERING) {
  climb c = new_climb(r);
  graphloop_graph *graph;
  graphloop_plan *plan;
  graphloop_diagram *diagram;
  const char *label = NULL, *lowering = NULL, *text = NULL;
  size_t entries = 0, depth = 0;
  OK(graphloop_capture(r->stream, r->options, whole, &c, &graph));
  OK(graphloop_graph_explain(graph, &plan));
  OK(graphloop_plan_describe(plan, &entries, NULL));
  OK(graphloop_plan_construct(plan, 1, &label, NULL, &depth));
  OK(graphloop_plan_lowering(plan, 1, &lowering, NULL, NULL, NULL));
  EXPECT(entries == 2 && depth == 1);
  CONTAINS(label, "high");
  if (strcmp(r->lowering, "auto") != 0) CONTAINS(lowering, r->lowering);

  OK(graphloop_graph_diagram(graph, &diagram));
  const char *formats[][2] = {{"text", "while \"climb\""}, {"dot", "digraph"}, {"svg", "<svg"}};
  for (size_t i = 0; i < 3; i++) {
    OK(graphloop_diagram_export(diagram, formats[i][0], &text));
    CONTAINS(text, formats[i][1]);
    CONTAINS(text, "climb");
  }
  FAILS(graphloop_diagram_export(diagram, "png", &text), INVALID_ARGUMENT, "text, dot or svg");
  OK(graphloop_release(plan));
  OK(graphloop_release(diagram));
  end_climb(&c, graph);
}

static bool is_tuning(const graphloop_graph *graph) {
  bool tuning = false;
  OK(graphloop_graph_is_tuning(graph, &tuning));
  return tuning;
}

TEST(tuning_settles_or_is_pinned_or_is_off, ONCE) {
  climb c = new_climb(r);
  graphloop_graph *tuned, *pinned, *off;
  OK(graphloop_capture(r->stream, r->options, whole, &c, &tuned));
  OK(graphloop_capture(r->stream, r->options, whole, &c, &pinned));
  OK(graphloop_options_set_tuning(r->options, false));
  OK(graphloop_capture(r->stream, r->options, whole, &c, &off));
  EXPECT(is_tuning(tuned) && is_tuning(pinned) && !is_tuning(off));
  OK(graphloop_graph_pin(pinned));
  EXPECT(!is_tuning(pinned));
  for (int launch = 0; launch < 200 && is_tuning(tuned); launch++) {
    EQUAL(passes(r, tuned, NULL, GRAPHLOOP_STOP_CONDITION), 10);
  }
  EXPECT(!is_tuning(tuned));
  EQUAL(read_int(r, c.high), 4);
  OK(graphloop_release(pinned));
  OK(graphloop_release(off));
  end_climb(&c, tuned);
}
