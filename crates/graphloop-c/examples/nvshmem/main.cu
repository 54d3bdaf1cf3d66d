// A solve that spans ranks. Each launches the same loop once, and a reduction on the stream gives
// them all the same residual, so they all stop after the same pass.
//
// This file is compiled without -rdc, so graphloop/nvshmem.h gives it NVSHMEM's host API alone.

#include <graphloop/nvshmem.h>

#include <cmath>
#include <cstdio>
#include <graphloop/graphloop.hpp>

#include "sweep.h"

static void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

static graphloop::Buffer<float> symmetric(size_t count) {
  void* memory = nvshmem_calloc(count, sizeof(float));
  require(memory, "NVSHMEM is out of memory");
  return graphloop::Buffer<float>::borrow(static_cast<float*>(memory), count);
}

static void solve(int gpu, const char* lowering) {
  const graphloop::Stream stream(graphloop::Device::open("cuda", gpu));
  const auto u = symmetric(points + 2), v = symmetric(points + 2);
  const auto change = symmetric(1), residual = symmetric(1);

  const auto program = [&] {
    stream.fill(u, 0);
    nvshmemx_barrier_all_on_stream(stream);
    return stream.do_while("jacobi", graphloop::Scalar(residual) > 1e-6, graphloop::Loop::capped(1000), [&] {
      for (const auto& [to, from] : {std::pair(v, u), std::pair(u, v)}) {
        enqueue_sweep(to.data(), from.data(), change.data(), stream);
        nvshmemx_barrier_all_on_stream(stream);
      }
      const int status = nvshmemx_float_max_reduce_on_stream(NVSHMEM_TEAM_WORLD, residual.data(),
                                                             change.data(), 1, stream);
      require(status == 0, "the reduction failed");
    });
  };

  // The direct run, where the host reads each residual. It also lets NVSHMEM load its kernels.
  const uint64_t direct_passes = program()->iterations;
  const std::vector<float> direct = stream.read(u);

  graphloop::Options options;
  options.lowering = lowering;
  const graphloop::Graph graph = stream.capture(options, program);
  stream.fill(u, -1);
  const graphloop::Report report = graph.launch(stream).wait();
  if (nvshmem_my_pe() == 0) {
    std::printf("ranks: %d\n%s\n%s\n", nvshmem_n_pes(), graph.explain().text.c_str(),
                report.text.c_str());
  }
  require(report.converged && report.loops[0].iterations == direct_passes, "the passes differ");
  require(stream.read(u) == direct, "the graph's solution is not the direct run's");
  for (const float point : direct) require(std::fabs(point - 2) < 1e-4f, "the solution is wrong");
  for (const auto& buffer : {u, v, change, residual}) nvshmem_free(buffer.data());
}

// nvshmem_jacobi [LOWERING...]
int main(int count, char** arguments) {
  nvshmem_init();
  try {
    const int gpu = nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE);
    require(cudaSetDevice(gpu) == cudaSuccess, "each rank of a node needs a GPU of its own");
    if (count == 1) solve(gpu, "auto");
    for (int i = 1; i < count; i++) solve(gpu, arguments[i]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    nvshmem_global_exit(1);
    return 1;
  }
  nvshmem_finalize();
}
