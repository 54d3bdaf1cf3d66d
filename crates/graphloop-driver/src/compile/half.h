// The part of cuda_fp16.h that the host has a type for.
#pragma once
typedef _Float16 __half, half;
inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline __half __hadd(__half a, __half b) { return a + b; }
inline __half __hsub(__half a, __half b) { return a - b; }
inline __half __hmul(__half a, __half b) { return a * b; }
#define __float2half_rn __float2half
