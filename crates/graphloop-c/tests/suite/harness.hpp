// The harness as C++ tests see it.

#pragma once

#include <graphloop/graphloop.hpp>

#include "harness.h"

// The rig, behind handles of its own.
struct Rig {
  explicit Rig(const rig& own) : c(own) {
    graphloop_device* same = nullptr;
    graphloop_kernel* found = nullptr;
    void* raw = nullptr;
    graphloop::check(graphloop_stream_device(c.stream, &same));
    device = graphloop::Device(same);
    graphloop::check(graphloop_stream_raw(c.stream, &raw));
    stream = graphloop::Stream(device, raw);
    graphloop::check(graphloop_module_kernel(c.module, "add", &found));
    kernel = graphloop::Kernel(found);
    options.lowering = c.lowering;
  }

  graphloop::Buffer<int> integer(int value) const { return stream.upload<int>({value}); }
  int read(const graphloop::Buffer<int>& x) const { return stream.read(x).at(0); }
  void add(const graphloop::Buffer<int>& x, int by) const { stream.launch(kernel, {1, 1}, x, by); }

  const rig& c;
  graphloop::Device device;
  graphloop::Stream stream;
  graphloop::Kernel kernel;
  graphloop::Options options;
};

#define CPP_TEST(name, where)                          \
  static void name(const Rig&);                        \
  static void run_##name(const rig* r) {               \
    try {                                              \
      name(Rig(*r));                                   \
    } catch (const std::exception& error) {            \
      expect(false, error.what(), __FILE__, __LINE__); \
    }                                                  \
  }                                                    \
  ENROL(name, where, run_##name)                       \
  static void name([[maybe_unused]] const Rig& r)

// Expects a statement to throw a graphloop::Error with this status and this in its message.
#define THROWS(wanted, part, ...)                                  \
  try {                                                            \
    __VA_ARGS__;                                                   \
    expect(false, "no error: " #__VA_ARGS__, __FILE__, __LINE__);  \
  } catch (const graphloop::Error& error) {                        \
    EQUAL(error.status(), GRAPHLOOP_ERROR_##wanted);               \
    CONTAINS(error.what(), part);                                  \
  }
