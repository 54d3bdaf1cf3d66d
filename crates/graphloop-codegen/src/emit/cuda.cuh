// What a kernel needs of the device. host.h defines the same names.
#ifndef IMITATED
#define FN __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#define CLUSTER __cluster_dims__(BLOCKS, 1, 1)
#define EXPORT(kernel)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(unroll times)

FN int this_thread() { __builtin_assume(threadIdx.x < THREADS); return threadIdx.x; }
FN int this_block() { __builtin_assume(blockIdx.x < BLOCKS); return blockIdx.x; }
FN char* shared_memory() { extern __shared__ __align__(16) char memory[]; return memory; }
FN void block_barrier() { __syncthreads(); }
// A full release waits for the L2 cache. PTX 8.6 can confine it to the block's shared memory.
FN void cluster_barrier() {
#if ONLY_SHARED && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#else
    asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
#endif
    asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}
template <class T> FN T* of_block(T* own, int block) {
    u32 address = __cvta_generic_to_shared(own);
    u64 generic;
    asm("{ .reg .u64 wide; mapa.shared::cluster.u32 %1, %1, %2; cvt.u64.u32 wide, %1; cvta.shared::cluster.u64 %0, wide; }"
        : "=l"(generic), "+r"(address) : "r"(block));
    return (T*)generic;
}

// The arrivals of all blocks add up to the word's top bit, so the word never needs a reset.
FN u32 grid_phase(u32* word) { return threadIdx.x ? 0 : *(volatile u32*)word; }
FN void grid_barrier(u32* word, u32& phase) {
    __syncthreads();
    if (!threadIdx.x) {
        u32 seen = phase;
        asm volatile("red.release.gpu.global.add.u32 [%0], %1;" :: "l"(word), "r"(blockIdx.x ? 1 : 0x80000001u - BLOCKS) : "memory");
        do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
        while (int(seen ^ phase) >= 0);
        phase = seen;
    }
    __syncthreads();
}

template <class T> FN T exchange(T value, int distance) { return __shfl_xor_sync(~0u, +value, distance); }
template <class T> FN T of_first_lane(T value) { return __shfl_sync(~0u, +value, 0); }
FN u32 compare_and_swap(u32* at, u32 old, u32 value) { return atomicCAS(at, old, value); }
FN u64 compare_and_swap(u64* at, u64 old, u64 value) { return atomicCAS(at, old, value); }
template <class T> FN void atomic_add(T* at, T value) { atomicAdd(at, value); }
template <class T> FN void atomic_integer(T* at, T value, bool is_maximum) { is_maximum ? atomicMax(at, value) : atomicMin(at, value); }
FN void atomic_add(i64* at, i64 value) { atomicAdd((u64*)at, u64(value)); }

__device__ __noinline__ void bad_subscript() { __assertfail("an index is out of bounds, or a probability is invalid", "a kernel of gl.jit", 0, "", 1); }
FN void bad_divisor() {}

// These are never contracted to a fused multiply-add.
FN float add(float a, float b) { return __fadd_rn(a, b); }
FN float sub(float a, float b) { return __fsub_rn(a, b); }
FN float mul(float a, float b) { return __fmul_rn(a, b); }
FN double add(double a, double b) { return __dadd_rn(a, b); }
FN double sub(double a, double b) { return __dsub_rn(a, b); }
FN double mul(double a, double b) { return __dmul_rn(a, b); }
#if __CUDA_ARCH__ >= 800
FN float maximum(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
FN float minimum(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
FN float maximum(float a, float b) { return a != a ? a : b != b ? b : fmaxf(a, b); }
FN float minimum(float a, float b) { return a != a ? a : b != b ? b : fminf(a, b); }
#endif
FN double maximum(double a, double b) { return a != a ? a : b != b ? b : fmax(a, b); }
FN double minimum(double a, double b) { return a != a ? a : b != b ? b : fmin(a, b); }

FN u16 half_bits(float value) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); return bits; }
FN float half_value(u16 bits) { float value; asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits)); return value; }
// Each warp adds a product of 16 by 16 and 16 by 8 elements, of the type that the pointer has.
struct f16;
struct bf16;
#define MULTIPLY_ADD(T) \
    FN void multiply_add(const T*, float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) { \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); \
    }
MULTIPLY_ADD(f16)
MULTIPLY_ADD(bf16)
FN i64 to_i64(float value) { return __float2ll_rz(value); }
FN i64 to_i64(double value) { return __double2ll_rz(value); }
FN i32 to_i32(float value) { return __float2int_rz(value); }
FN i32 to_i32(double value) { return __double2int_rz(value); }
FN float fast_sin(float value) { return __sinf(value); }
FN float fast_cos(float value) { return __cosf(value); }
FN float fast_log(float value) { return __logf(value); }
#endif
