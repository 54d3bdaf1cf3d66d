// The calls of stream capture, each in the form of CUDA 12 and in that of CUDA 13.

#pragma once

#include "calls.h"

namespace graphloop {
namespace compat {

// A parameter that loses to any other. A call that fits both forms, since it passes 0 or NULL,
// then means what it means to the toolkit.
template <class T>
struct Fallback {
  Fallback(T given) : value(given) {}
  operator T() const { return value; }
  T value;
};

template <class Handle>
auto has_new_form(Rank<1>, Handle stream) -> decltype(
    GRAPHLOOP_RT(StreamUpdateCaptureDependencies)(stream, nullptr, nullptr, 0, 0), Rank<1>());
Rank<0> has_new_form(Rank<0>, Stream);

template <class T, class Own, class Form = decltype(has_new_form(Best(), Stream()))>
struct Parameter { typedef Fallback<T> type; };
template <class T, class Form>
struct Parameter<T, Form, Form> { typedef T type; };

template <class T> using OfOldForm = typename Parameter<T, Rank<0>>::type;
template <class T> using OfNewForm = typename Parameter<T, Rank<1>>::type;

static inline Error depend_on(Stream stream, const Node* after, const EdgeData* data, size_t count,
                              unsigned int flags) {
  Graph graph = nullptr;
#ifdef GRAPHLOOP_ON_OLD_CUDA
  CaptureStatus status;
  if (const Error error = cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph)) return error;
  graph = raw(graphloop_compat_graph_to_show(graph));
#endif
  return place(graph, after, count, [&](Graph, const Node* nodes, size_t n) {
    return set_frontier(Best(), stream, raw(nodes), data, n, flags);
  });
}

inline namespace calls {

template <class Handle = Stream>
static inline Error graphloop_StreamBeginCapture(Stream stream, CaptureMode mode) {
  const Error error = GRAPHLOOP_RT(StreamBeginCapture)(Handle(stream), mode);
  if (error != success) return error;
  return answer(graphloop_compat_capture_begun(runtime(), named(stream), nullptr));
}

static inline Error graphloop_StreamBeginCaptureToGraph(Stream stream, Graph graph,
                                                        const Node* after, const EdgeData* data,
                                                        size_t count, CaptureMode mode) {
#ifdef GRAPHLOOP_ON_OLD_CUDA
  if (!graph || (count && !after)) return answer(invalid_value);
  Error error = cudaStreamBeginCapture(stream, mode);
  if (error != success) return error;
  error = answer(graphloop_compat_capture_begun(runtime(), named(stream), graph));
  if (error != success || !count) return error;
  error = depend_on(stream, after, data, count, cudaStreamSetCaptureDependencies);
  if (error != success) graphloop_compat_capture_end(runtime(), named(stream), nullptr);
  return error;
#else
  const Error error =
      GRAPHLOOP_RT(StreamBeginCaptureToGraph)(stream, graph, after, data, count, mode);
  if (error != success) return error;
  return answer(graphloop_compat_capture_begun(runtime(), named(stream), graph));
#endif
}

static inline Error graphloop_StreamEndCapture(Stream stream, Graph* graph) {
  return answer(graphloop_compat_capture_end(runtime(), named(stream), raw(graph)));
}

static inline Error graphloop_StreamGetCaptureInfo(Stream stream, CaptureStatus* status,
                                                   unsigned long long* id, Graph* graph,
                                                   const Node** after, const EdgeData** data,
                                                   size_t* count) {
  // A runtime without edge data leaves it so, which means that all edges are ordinary.
  if (data) *data = nullptr;
  const Error error = capture_info(Best(), stream, status, id, graph, after, data, count);
  if (error == success && *status == GRAPHLOOP_RT(StreamCaptureStatusActive) && graph)
    *graph = raw(graphloop_compat_graph_to_show(*graph));
  return error;
}

static inline Error graphloop_StreamGetCaptureInfo(Stream stream, CaptureStatus* status,
                                                   unsigned long long* id = nullptr,
                                                   Graph* graph = nullptr,
                                                   const Node** after = nullptr,
                                                   size_t* count = nullptr) {
  return graphloop_StreamGetCaptureInfo(stream, status, id, graph, after, nullptr, count);
}

static inline Error graphloop_StreamUpdateCaptureDependencies_v2(Stream stream, Node* after,
                                                                 const EdgeData* data, size_t count,
                                                                 unsigned int flags = 0) {
  return depend_on(stream, after, data, count, flags);
}

static inline Error graphloop_StreamUpdateCaptureDependencies(Stream stream, Node* after,
                                                              OfNewForm<const EdgeData*> data,
                                                              OfNewForm<size_t> count,
                                                              unsigned int flags = 0) {
  return depend_on(stream, after, data, count, flags);
}

static inline Error graphloop_StreamUpdateCaptureDependencies(Stream stream, Node* after,
                                                              OfOldForm<size_t> count,
                                                              OfOldForm<unsigned int> flags = 0) {
  return depend_on(stream, after, nullptr, count, flags);
}

}  // namespace calls
}  // namespace compat
}  // namespace graphloop
