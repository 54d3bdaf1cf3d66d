// Part of graphloop.hpp: recording between a start and an end, for code that is not one lambda.

#pragma once

#include <thread>

#include "stream.hpp"

namespace graphloop {

// A recording under way. It belongs to the thread that began it, and is discarded if it is
// destroyed before it is finished, as by an exception. The stream is usable afterwards.
class Capture {
 public:
  // There is no body to warm up with, so call Stream::warm_up() beforehand if you need it.
  explicit Capture(const Stream& stream, const Options& options = {}, Where where = Where::here())
      : stream_(stream), own_(stream.device(where), stream.raw(where), where) {
    const auto lowered = detail::lower(options, where);
    detail::call(where, graphloop_capture_begin, own_.get(), lowered.get());
  }

  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  bool is_open() const noexcept { return own_.get() != nullptr; }

  // Ends the recording, whatever the result, and builds its graph.
  Graph finish(Where where = Where::here()) {
    const Stream own = take(where);
    return Graph(detail::create<graphloop_graph>(where, graphloop_capture_end, own.get()));
  }

  // As finish(), but the recording becomes the new work of `graph`.
  Update finish_update(const Graph& graph, Where where = Where::here()) {
    const Stream own = take(where);
    const char* reason = nullptr;
    detail::call(where, graphloop_capture_end_update, own.get(), graph.get(), &reason);
    return {!reason, detail::text(reason)};
  }

 private:
  Stream take(Where where) {
    if (!is_open()) detail::fail(where, GRAPHLOOP_ERROR_CAPTURE, "the capture has ended already");
    if (std::this_thread::get_id() != thread_) {
      detail::fail(where, GRAPHLOOP_ERROR_CAPTURE,
                   "the capture was begun by another thread\n  End it on that thread.");
    }
    return std::move(own_);
  }

  Stream stream_;
  // A second handle of the stream. Releasing it discards this capture, and never a later one.
  Stream own_;
  std::thread::id thread_ = std::this_thread::get_id();
};

// A graph that is captured again and again: updated in place if it can be, and otherwise built anew.
//
//     graphloop::ReusableGraph graph;
//     for (int step = 0; step < steps; step++) {
//       auto scope = graph.start_capture(stream);
//       advance<<<blocks, threads, 0, stream>>>(x, step);
//       graph.end_capture();
//       graph.launch(stream);
//     }
//
// A call out of order throws. After a capture that did not succeed, launch() throws until one does,
// so it never runs stale work. Use each from one thread at a time.
class ReusableGraph {
 public:
  // Discards the capture if it is destroyed before end_capture(), as by an exception.
  class [[nodiscard]] Scope {
    friend class ReusableGraph;
    explicit Scope(std::shared_ptr<Capture> capture) noexcept : capture_(std::move(capture)) {}
    std::shared_ptr<Capture> capture_;
  };

  explicit ReusableGraph(Options options = {}) : options_(std::move(options)) {}
  ReusableGraph(ReusableGraph&&) = default;
  ReusableGraph& operator=(ReusableGraph&&) = default;

  // Begins to record the stream. Keep the result until end_capture().
  Scope start_capture(const Stream& stream, Where where = Where::here()) {
    if (is_capturing()) refuse(where, "a capture is under way already\n  Call end_capture() first.");
    is_current_ = false;
    auto capture = std::make_shared<Capture>(stream, options_, where);
    capture_ = capture;
    return Scope(std::move(capture));
  }

  // Ends the recording, and makes it the work that launch() runs.
  Update end_capture(Where where = Where::here()) {
    if (!is_capturing()) {
      refuse(where,
             "no capture is under way\n  Call start_capture() first, and keep what it returns "
             "until end_capture().");
    }
    // The graph is put back only on success, so that the next capture owes nothing to a failure.
    Graph graph = std::move(graph_);
    Update update{false, "there was no graph yet"};
    if (graph.get()) {
      update = capture_.lock()->finish_update(graph, where);
    } else {
      graph = capture_.lock()->finish(where);
    }
    graph_ = std::move(graph);
    is_current_ = true;
    return update;
  }

  // start_capture(), `body` and end_capture() in one.
  template <class Function>
  Update capture(const Stream& stream, Function&& body, Where where = Where::here()) {
    if (options_.warm_up && !is_capturing()) {
      is_current_ = false;
      stream.warm_up(body, where);
    }
    const Scope scope = start_capture(stream, where);
    body();
    return end_capture(where);
  }

  Run launch(const Stream& stream, const LaunchOptions& options = {},
             Where where = Where::here()) const {
    return graph(where).launch(stream, options, where);
  }

  // The graph of the last capture.
  const Graph& graph(Where where = Where::here()) const {
    if (is_capturing()) refuse(where, "a capture is under way\n  Call end_capture() first.");
    if (!is_ready()) {
      refuse(where, "nothing has been captured, or the last capture failed\n  Capture again first.");
    }
    return graph_;
  }

  bool is_capturing() const noexcept {
    const auto capture = capture_.lock();
    return capture && capture->is_open();
  }

  // Whether there is a graph to launch.
  bool is_ready() const noexcept { return is_current_ && graph_.get(); }

 private:
  [[noreturn]] static void refuse(Where where, const char* cause) {
    detail::fail(where, GRAPHLOOP_ERROR_CAPTURE, cause);
  }

  Options options_;
  std::weak_ptr<Capture> capture_;
  Graph graph_;
  // Whether `graph_` holds the latest capture.
  bool is_current_ = false;
};

}  // namespace graphloop
