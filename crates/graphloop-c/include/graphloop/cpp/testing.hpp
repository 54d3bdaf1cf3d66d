// Part of graphloop.hpp: failing driver calls and counting resources, for testing your own code.

#pragma once

#include "graph.hpp"

namespace graphloop::testing {

// Fails and counts the driver calls of an instrumented device. A code is one of CUDA's, such as 2
// for out of memory, on every backend. With `persistent`, all later calls fail too.
class Faults : public detail::Handle<graphloop_faults> {
 public:
  using Handle::Handle;

  // Fails the `n`th driver call from now, counted from 1.
  void fail_nth(std::uint64_t n, std::int32_t code, bool persistent = false,
                Where where = Where::here()) const {
    detail::call(where, graphloop_faults_fail_nth, get(), n, code, persistent);
  }

  // Fails the next call of a name such as "cuGraphLaunch".
  void fail_named(const std::string& name, std::int32_t code, bool persistent = false,
                  Where where = Where::here()) const {
    detail::call(where, graphloop_faults_fail_named, get(), name.c_str(), code, persistent);
  }

  void clear(Where where = Where::here()) const {
    detail::call(where, graphloop_faults_clear, get());
  }

  // The driver calls since a fault was set or cleared.
  std::uint64_t calls(Where where = Where::here()) const {
    std::uint64_t count;
    detail::call(where, graphloop_faults_describe, get(), &count, nullptr);
    return count;
  }

  // The first of them that was made to fail, or "".
  std::string injected(Where where = Where::here()) const {
    const char* name;
    detail::call(where, graphloop_faults_describe, get(), nullptr, &name);
    return detail::text(name);
  }

  // Counts the live resources of a kind: see graphloop_faults_live().
  std::size_t live(const char* resource = nullptr, Where where = Where::here()) const {
    std::size_t count;
    detail::call(where, graphloop_faults_live, get(), resource, &count);
    return count;
  }

  // Notes what is live now.
  void mark(Where where = Where::here()) const {
    detail::call(where, graphloop_faults_mark, get());
  }

  // Throws unless the live resources are back at the last mark, or at none if there is no mark.
  void check_released(Where where = Where::here()) const {
    detail::call(where, graphloop_faults_check_released, get());
  }

  // Fails each driver call of `scenario` in turn, or every `stride`th, and gives their number. It
  // throws if an error was lost, something leaked, or the scenario does not work afterwards.
  template <class Function>
  std::uint64_t sweep(Function&& scenario, std::uint64_t stride = 1,
                      Where where = Where::here()) const {
    using Body = detail::Body<Function>;
    const graphloop_scenario enter = [](void* user) {
      const graphloop_status status = Body::enter(nullptr, user);
      static_cast<Body*>(user)->forget_errors();
      return status;
    };
    Body own(scenario);
    std::uint64_t swept = 0;
    own.check(detail::attempt(where, graphloop_faults_sweep, get(), stride, enter, &own, &swept));
    return swept;
  }
};

struct Instrumented {
  Device device;
  Faults faults;
};

// The same hardware as a separate device, whose driver calls the Faults control.
inline Instrumented instrument(const Device& device, Where where = Where::here()) {
  graphloop_device* own = nullptr;
  graphloop_faults* faults = nullptr;
  detail::call(where, graphloop_device_instrument, device.get(), &own, &faults);
  return {Device(own), Faults(faults)};
}

// The same hardware as a separate device without conditional nodes, as on HIP and older CUDA.
inline Device without_graph_features(const Device& device, Where where = Where::here()) {
  return Device(detail::create<graphloop_device>(where, graphloop_device_without_graph_features,
                                                 device.get()));
}

}  // namespace graphloop::testing
