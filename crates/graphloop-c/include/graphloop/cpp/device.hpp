// Part of graphloop.hpp: devices, modules and kernels.

#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "error.hpp"

namespace graphloop {

// A GPU, or the cpu backend's stand-in for one.
class Device : public detail::Handle<graphloop_device> {
 public:
  using Handle::Handle;

  // Opens "cuda", "hip" or "cpu". "auto" takes the first GPU, or else the cpu backend.
  static Device open(const std::string& backend = "auto", std::size_t ordinal = 0,
                     Where where = Where::here()) {
    return Device(
        detail::create<graphloop_device>(where, graphloop_device_open, backend.c_str(), ordinal));
  }

  // A cpu device with the features and rules of "cuda-12.2", "cuda-12.4", "cuda-12.8" or "hip".
  static Device cpu(const char* profile = nullptr, Where where = Where::here()) {
    return Device(detail::create<graphloop_device>(where, graphloop_device_cpu, profile));
  }

  struct Description {
    std::string backend;
    std::size_t ordinal;
    std::string name;
    std::string driver_version;
    // Why "auto" took the device, or "".
    std::string why;
    // GRAPHLOOP_FEATURE_ bits.
    std::uint32_t features;
  };

  Description describe(Where where = Where::here()) const {
    const char *backend, *name, *version, *why;
    std::size_t ordinal;
    std::uint32_t features;
    detail::call(where, graphloop_device_describe, get(), &backend, &ordinal, &name, &version, &why);
    detail::call(where, graphloop_device_features, get(), &features);
    return {backend, ordinal, name, version, detail::text(why), features};
  }

  // Whether the driver has what a lowering needs. A body may still rule it out.
  bool allows(const std::string& lowering, Where where = Where::here()) const {
    bool allowed;
    detail::call(where, graphloop_device_allows, get(), lowering.c_str(), &allowed);
    return allowed;
  }

  // Throws, once, the first failure that had no caller to go to: of a release, or of tuning.
  void check_background(Where where = Where::here()) const {
    detail::call(where, graphloop_device_take_background_error, get());
  }
};

// What a kernel of the cpu backend sees of its launch.
class HostLaunch {
 public:
  explicit HostLaunch(const graphloop_host_launch* launch) noexcept : launch_(launch) {}

  std::array<std::uint32_t, 3> blocks() const {
    std::array<std::uint32_t, 3> size;
    check(graphloop_host_dimensions(launch_, size.data(), nullptr));
    return size;
  }

  std::array<std::uint32_t, 3> threads() const {
    std::array<std::uint32_t, 3> size;
    check(graphloop_host_dimensions(launch_, nullptr, size.data()));
    return size;
  }

  // An argument that was passed by value.
  template <class T>
  T value(std::size_t index, Where where = Where::here()) const {
    static_assert(std::is_trivially_copyable_v<T>, "an argument is plain bytes");
    T copy;
    detail::call(where, graphloop_host_value, launch_, index, &copy, sizeof copy);
    return copy;
  }

  // An argument that points to `count` elements or more of the device's memory.
  template <class T>
  T* pointer(std::size_t index, std::size_t count = 1, Where where = Where::here()) const {
    void* start;
    std::size_t bytes;
    detail::call(where, graphloop_host_pointer, launch_, index, &start, &bytes);
    if (bytes / sizeof(T) < count) {
      detail::fail(where, GRAPHLOOP_ERROR_INVALID_ARGUMENT,
                   "argument " + std::to_string(index) + " has room for " +
                       std::to_string(bytes / sizeof(T)) + " elements, not " +
                       std::to_string(count));
    }
    return static_cast<T*>(start);
  }

 private:
  const graphloop_host_launch* launch_;
};

// The kernels of one module, as CUDA C++ for every backend, or in forms that each serve one.
class Source : public detail::Handle<graphloop_source> {
 public:
  explicit Source(Where where = Where::here())
      : Handle(detail::create<graphloop_source>(where, graphloop_source_create)) {}

  // CUDA C++, which a Module compiles for its backend. Declare the kernels extern "C".
  Source& cuda(const std::string& text, Where where = Where::here()) {
    detail::call(where, graphloop_source_set_cuda, get(), text.c_str());
    return *this;
  }

  // PTX, for "cuda". Its kernels become guardable.
  Source& ptx(std::string_view text, Where where = Where::here()) {
    detail::call(where, graphloop_source_set_ptx, get(), text.data(), text.size());
    return *this;
  }

  // A cubin or fatbin for "cuda", or a code object for "hip".
  Source& binary(const void* start, std::size_t bytes, Where where = Where::here()) {
    detail::call(where, graphloop_source_set_binary, get(), start, bytes);
    return *this;
  }

  // HIP source, for "hip".
  Source& hip(const std::string& text, Where where = Where::here()) {
    detail::call(where, graphloop_source_set_hip, get(), text.c_str());
    return *this;
  }

  // A kernel for "cpu". It takes a HostLaunch, and does the work of the whole grid on the stream's
  // thread. An exception is a kernel fault.
  template <class Function>
  Source& host(const std::string& name, Function kernel, Where where = Where::here()) {
    const graphloop_host_kernel run = [](const graphloop_host_launch* launch, void* user) {
      return detail::Relay().run([&] { (*static_cast<Function*>(user))(HostLaunch(launch)); });
    };
    detail::call(where, graphloop_source_add_host, get(), name.c_str(), run,
                 new Function(std::move(kernel)), detail::destroy<Function>);
    return *this;
  }

  // With false, PTX loads exactly as it is, and host kernels behave like closed kernels.
  Source& guardable(bool on, Where where = Where::here()) {
    detail::call(where, graphloop_source_set_guardable, get(), on);
    return *this;
  }
};

// A kernel, which keeps its module loaded.
class Kernel : public detail::Handle<graphloop_kernel> {
 public:
  using Handle::Handle;

  // Makes a CUfunction that other code loaded guardable: see graphloop_kernel_adopt().
  static Kernel adopt(const Device& device, void* function, std::string_view ptx,
                      const std::string& name, bool fmad = true, Where where = Where::here()) {
    return Kernel(detail::create<graphloop_kernel>(where, graphloop_kernel_adopt, device.get(),
                                                   function, ptx.data(), ptx.size(), name.c_str(),
                                                   fmad));
  }

  std::string name(Where where = Where::here()) const {
    const char* own;
    detail::call(where, graphloop_kernel_describe, get(), &own, nullptr);
    return own;
  }

  // Why it has no guardable twin, or "" if it has one.
  std::string why_not_guardable(Where where = Where::here()) const {
    const char* why;
    detail::call(where, graphloop_kernel_describe, get(), nullptr, &why);
    return detail::text(why);
  }

  // Says all the memory that it touches: see graphloop_kernel_declare_footprint().
  void declare_footprint(std::initializer_list<graphloop_access> accesses,
                         Where where = Where::here()) const {
    detail::call(where, graphloop_kernel_declare_footprint, get(), accesses.begin(),
                 accesses.size());
  }
};

// Keeps the footprint of a CUfunction declared: see graphloop_declare_footprint().
class Declaration : public detail::Handle<graphloop_declaration> {
 public:
  using Handle::Handle;

  Declaration(const Device& device, void* function,
              std::initializer_list<graphloop_access> accesses, Where where = Where::here())
      : Handle(detail::create<graphloop_declaration>(where, graphloop_declare_footprint,
                                                     device.get(), function, accesses.begin(),
                                                     accesses.size())) {}
};

// Loaded kernels.
class Module : public detail::Handle<graphloop_module> {
 public:
  using Handle::Handle;

  Module(const Device& device, const Source& source, Where where = Where::here())
      : Handle(detail::create<graphloop_module>(where, graphloop_module_load, device.get(),
                                                source.get())) {}

  Kernel kernel(const std::string& name, Where where = Where::here()) const {
    return Kernel(
        detail::create<graphloop_kernel>(where, graphloop_module_kernel, get(), name.c_str()));
  }

  // The address and the bytes of a global variable.
  std::pair<void*, std::size_t> global(const std::string& name, Where where = Where::here()) const {
    std::pair<void*, std::size_t> found;
    detail::call(where, graphloop_module_global, get(), name.c_str(), &found.first, &found.second);
    return found;
  }
};

// The size of a launch.
struct Grid {
  Grid(std::uint32_t block_count, std::uint32_t thread_count, std::uint32_t shared = 0) noexcept
      : blocks{block_count, 1, 1}, threads{thread_count, 1, 1}, shared_bytes(shared) {}

  std::array<std::uint32_t, 3> blocks;
  std::array<std::uint32_t, 3> threads;
  std::uint32_t shared_bytes;
};

}  // namespace graphloop
