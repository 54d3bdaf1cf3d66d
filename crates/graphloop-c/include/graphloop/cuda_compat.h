// Conditional graph nodes for toolkits that lack them: CUDA 12.0 to 12.2, SCALE and HIP.
//
//     nvcc -include graphloop/cuda_compat.h solver.cu -lgraphloop
//
// The source needs no change. Compile every file that touches such a graph this way.
//
// Where the toolkit has conditional nodes, this header does nothing, unless GRAPHLOOP_FORCE_COMPAT
// is defined. It defines GRAPHLOOP_COMPAT when it supplies them. It needs C++11, and no -rdc.
//
// The host makes each decision, so a launch returns once the last one is made.

#pragma once

#if defined(__cplusplus) && !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)

#if defined(__HIP_PLATFORM_AMD__) || (defined(__HIP__) && !defined(__HIP_PLATFORM_NVIDIA__))
#include <hip/hip_runtime.h>
#if HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR < 602
#error "graphloop/cuda_compat.h needs HIP 6.2 or later"
#endif
#define GRAPHLOOP_COMPAT 1
#define GRAPHLOOP_ON_HIP
#define GRAPHLOOP_RT(name) hip##name

// A build may give its flags to files that have no toolkit on their include path.
#elif __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
// SCALE reports a version whose interface it has only in part.
#if !defined(__REDSCALE__) && CUDART_VERSION < 12000
#error "graphloop/cuda_compat.h needs CUDA 12.0 or later"
#elif !defined(__REDSCALE__) && CUDART_VERSION < 12030
#define GRAPHLOOP_ON_OLD_CUDA
#endif
#if defined(__REDSCALE__) || defined(GRAPHLOOP_ON_OLD_CUDA) || defined(GRAPHLOOP_FORCE_COMPAT)
#define GRAPHLOOP_COMPAT 1
#define GRAPHLOOP_RT(name) cuda##name
#endif
#endif

#ifdef GRAPHLOOP_COMPAT

#include "cuda_compat/calls.h"
#include "cuda_compat/captures.h"
#include "device.cuh"

// The names come last, since all that is above calls the toolkit's own functions.
#ifdef GRAPHLOOP_ON_HIP
#include "cuda_compat/hip_names.h"
#else
#include "cuda_compat/cuda_names.h"
#endif
#ifdef GRAPHLOOP_ON_OLD_CUDA
#include "cuda_compat/old_cuda.h"
#endif

#undef GRAPHLOOP_ON_HIP
#undef GRAPHLOOP_ON_OLD_CUDA
#undef GRAPHLOOP_RT

#endif
#endif
