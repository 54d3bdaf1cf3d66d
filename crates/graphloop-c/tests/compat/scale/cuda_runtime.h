// Gives CUDA 12.9's headers the shape of SCALE's: they keep their version, capture-to-graph and
// the enumerator cudaGraphNodeTypeConditional, and lose the rest of the conditional interface.

#pragma once
#pragma GCC system_header

#define cudaGraphConditionalHandle absent_handle
#define cudaGraphConditionalHandleCreate absent_create
#define cudaGraphConditionalHandleFlags absent_flags
#define cudaGraphCondAssignDefault absent_default
#define cudaGraphConditionalNodeType absent_type
#define cudaGraphCondTypeIf absent_if
#define cudaGraphCondTypeWhile absent_while
#define cudaGraphCondTypeSwitch absent_switch
#define cudaConditionalNodeParams absent_params
#define cudaGraphSetConditional absent_set
// SCALE 1.7.1's list of calls marks these too as missing.
#ifdef SPARSE_SHAPE
#define cudaStreamBeginCapture absent_begin
#define cudaStreamIsCapturing absent_is_capturing
#define cudaThreadExchangeStreamCaptureMode absent_exchange
#define cudaGraphExecExternalSemaphoresSignalNodeSetParams absent_signal
#define cudaGraphExecExternalSemaphoresWaitNodeSetParams absent_wait
#endif
// The standard library has this name too, so it comes first.
#include <utility>
#define conditional absent_member

#include_next <cuda_runtime.h>

#undef cudaGraphConditionalHandle
#undef cudaGraphConditionalHandleCreate
#undef cudaGraphConditionalHandleFlags
#undef cudaGraphCondAssignDefault
#undef cudaGraphConditionalNodeType
#undef cudaGraphCondTypeIf
#undef cudaGraphCondTypeWhile
#undef cudaGraphCondTypeSwitch
#undef cudaConditionalNodeParams
#undef cudaGraphSetConditional
#ifdef SPARSE_SHAPE
#undef cudaStreamBeginCapture
#undef cudaStreamIsCapturing
#undef cudaThreadExchangeStreamCaptureMode
#undef cudaGraphExecExternalSemaphoresSignalNodeSetParams
#undef cudaGraphExecExternalSemaphoresWaitNodeSetParams
#endif
#undef conditional
