// The C++ headers under a host compiler, with no CUDA header in reach.

#include <graphloop/graphloop.hpp>

#include <graphloop/device.cuh>
#include <graphloop/graphloop.h>
#include <graphloop/graphloop.hpp>

#ifdef GRAPHLOOP_GUARD
#error "a host compiler was given device code"
#endif

#include "use.inc"

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

hipError_t clear(void* x, const graphloop::Stream& stream);
hipError_t clear(void* x, const graphloop::Stream& stream) { return hipMemsetAsync(x, 0, 4, stream); }
#endif
