// graphloop/nvshmem.h ahead of NVSHMEM's headers and our others, or behind them.

#if defined(__CUDACC_RDC__) && !defined(GRAPHLOOP_HOST_ONLY)
#define IN_FULL
#endif

#ifndef OURS_FIRST
#include <graphloop/device.cuh>
#include <graphloop/graphloop.hpp>
#ifdef IN_FULL
#include <nvshmem.h>
#else
#include <nvshmem_host.h>
#endif
#endif

#include <graphloop/nvshmem.h>

#include <nvshmem.h>
#include <nvshmemx.h>

#include <graphloop/device.cuh>
#include <graphloop/graphloop.hpp>

#ifdef CALLERS_SWITCHES
static_assert(NVSHMEM_HOSTLIB_ONLY == 7 && NVSHMEM_DEVICE_DECLARATIONS_ONLY == 8, "not restored");
#elif defined(NVSHMEM_HOSTLIB_ONLY) || defined(NVSHMEM_DEVICE_DECLARATIONS_ONLY) || \
    defined(NVSHMEM_ENABLE_ALL_DEVICE_INLINING)
#error "a switch has leaked"
#endif

#if defined(IN_FULL) != defined(_NVSHMEM_DEFINES_H_)
#error "the device API belongs in a file that is compiled with -rdc, and in no other"
#endif

int reduce(float* x, const graphloop::Stream& stream) {
  return nvshmem_my_pe() + nvshmemx_float_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, x, x, 1, stream);
}

#ifdef IN_FULL
__global__ void put(float* x) { nvshmem_float_p(x, 1, nvshmem_my_pe()); }
#endif
