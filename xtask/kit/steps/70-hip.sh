# The conformance suite and Jacobi on the hip backend, over a library that maps HIP's calls onto CUDA.
export GRAPHLOOP_HIP_LIBRARY=$KIT/lib/libhip_on_cuda.so
export GRAPHLOOP_HIPRTC_LIBRARY=$GRAPHLOOP_HIP_LIBRARY
check hip-on-cuda "$KIT/tests/graphloop-conformance" hip:: --skip cpu::
check hip-on-cuda-jacobi "$KIT/bin/graphloop" jacobi --backend hip
