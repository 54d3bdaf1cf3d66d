// CUDA's keywords, types and functions for the host's compiler, on top of fibers.h. The blocks of a
// launch run one after another. `__global__`, `__shared__` and `__launch_bounds__` are left to rewrite.rs.
#define __assert_fail graphloop_assert_fail
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <type_traits>
#include <utility>

#define __CUDACC_RTC__ 1
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define GRAPHLOOP_VECTORS(name, T) \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
GRAPHLOOP_VECTORS(char, signed char) GRAPHLOOP_VECTORS(uchar, unsigned char)
GRAPHLOOP_VECTORS(short, short) GRAPHLOOP_VECTORS(ushort, unsigned short)
GRAPHLOOP_VECTORS(int, int) GRAPHLOOP_VECTORS(uint, unsigned)
GRAPHLOOP_VECTORS(longlong, long long) GRAPHLOOP_VECTORS(ulonglong, unsigned long long)
GRAPHLOOP_VECTORS(float, float) GRAPHLOOP_VECTORS(double, double)
struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
};

static thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

namespace imitation {
using fibers::machine;

// imitate.rs has these three too.
struct Launch { uint3 grid, block; const void* const* arguments; char fault[512]; };
struct Parameter { unsigned bytes, is_pointer; };
struct Entry { const Entry* next; const char* name; const Parameter* parameters; unsigned count, max_threads; bool (*run)(Launch*); };

static const Entry* entries;
static thread_local Launch* launch;
alignas(64) static thread_local char dynamic_shared[227 << 10];
struct DynamicShared { template <class T> operator T*() const { return (T*)dynamic_shared; } };

// Other fibers change `threadIdx` while this one waits.
struct Waiting { uint3 own = threadIdx; ~Waiting() { threadIdx = own; } };

template <class T> T shuffle(unsigned mask, T value, int lane) { return Waiting(), machine->meet(mask, value, lane); }
inline int lane() { return machine->thread() % 32; }

template <class T> T argument(size_t at) {
    alignas(T) char bytes[sizeof(T)];
    return *(T*)memcpy(bytes, launch->arguments[at], sizeof(T));
}
template <class... T, size_t... at> void spread(void (*kernel)(T...), std::index_sequence<at...>) { kernel(argument<T>(at)...); }

template <auto kernel> struct Registered;
template <class... T, void (*kernel)(T...)> struct Registered<kernel> : Entry {
    static constexpr Parameter PARAMETERS[] = {{sizeof(T), std::is_pointer_v<T>}..., {}};

    Registered(const char* name, unsigned max_threads = 1024, unsigned = 0, unsigned = 0)
        : Entry{entries, name, PARAMETERS, sizeof...(T), max_threads, run_grid} { entries = this; }

    static void run_thread() {
        unsigned at = machine->thread();
        threadIdx = {at % blockDim.x, at / blockDim.x % blockDim.y, at / (blockDim.x * blockDim.y)};
        spread(kernel, std::index_sequence_for<T...>());
        machine->leave();
    }

    static bool run_grid(Launch* given) {
        launch = given, gridDim = given->grid, blockDim = given->block;
        fibers::Machine block(1, blockDim.x * blockDim.y * blockDim.z, 0);
        for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                    switch (block.run(run_thread)) {
                        case fibers::ENDED: continue;
                        case fibers::DEADLOCK: return strcpy(given->fault, "its threads wait for each other"), false;
                        case fibers::NO_MEMORY: return strcpy(given->fault, "the host has no room for its threads"), false;
                        case fibers::STOPPED: return false;
                    }
        return true;
    }
};

// Kernels of other streams run on other threads of the host.
template <class T, class F> T update(T* at, F next) {
    T old, value;
    __atomic_load(at, &old, __ATOMIC_RELAXED);
    do value = next(old);
    while (!__atomic_compare_exchange(at, &old, &value, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
    return old;
}
template <class T> using Same = std::common_type_t<T>;
template <class A, class B> using Number = std::enable_if_t<!std::is_class_v<A> && !std::is_class_v<B>, std::common_type_t<decltype(+A()), B>>;
template <class To, class From> To bits(From value) { To same; return memcpy(&same, &value, sizeof same), same; }
}  // namespace imitation

FIBERS_EXPORT const imitation::Entry* graphloop_entries() { return imitation::entries; }

extern "C" void graphloop_assert_fail(const char* test, const char* file, unsigned line, const char*) noexcept {
    snprintf(imitation::launch->fault, sizeof imitation::launch->fault, "%s:%u: assertion `%s` failed", file, line, test);
    fibers::machine->stop();
}
[[noreturn]] inline void __trap() { strcpy(imitation::launch->fault, "it trapped"), fibers::machine->stop(); }

inline void __syncthreads() { imitation::Waiting(), fibers::machine->wait(fibers::machine->of_blocks[0]); }
inline int __syncthreads_count(int predicate) {
    static thread_local int count;
    count = 0, __syncthreads(), count += predicate != 0, __syncthreads();
    const int total = count;
    return __syncthreads(), total;
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return !__syncthreads_count(!predicate); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __threadfence_block() {}

inline void __syncwarp(unsigned mask = ~0u) { imitation::shuffle(mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int predicate) { return imitation::shuffle(mask, predicate, 0), fibers::machine->current->votes; }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__ballot_sync(mask, !predicate); }
#define GRAPHLOOP_SHUFFLE(name, source) \
    template <class T> T name(unsigned mask, T value, int by, int width = 32) { \
        const int own = imitation::lane(), first = own & -width; \
        return imitation::shuffle(mask, value, source); \
    }
GRAPHLOOP_SHUFFLE(__shfl_sync, first + (by & (width - 1)))
GRAPHLOOP_SHUFFLE(__shfl_up_sync, own - by < first ? own : own - by)
GRAPHLOOP_SHUFFLE(__shfl_down_sync, own + by < first + width ? own + by : own)
GRAPHLOOP_SHUFFLE(__shfl_xor_sync, (own ^ by) < first + width ? own ^ by : own)

#define GRAPHLOOP_ATOMIC(name, next) \
    template <class T> T name(T* at, imitation::Same<T> value) { return imitation::update(at, [=](T old) { return T(next); }); } \
    template <class T> T name##_block(T* at, imitation::Same<T> value) { return name(at, value); } \
    template <class T> T name##_system(T* at, imitation::Same<T> value) { return name(at, value); }
GRAPHLOOP_ATOMIC(atomicAdd, old + value) GRAPHLOOP_ATOMIC(atomicSub, old - value) GRAPHLOOP_ATOMIC(atomicExch, value)
GRAPHLOOP_ATOMIC(atomicMin, value < old ? value : old) GRAPHLOOP_ATOMIC(atomicMax, value > old ? value : old)
GRAPHLOOP_ATOMIC(atomicAnd, old & value) GRAPHLOOP_ATOMIC(atomicOr, old | value) GRAPHLOOP_ATOMIC(atomicXor, old ^ value)
GRAPHLOOP_ATOMIC(atomicInc, old >= value ? 0 : old + 1) GRAPHLOOP_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <class T> T atomicCAS(T* at, imitation::Same<T> wanted, imitation::Same<T> value) {
    return imitation::update(at, [=](T old) { return old == wanted ? value : old; });
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS

// As `fmin` and `fmax`, these give the other operand for a NaN.
template <class A, class B, class T = imitation::Number<A, B>> T min(A a, B b) { return T(b) < T(a) || a != a ? T(b) : T(a); }
template <class A, class B, class T = imitation::Number<A, B>> T max(A a, B b) { return T(b) > T(a) || a != a ? T(b) : T(a); }
template <class T> T __ldg(const T* at) { return *at; }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __popcll(unsigned long long value) { return __builtin_popcountll(value); }
inline int __clz(int value) { return value ? __builtin_clz(value) : 32; }
inline int __clzll(long long value) { return value ? __builtin_clzll(value) : 64; }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline int __ffsll(long long value) { return __builtin_ffsll(value); }
inline unsigned __brev(unsigned value) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}
inline long long clock64() { timespec now; return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec * 1000000000ll + now.tv_nsec; }
inline void __nanosleep(unsigned) {}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline int __float_as_int(float value) { return imitation::bits<int>(value); }
inline unsigned __float_as_uint(float value) { return imitation::bits<unsigned>(value); }
inline float __int_as_float(int value) { return imitation::bits<float>(value); }
inline float __uint_as_float(unsigned value) { return imitation::bits<float>(value); }
inline long long __double_as_longlong(double value) { return imitation::bits<long long>(value); }
inline double __longlong_as_double(long long value) { return imitation::bits<double>(value); }
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }
inline float __int2float_rn(int value) { return value; }
inline float __uint2float_rn(unsigned value) { return value; }
inline float norm3df(float a, float b, float c) { return hypotf(hypotf(a, b), c); }
inline double norm3d(double a, double b, double c) { return hypot(hypot(a, b), c); }
inline float normcdff(float value) { return erfcf(-value * float(M_SQRT1_2)) / 2; }
inline double normcdf(double value) { return erfc(-value * M_SQRT1_2) / 2; }
// These saturate, and give 0 for a NaN.
#define GRAPHLOOP_TO_INT(mode, round) \
    inline int __float2int_##mode(float value) { return value != value ? 0 : fmin(fmax(round(double(value)), -2147483648.), 2147483647.); }
GRAPHLOOP_TO_INT(rn, rint) GRAPHLOOP_TO_INT(rz, trunc) GRAPHLOOP_TO_INT(rd, floor) GRAPHLOOP_TO_INT(ru, ceil)
#define GRAPHLOOP_ROUNDED(name, sign) \
    inline float __f##name##_rn(float a, float b) { return a sign b; } \
    inline double __d##name##_rn(double a, double b) { return a sign b; }
GRAPHLOOP_ROUNDED(add, +) GRAPHLOOP_ROUNDED(sub, -) GRAPHLOOP_ROUNDED(mul, *) GRAPHLOOP_ROUNDED(div, /)

// The C library declares some of these names, depending on its version.
template <class T> auto graphloop_rsqrt(T value) { return 1 / sqrt(value); }
template <class T> auto graphloop_sinpi(T value) { return decltype(sin(value))(sin(M_PI * value)); }
template <class T> auto graphloop_cospi(T value) { return decltype(cos(value))(cos(M_PI * value)); }
#define rsqrt graphloop_rsqrt
#define sinpi graphloop_sinpi
#define cospi graphloop_cospi
#define rsqrtf graphloop_rsqrt<float>
#define sinpif graphloop_sinpi<float>
#define cospif graphloop_cospi<float>
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt
#define __exp10f exp10f
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
