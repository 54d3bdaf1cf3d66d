// Gives every function of graphloop.h arguments that are all null, and handles that are not handles.

#include <cstring>

#include "harness.hpp"

namespace {

template <class T, class = void>
constexpr bool is_complete = false;
template <class T>
constexpr bool is_complete<T, std::void_t<decltype(sizeof(T))>> = true;

// Zero, or `handle` for a pointer to an opaque type.
template <class T>
T argument(void* handle) {
  using Target = std::remove_pointer_t<T>;
  if constexpr (std::is_class_v<Target> && !is_complete<Target>) return static_cast<T>(handle);
  static_cast<void>(handle);
  return T();
}

template <class... Parameters>
void refuses(const char* name, graphloop_status (*function)(Parameters...), void* handle) {
  const bool takes_null = !std::strcmp(name, "graphloop_release") || !std::strcmp(name, "graphloop_free");
  const graphloop_status wanted = takes_null ? GRAPHLOOP_OK : GRAPHLOOP_ERROR_INVALID_ARGUMENT;
  expect_status(function(argument<Parameters>(handle)...), wanted, name, name, __FILE__, __LINE__);
}

}  // namespace

CPP_TEST(every_function_refuses_null_and_stale_arguments, ONCE) {
  void* const stale = graphloop::Cancel().get();
  int not_a_handle = 0;
  for (void* handle : {static_cast<void*>(nullptr), stale, static_cast<void*>(&not_a_handle)}) {
#define FUNCTION(name) refuses(#name, name, handle);
// The build writes this list from the header.
#include "functions.inc"
  }
}
