// Doubles a number until it reaches 1000, in a graph on the GPU, or else on the cpu backend.

#include <graphloop/graphloop.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                     \
  do {                                                  \
    if (GRAPHLOOP_HERE(call) != GRAPHLOOP_OK) {         \
      fprintf(stderr, "%s\n", graphloop_error_message()); \
      exit(1);                                          \
    }                                                   \
  } while (0)

static const char TWICE[] = "extern \"C\" __global__ void twice(float* x) { *x *= 2; }";

typedef struct pass {
  graphloop_kernel *kernel;
  void *x;
} pass;

static graphloop_status body(graphloop_stream *stream, void *user) {
  const pass *own = user;
  const uint32_t one[] = {1, 1, 1};
  const void *arguments[] = {&own->x};
  const size_t sizes[] = {sizeof own->x};
  return graphloop_launch(stream, own->kernel, one, one, 0, 1, arguments, sizes);
}

int main(void) {
  graphloop_device *device;
  graphloop_stream *stream;
  graphloop_source *source;
  graphloop_module *module;
  pass own;
  float x = 1;
  CHECK(graphloop_device_open("auto", 0, &device));
  CHECK(graphloop_stream_create(device, &stream));
  CHECK(graphloop_source_create(&source));
  CHECK(graphloop_source_set_cuda(source, TWICE));
  CHECK(graphloop_module_load(device, source, &module));
  CHECK(graphloop_module_kernel(module, "twice", &own.kernel));
  CHECK(graphloop_alloc(stream, sizeof x, NULL, &own.x));

  graphloop_condition *small;
  graphloop_graph *graph;
  CHECK(graphloop_condition_create(own.x, GRAPHLOOP_F32, GRAPHLOOP_LESS, 1000, &small));
  CHECK(graphloop_capture_begin(stream, NULL));
  CHECK(graphloop_fill(stream, own.x, &x, sizeof x, 1));
  CHECK(graphloop_while(stream, "grow", small, 100, NULL, body, &own, NULL));
  CHECK(graphloop_capture_end(stream, &graph));

  graphloop_run *run;
  graphloop_report *report;
  uint64_t passes;
  // The graph resets x itself, so a second launch does what the first did.
  CHECK(graphloop_graph_launch(graph, stream, NULL, NULL));
  CHECK(graphloop_graph_launch(graph, stream, NULL, &run));
  CHECK(graphloop_run_wait(run, &report));
  CHECK(graphloop_report_loop(report, 0, NULL, &passes, NULL));
  CHECK(graphloop_read(stream, &x, own.x, sizeof x));
  printf("%g after %u passes\n", x, (unsigned)passes);

  const void *handles[] = {report, run, graph, small, own.kernel, module, source, stream, device};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) CHECK(graphloop_release(handles[i]));
  CHECK(graphloop_free(own.x));
  return x != 1024;
}
