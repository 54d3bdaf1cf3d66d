// The C++ interface of graphloop. It needs C++17 and no CUDA header. Link with -lgraphloop.
//
//     graphloop::Stream stream(graphloop::Device::open("cuda"), my_cuda_stream);
//     graphloop::Graph graph = stream.capture([&] {
//       stream.while_loop("solve", graphloop::Scalar(residual) > 1e-5, graphloop::Loop::capped(1000),
//                         [&] { sweep<<<blocks, threads, 0, stream>>>(x, residual); });
//     });
//     graphloop::Report report = graph.launch(stream).wait();
//
// - A failure throws graphloop::Error. A body's own exception comes out of the call as it is.
// - Copies of an object share it, and it is released with the last of them, in any order.
// - get() gives an object's handle for graphloop.h, whose comments hold the full rules.

#pragma once

#include "cpp/reusable.hpp"
#include "cpp/stream.hpp"
#include "cpp/testing.hpp"
