// What a kernel needs of the device, imitated on the host for tests. It follows the driver crate's fibers.h.
#define IMITATED
#include <math.h>
#include <string.h>

#include <utility>

#define FN inline
#define KERNEL static void
#define CLUSTER
#define UNROLL(times)
#define EXPORT(kernel) \
    FIBERS_EXPORT int imitate(void** arguments, u64 seed) { \
        host::arguments = arguments; \
        return host::run([] { host::call(kernel); }, BLOCKS, THREADS, SHARED_BYTES, seed); \
    }

namespace {
namespace host {
using fibers::machine;

void** arguments;
char* shared;
int shared_bytes, failure;

template <class... Types, size_t... at> void spread(void (*kernel)(Types...), std::index_sequence<at...>) { kernel((Types)arguments[at]...); }
template <class... Types> void call(void (*kernel)(Types...)) { spread(kernel, std::index_sequence_for<Types...>()); }
template <class T> T from_lane(T value, int lane) { return machine->meet(~0u, value, lane); }

int run(void (*kernel)(), int blocks, int threads, int bytes, u64 seed) {
    shared_bytes = bytes, failure = 0, shared = new char[size_t(blocks) * bytes];
    memset(shared, 0x55, size_t(blocks) * bytes);
    const bool has_ended = fibers::Machine(blocks, threads, seed).run(kernel) == fibers::ENDED;
    delete[] shared;
    return has_ended ? failure : 3;
}
}  // namespace host

FN int this_thread() { return host::machine->thread(); }
FN int this_block() { return host::machine->block(); }
FN char* shared_memory() { return host::shared + size_t(this_block()) * host::shared_bytes; }
FN void block_barrier() { host::machine->wait(host::machine->of_blocks[this_block()]); }
FN void cluster_barrier() { host::machine->wait(host::machine->of_grid); }
template <class T> FN T* of_block(T* own, int block) { return (T*)((char*)own + (block - this_block()) * host::shared_bytes); }
FN u32 grid_phase(u32*) { return 0; }
FN void grid_barrier(u32*, u32&) { cluster_barrier(); }

template <class T> FN T exchange(T value, int distance) { return host::from_lane(value, this_thread() % 32 ^ distance); }
template <class T> FN T of_first_lane(T value) { return host::from_lane(value, 0); }
template <class T> FN void multiply_add(const T*, float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    const int lane = this_thread() % 32;
    for (int quarter = 0; quarter < 4; quarter++) {
        const u64 rows[] = {host::from_lane(u64(a2) << 32 | a0, lane / 4 * 4 + quarter), host::from_lane(u64(a3) << 32 | a1, lane / 4 * 4 + quarter)};
        for (int side = 0; side < 2; side++) {
            const u64 column = host::from_lane(u64(b1) << 32 | b0, (lane % 4 * 2 + side) * 4 + quarter);
            for (int term = 0; term < 8; term++)
                sums[term / 4 * 2 + side] += float(T{u16(rows[term / 4] >> term % 4 * 16)}) * float(T{u16(column >> term % 4 * 16)});
        }
    }
}
template <class T> FN T compare_and_swap(T* at, T old, T value) { return *at == old ? std::exchange(*at, value) : *at; }
template <class T> FN void atomic_add(T* at, T value) { *at = u64(*at) + u64(value); }
template <class T> FN void atomic_integer(T* at, T value, bool is_maximum) { *at = (value > *at) == is_maximum ? value : *at; }
FN void atomic_add(float* at, float value) { *at += value; }
FN void atomic_add(double* at, double value) { *at += value; }

FN void bad_subscript() { host::failure = 1; }
FN void bad_divisor() { host::failure = 2; }

FN float add(float a, float b) { return a + b; }
FN float sub(float a, float b) { return a - b; }
FN float mul(float a, float b) { return a * b; }
FN double add(double a, double b) { return a + b; }
FN double sub(double a, double b) { return a - b; }
FN double mul(double a, double b) { return a * b; }
FN u16 half_bits(float value) { _Float16 half = value; u16 bits; memcpy(&bits, &half, 2); return bits; }
FN float half_value(u16 bits) { _Float16 half; memcpy(&half, &bits, 2); return half; }
FN float fast_sin(float value) { return sinf(value); }
FN float fast_cos(float value) { return cosf(value); }
FN float fast_log(float value) { return logf(value); }
}  // namespace

#define sinpi(value) sin(M_PI * (value))
#define cospi(value) cos(M_PI * (value))
#define sinpif sinpi
#define cospif cospi
#define rsqrtf(value) (1 / sqrtf(value))
#define rsqrt(value) (1 / sqrt(value))
