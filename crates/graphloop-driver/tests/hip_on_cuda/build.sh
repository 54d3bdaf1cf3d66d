#!/bin/sh
# Builds the library that runs the hip backend on an NVIDIA GPU. To use it, point both
# GRAPHLOOP_HIP_LIBRARY and GRAPHLOOP_HIPRTC_LIBRARY at the result.
set -eu

out=${1:?usage: build.sh OUT.so}
cuda=${GRAPHLOOP_TEST_CUDA:?it must name a CUDA 13 toolkit}
hip=${GRAPHLOOP_TEST_HIP_HEADERS:-${GRAPHLOOP_TEST_ROCM:-/opt/rocm}/include}
if [ ! -f "$hip/hip/hip_runtime_api.h" ]; then
  echo "$hip has no hip/hip_runtime_api.h: set GRAPHLOOP_TEST_HIP_HEADERS" >&2
  exit 1
fi

# The C++ runtime is linked in, since the library is carried to other machines.
exec g++ -std=c++17 -O1 -Wall -Wextra -Werror -shared -fPIC -s \
  -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,-z,defs \
  -D__HIP_PLATFORM_AMD__ -isystem "$hip" -isystem "$cuda/include" \
  "$(dirname "$0")/hip_on_cuda.cpp" -ldl -pthread -o "$out"
