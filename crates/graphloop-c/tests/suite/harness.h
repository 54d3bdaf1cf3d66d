// Runs each test on every profile of the cpu backend, or on the GPU, and checks that it leaks nothing.

#pragma once

#include <graphloop/graphloop.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rig {
  // An instrumented device.
  graphloop_device *device;
  graphloop_faults *faults;
  graphloop_stream *stream;
  // It has `add(int32_t *x, int32_t by)`, and `add_marked`, which also takes a guard.
  graphloop_module *module;
  graphloop_kernel *add;
  const char *lowering;
  // They ask for that lowering.
  graphloop_options *options;
  bool is_gpu;
} rig;

// Whether a test runs under "auto" alone, or under each lowering.
typedef enum coverage { ONCE, EACH_LOWERING } coverage;

void enrol(const char *name, coverage where, void (*test)(const rig *));
void expect(bool holds, const char *what, const char *file, int line);
// Expects a status, and for an error a part of its message.
void expect_status(graphloop_status got, graphloop_status wanted, const char *part,
                   const char *what, const char *file, int line);
void expect_equal(int64_t got, int64_t wanted, const char *what, const char *file, int line);
void expect_part(const char *text, const char *part, const char *file, int line);
// Marks the test as skipped. It must then return.
void skip(const char *reason);

// Shorthands on the rig's stream.
int32_t *new_int(const rig *r, int32_t value);
int32_t read_int(const rig *r, const int32_t *x);
graphloop_status add(const rig *r, int32_t *x, int32_t by);

#ifdef __cplusplus
}
#endif

#define ENROL(name, where, function) \
  __attribute__((constructor)) static void enrol_##name(void) { enrol(#name, where, function); }

#define TEST(name, where)       \
  static void name(const rig *); \
  ENROL(name, where, name)      \
  static void name(const rig *r)

#define EXPECT(holds) expect(holds, #holds, __FILE__, __LINE__)
#define EQUAL(got, wanted) expect_equal((int64_t)(got), (int64_t)(wanted), #got, __FILE__, __LINE__)
#define CONTAINS(text, part) expect_part(text, part, __FILE__, __LINE__)
#define OK(call) expect_status(call, GRAPHLOOP_OK, "", #call, __FILE__, __LINE__)
#define FAILS(call, status, part) \
  expect_status(call, GRAPHLOOP_ERROR_##status, part, #call, __FILE__, __LINE__)
