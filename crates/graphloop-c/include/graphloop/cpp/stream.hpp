// Part of graphloop.hpp: streams, and the work, loops and branches on them.

#pragma once

#include <vector>

#include "graph.hpp"
#include "values.hpp"

// What cudaStream_t and hipStream_t point to.
struct CUstream_st;
struct ihipStream_t;

namespace graphloop {

namespace detail {

// A first argument that notes the caller's line, which cannot follow a parameter pack.
struct KernelAt {
  KernelAt(const Kernel& own, Where place = Where::here()) noexcept : kernel(own), where(place) {}

  const Kernel& kernel;
  Where where;
};

template <class T>
T* argument(const Buffer<T>& buffer) noexcept {
  return buffer.data();
}

template <class T>
T argument(T value) noexcept {
  static_assert(std::is_trivially_copyable_v<T>, "a kernel's argument is plain bytes");
  return value;
}

}  // namespace detail

// A queue of work on a device. During a capture its work is recorded: each body is called once, and
// a loop's once more for Options::check. Otherwise the work runs, and the host reads each condition.
// A label may be empty.
class Stream : public detail::Handle<graphloop_stream> {
 public:
  using Handle::Handle;

  // Creates a stream that does not synchronize with the default stream.
  explicit Stream(const Device& device, Where where = Where::here())
      : Handle(detail::create<graphloop_stream>(where, graphloop_stream_create, device.get())) {}

  // Wraps a cudaStream_t or hipStream_t. It stays yours, and must outlive this.
  Stream(const Device& device, void* raw, Where where = Where::here())
      : Handle(detail::create<graphloop_stream>(where, graphloop_stream_wrap, device.get(), raw)) {}

  // The driver's handle. A Stream also converts to it, for `<<<>>>` and other libraries.
  void* raw(Where where = Where::here()) const {
    void* own;
    detail::call(where, graphloop_stream_raw, get(), &own);
    return own;
  }
  operator ::CUstream_st*() const { return static_cast<::CUstream_st*>(raw()); }
  operator ::ihipStream_t*() const { return static_cast<::ihipStream_t*>(raw()); }

  Device device(Where where = Where::here()) const {
    return Device(detail::create<graphloop_device>(where, graphloop_stream_device, get()));
  }

  void synchronize(Where where = Where::here()) const {
    detail::call(where, graphloop_stream_synchronize, get());
  }

  // Makes later work wait for what `other` has so far. During a capture this forks or joins.
  void wait_for(const Stream& other, Where where = Where::here()) const {
    detail::call(where, graphloop_stream_wait_for, get(), other.get());
  }

  // Keeps `value` as long as the graph that is being recorded.
  template <class T>
  void keep_alive(T value, Where where = Where::here()) const {
    detail::call(where, graphloop_keep_alive, get(), new T(std::move(value)), detail::destroy<T>);
  }

  // These five wait for the stream, and so fail during a capture.

  template <class T>
  Buffer<T> zeros(std::size_t count, Where where = Where::here()) const {
    return allocate<T>(count, where, graphloop_alloc, nullptr);
  }

  // Zeros in pinned memory of the host: see graphloop_alloc_pinned().
  template <class T>
  Buffer<T> pinned(std::size_t count, Where where = Where::here()) const {
    return allocate<T>(count, where, graphloop_alloc_pinned);
  }

  template <class T>
  Buffer<T> upload(const std::vector<T>& values, Where where = Where::here()) const {
    return allocate<T>(values.size(), where, graphloop_alloc, values.data());
  }

  template <class T>
  void write(const Buffer<T>& to, const std::vector<T>& values, Where where = Where::here()) const {
    check_sizes(to.size(), values.size(), where);
    detail::call(where, graphloop_write, get(), to.data(), values.data(), to.size() * sizeof(T));
  }

  template <class T>
  std::vector<T> read(const Buffer<T>& from, Where where = Where::here()) const {
    std::vector<T> values(from.size());
    detail::call(where, graphloop_read, get(), values.data(), from.data(), from.size() * sizeof(T));
    return values;
  }

  // These three enqueue work.

  template <class T>
  void copy(const Buffer<T>& to, const Buffer<T>& from, Where where = Where::here()) const {
    check_sizes(to.size(), from.size(), where);
    detail::call(where, graphloop_copy, get(), to.data(), from.data(), to.size() * sizeof(T));
  }

  template <class T>
  void fill(const Buffer<T>& to, typename detail::Same<T>::Type value,
            Where where = Where::here()) const {
    detail::call(where, graphloop_fill, get(), to.data(), &value, sizeof value, to.size());
  }

  // Each argument has the type of the kernel's parameter, or is a Buffer for a pointer.
  template <class... Arguments>
  void launch(detail::KernelAt kernel, const Grid& grid, const Arguments&... arguments) const {
    [&](const auto&... plain) {
      const void* const starts[] = {std::addressof(plain)..., nullptr};
      const std::size_t sizes[] = {sizeof plain..., 0};
      detail::call(kernel.where, graphloop_launch, get(), kernel.kernel.get(), grid.blocks.data(),
                   grid.threads.data(), grid.shared_bytes, sizeof...(plain), starts, sizes);
    }(detail::argument(arguments)...);
  }

  template <class Then>
  void if_then(const std::string& label, const Condition& condition, Then&& then,
               Where where = Where::here()) const {
    if_else(label, condition, then, [] {}, where);
  }

  template <class Then, class Otherwise>
  void if_else(const std::string& label, const Condition& condition, Then&& then,
               Otherwise&& otherwise, Where where = Where::here()) const {
    struct Sides : detail::Relay {
      Then& yes;
      Otherwise& no;
    } sides{{}, then, otherwise};
    const graphloop_body on_true = [](graphloop_stream*, void* user) {
      return static_cast<Sides*>(user)->run(static_cast<Sides*>(user)->yes);
    };
    const graphloop_body on_false = [](graphloop_stream*, void* user) {
      return static_cast<Sides*>(user)->run(static_cast<Sides*>(user)->no);
    };
    sides.check(detail::attempt(where, graphloop_if, get(), label.c_str(), condition.get(), on_true,
                                on_false, &sides));
  }

  // Runs `body(*index)`, or `body(cases)` as the default if that is out of range.
  template <class T, class Function>
  void switch_on(const std::string& label, Scalar<T> index, std::size_t cases, Function&& body,
                 Where where = Where::here()) const {
    static_assert(std::is_integral_v<T>, "a switch's index is an integer");
    using Body = detail::Body<Function>;
    const graphloop_case_body enter = [](graphloop_stream*, std::size_t which, void* user) {
      return static_cast<Body*>(user)->run([&] { static_cast<Body*>(user)->function(which); });
    };
    Body own(body);
    own.check(detail::attempt(where, graphloop_switch, get(), label.c_str(), index.data(),
                              detail::type_of<T>(), cases, enter, &own));
  }

  // Runs `body` while the condition holds, testing first. It gives a report if it ran directly.
  template <class Function>
  std::optional<LoopReport> while_loop(const std::string& label, const Condition& condition,
                                       const Loop& limits, Function&& body,
                                       Where where = Where::here()) const {
    return loop(graphloop_while, label, condition, limits, body, where);
  }

  // As while_loop(), but the first pass runs without a test.
  template <class Function>
  std::optional<LoopReport> do_while(const std::string& label, const Condition& condition,
                                     const Loop& limits, Function&& body,
                                     Where where = Where::here()) const {
    return loop(graphloop_do_while, label, condition, limits, body, where);
  }

  // Records all that `body` enqueues on this stream, through any library, and builds a graph.
  template <class Function>
  Graph capture(const Options& options, Function&& body, Where where = Where::here()) const {
    detail::Body<Function> own(body);
    const auto lowered = detail::lower(options, where);
    graphloop_graph* graph = nullptr;
    own.check(
        detail::attempt(where, graphloop_capture, get(), lowered.get(), own.enter, &own, &graph));
    return Graph(graph);
  }

  template <class Function>
  Graph capture(Function&& body, Where where = Where::here()) const {
    return capture(Options(), body, where);
  }

  // Makes a finished graph, as it is now, part of the capture. Outside a capture it is launched.
  void insert(const Graph& graph, Where where = Where::here()) const {
    detail::call(where, graphloop_insert, get(), graph.get());
  }

  // Throws if other code has broken the capture since the last call to graphloop.
  void checkpoint(const std::string& label, Where where = Where::here()) const {
    detail::call(where, graphloop_checkpoint, get(), label.c_str());
  }

  // Runs `body` for real, with every body in it run once, so that libraries load before a capture.
  template <class Function>
  void warm_up(Function&& body, Where where = Where::here()) const {
    detail::Body<Function> own(body);
    own.check(detail::attempt(where, graphloop_warm_up, get(), own.enter, &own));
  }

 private:
  static void check_sizes(std::size_t to, std::size_t from, Where where) {
    if (to == from) return;
    detail::fail(where, GRAPHLOOP_ERROR_INVALID_ARGUMENT,
                 "cannot copy " + std::to_string(from) + " elements into " + std::to_string(to));
  }

  template <class T, class Function, class... Initial>
  Buffer<T> allocate(std::size_t count, Where where, Function alloc, Initial... initial) const {
    if (count > SIZE_MAX / sizeof(T)) {
      detail::fail(where, GRAPHLOOP_ERROR_INVALID_ARGUMENT,
                   std::to_string(count) + " elements are too many");
    }
    void* start = detail::create<void>(where, alloc, get(), count * sizeof(T), initial...);
    return {{static_cast<T*>(start), [](T* owned) { graphloop_free(owned); }}, count};
  }

  template <class Function>
  std::optional<LoopReport> loop(decltype(graphloop_while)* kind, const std::string& label,
                                 const Condition& condition, const Loop& limits, Function& body,
                                 Where where) const {
    detail::Body<Function> own(body);
    const auto options = limits.options(where);
    graphloop_report* report = nullptr;
    own.check(detail::attempt(where, kind, get(), label.c_str(), condition.get(), limits.cap_,
                              options.get(), own.enter, &own, &report));
    return report ? std::optional(detail::take(report).loops.at(0)) : std::nullopt;
  }
};

}  // namespace graphloop
