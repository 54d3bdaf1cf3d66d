// Includes <nvshmem.h> and <nvshmemx.h>: in full in a file that is compiled with -rdc, and only
// their host API in any other, where the device API of NVSHMEM 3.6 does not compile.
//
// Include this before NVSHMEM's own headers, or in their place. GRAPHLOOP_HOST_ONLY gives the host
// API in every file.

#pragma once

#if !defined(GRAPHLOOP_HOST_ONLY) && (defined(__CUDACC_RDC__) || defined(__CLANG_RDC__))

#include <nvshmem.h>
#include <nvshmemx.h>

#else

// Ahead of the switch, which would mark these functions always_inline though they have no body.
#include <nvshmem_host.h>

// Up to 3.8, NVSHMEM reads the first of these; from 3.9, the second.
#pragma push_macro("NVSHMEM_HOSTLIB_ONLY")
#pragma push_macro("NVSHMEM_DEVICE_DECLARATIONS_ONLY")
#if NVSHMEM_VENDOR_MAJOR_VERSION * 100 + NVSHMEM_VENDOR_MINOR_VERSION < 309
#undef NVSHMEM_HOSTLIB_ONLY
#define NVSHMEM_HOSTLIB_ONLY
#else
#undef NVSHMEM_DEVICE_DECLARATIONS_ONLY
#define NVSHMEM_DEVICE_DECLARATIONS_ONLY
#endif

#include <nvshmem.h>
#ifdef __cplusplus
#include <nvshmemx.h>
#endif

#pragma pop_macro("NVSHMEM_DEVICE_DECLARATIONS_ONLY")
#pragma pop_macro("NVSHMEM_HOSTLIB_ONLY")

#endif
