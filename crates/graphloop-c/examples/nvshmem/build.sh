#!/usr/bin/env bash
# build.sh GRAPHLOOP_PREFIX NVSHMEM_HOME OUT_FOLDER [NVCC_FLAG...]
#
# Builds OUT_FOLDER/nvshmem_jacobi with the nvcc on PATH. Give a flag such as -arch=sm_90.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
graphloop=$(realpath "$1") nvshmem=$(realpath "$2") out=$3
shift 3
nvcc=(nvcc -std=c++17 -I "$graphloop/include" -isystem "$nvshmem/include" "$@")

mkdir -p "$out"
"${nvcc[@]}" -rdc=true -c "$here/sweep.cu" -o "$out/sweep.o" &
"${nvcc[@]}" -c "$here/main.cu" -o "$out/main.o"
wait $!
"${nvcc[@]}" -rdc=true "$out/main.o" "$out/sweep.o" -o "$out/nvshmem_jacobi" \
    -L "$graphloop/lib" -lgraphloop -L "$nvshmem/lib" -lnvshmem_device -l:libnvshmem_host.so.3 \
    -Xlinker "--disable-new-dtags,-rpath,$graphloop/lib:$nvshmem/lib"
