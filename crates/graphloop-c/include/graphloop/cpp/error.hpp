// Part of graphloop.hpp: errors, handles, and the way through the C interface and back.

#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "../graphloop.h"

namespace graphloop {

// A failure. what() says what happened, where, and what to do.
class Error final : public std::runtime_error {
 public:
  // This thread's last error, after a call to graphloop.h has returned `status`.
  explicit Error(graphloop_status status)
      : std::runtime_error(graphloop_error_message()),
        status_(status),
        driver_code_(graphloop_error_driver_code()),
        driver_call_(graphloop_error_driver_call() ? graphloop_error_driver_call() : "") {}

  // A GRAPHLOOP_ERROR_ value.
  graphloop_status status() const noexcept { return status_; }
  // The driver call that failed, or "".
  const std::string& driver_call() const noexcept { return driver_call_; }
  // The driver's code, or 0.
  std::int32_t driver_code() const noexcept { return driver_code_; }

 private:
  graphloop_status status_;
  std::int32_t driver_code_;
  std::string driver_call_;
};

// Throws unless a call to graphloop.h succeeded.
inline void check(graphloop_status status) {
  if (status != GRAPHLOOP_OK) throw Error(status);
}

// The source line that errors and plans name. As a default argument, it is the caller's.
struct Where {
  static Where here(const char* file = __builtin_FILE(),
                    std::uint32_t line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  const char* file;
  std::uint32_t line;
};

namespace detail {

template <class Function, class... Arguments>
graphloop_status attempt(Where where, Function function, Arguments... arguments) {
  graphloop_at(where.file, where.line);
  return function(arguments...);
}

template <class Function, class... Arguments>
void call(Where where, Function function, Arguments... arguments) {
  check(attempt(where, function, arguments...));
}

[[noreturn]] inline void fail(Where where, graphloop_status status, const std::string& cause) {
  throw Error(attempt(where, graphloop_fail, status, cause.c_str()));
}

inline std::string text(const char* or_null) { return or_null ? or_null : ""; }

// Keeps an argument from taking part in deduction.
template <class T>
struct Same {
  using Type = T;
};

template <class T>
class Handle {
 public:
  Handle() = default;
  // Takes ownership of a handle from graphloop.h.
  explicit Handle(T* owned) : handle_(owned, [](T* handle) { graphloop_release(handle); }) {}

  // The handle, or null if the object is empty or was moved from.
  T* get() const noexcept { return handle_.get(); }

 private:
  std::shared_ptr<T> handle_;
};

// Calls a function whose last parameter gets a new handle.
template <class T, class Function, class... Arguments>
T* create(Where where, Function function, Arguments... arguments) {
  T* created = nullptr;
  call(where, function, arguments..., &created);
  return created;
}

// Carries an exception past the library, which nothing may unwind through.
class Relay {
 public:
  template <class Work>
  graphloop_status run(Work&& work) noexcept {
    try {
      work();
      return GRAPHLOOP_OK;
    } catch (const Error& error) {
      return keep(error.status(), error.status());
    } catch (const std::exception& error) {
      return keep(GRAPHLOOP_OK, graphloop_fail(GRAPHLOOP_ERROR_OTHER, error.what()));
    } catch (...) {
      return keep(GRAPHLOOP_OK, graphloop_fail(GRAPHLOOP_ERROR_OTHER, "an exception was thrown"));
    }
  }

  // An Error that the library handed on is thrown in its new form, which has the whole path.
  void check(graphloop_status status) const {
    if (status != GRAPHLOOP_OK && thrown_ && status != own_) std::rethrow_exception(thrown_);
    graphloop::check(status);
  }

  void forget_errors() noexcept {
    if (own_ != GRAPHLOOP_OK) thrown_ = nullptr;
  }

 private:
  graphloop_status keep(graphloop_status own, graphloop_status status) noexcept {
    thrown_ = std::current_exception();
    own_ = own;
    return status;
  }

  std::exception_ptr thrown_;
  // The status of `thrown_`, if that is an Error.
  graphloop_status own_ = GRAPHLOOP_OK;
};

template <class T>
void destroy(void* owned) noexcept {
  delete static_cast<T*>(owned);
}

}  // namespace detail
}  // namespace graphloop
