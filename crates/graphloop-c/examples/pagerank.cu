// PageRank with cuSPARSE and CUB, which take their scratch from cudaMallocAsync in every pass. The
// same function runs with the host reading the condition, and as a graph that loops on the GPU.
// Prints the median time of each, and fails unless the bits agree.
//
//     nvcc -std=c++17 pagerank.cu $(pkg-config --cflags --libs graphloop) -lcusparse -o pagerank

#include <cusparse.h>
#include <graphloop/adopt.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <stdexcept>
#include <vector>

constexpr int PAGES = 4096, LINKS = 4, THREADS = 256, MOST_PASSES = 500;
constexpr float DAMPING = 0.85f, TOLERANCE = 1e-6f;

void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void must(cusparseStatus_t status) {
  if (status != CUSPARSE_STATUS_SUCCESS) throw std::runtime_error(cusparseGetErrorString(status));
}

// Memory that lives until the end of its scope, in the order of a stream.
template <class T>
struct Scratch {
  T* data = nullptr;
  cudaStream_t stream;
  Scratch(size_t count, cudaStream_t on) : stream(on) { must(cudaMallocAsync(&data, count * sizeof(T), on)); }
  Scratch(const Scratch&) = delete;
  ~Scratch() { cudaFreeAsync(data, stream); }
};

template <class T>
T* upload(const std::vector<T>& values) {
  T* copy;
  must(cudaMalloc(&copy, values.size() * sizeof(T)));
  must(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

__global__ void start(float* rank) { rank[blockIdx.x * THREADS + threadIdx.x] = 1.0f / PAGES; }

// Leaves in `followed` how much each rank has changed.
__global__ void update(float* rank, float* followed) {
  const int page = blockIdx.x * THREADS + threadIdx.x;
  const float next = followed[page] + (1 - DAMPING) / PAGES;
  followed[page] = fabsf(next - rank[page]);
  rank[page] = next;
}

struct Web {
  cusparseHandle_t sparse;
  cusparseSpMatDescr_t links;
  cusparseDnVecDescr_t from, to;
  float* rank = upload(std::vector<float>(PAGES));

  // Most links lead to a page nearby, so that the ranks settle slowly.
  explicit Web(cudaStream_t stream) {
    std::vector<std::vector<int>> sources(PAGES);
    for (int page = 0; page < PAGES; page++) {
      for (int link = 1; link <= LINKS; link++) sources[(page + link * (1 + page * page % 5)) % PAGES].push_back(page);
    }
    std::vector<int> starts = {0}, columns;
    for (const auto& row : sources) {
      columns.insert(columns.end(), row.begin(), row.end());
      starts.push_back(static_cast<int>(columns.size()));
    }
    float* shares = upload(std::vector<float>(columns.size(), 1.0f / LINKS));
    must(cusparseCreate(&sparse));
    must(cusparseSetStream(sparse, stream));
    must(cusparseCreateCsr(&links, PAGES, PAGES, PAGES * LINKS, upload(starts), upload(columns), shares,
                           CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    must(cusparseCreateDnVec(&from, PAGES, rank, CUDA_R_32F));
    must(cusparseCreateDnVec(&to, PAGES, rank, CUDA_R_32F));
    must(cudaDeviceSynchronize());
  }

  void pass(float* change, cudaStream_t stream) const {
    const Scratch<float> followed(PAGES, stream);
    must(cusparseDnVecSetValues(to, followed.data));
    // This algorithm gives the same bits in every run.
    const auto multiply = [&](auto call, auto last) {
      const float alpha = DAMPING, beta = 0;
      must(call(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &alpha, links, from, &beta, to, CUDA_R_32F,
                CUSPARSE_SPMV_CSR_ALG2, last));
    };
    size_t bytes = 0;
    multiply(cusparseSpMV_bufferSize, &bytes);
    multiply(cusparseSpMV, Scratch<char>(bytes, stream).data);
    update<<<PAGES / THREADS, THREADS, 0, stream>>>(rank, followed.data);
    must(cub::DeviceReduce::Sum(nullptr, bytes, followed.data, change, PAGES, stream));
    must(cub::DeviceReduce::Sum(Scratch<char>(bytes, stream).data, bytes, followed.data, change, PAGES, stream));
  }

  void solve(const graphloop::Stream& stream) const {
    const Scratch<float> change(1, stream);
    start<<<PAGES / THREADS, THREADS, 0, stream>>>(rank);
    stream.do_while("pagerank", graphloop::Scalar(change.data) > TOLERANCE, graphloop::Loop::capped(MOST_PASSES),
                    [&] { pass(change.data, stream); });
  }

  // The ranks, which are cleared for the next run.
  std::vector<float> take(cudaStream_t stream) const {
    std::vector<float> ranks(PAGES);
    must(cudaMemcpyAsync(ranks.data(), rank, PAGES * sizeof(float), cudaMemcpyDeviceToHost, stream));
    must(cudaMemsetAsync(rank, 0, PAGES * sizeof(float), stream));
    must(cudaStreamSynchronize(stream));
    return ranks;
  }
};

template <class Run>
double median_microseconds(Run run) {
  std::vector<double> times(21);
  for (double& time : times) {
    const auto begun = std::chrono::steady_clock::now();
    run();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begun).count();
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int main() try {
  const graphloop::Device device = graphloop::Device::open("cuda");
  const graphloop::Stream stream(device);
  graphloop::adopt_program(device);
  const Web web(stream);

  // Otherwise the pool would return its memory at each wait, which slows the host's loop.
  cudaMemPool_t pool;
  unsigned long long never = ~0ull;
  must(cudaDeviceGetDefaultMemPool(&pool, 0));
  must(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never));

  const auto on_the_host = [&] { web.solve(stream), must(cudaStreamSynchronize(stream)); };
  on_the_host();
  const std::vector<float> expected = web.take(stream);

  const graphloop::Graph graph = stream.capture([&] { web.solve(stream); });
  const auto on_the_gpu = [&] { return graph.launch(stream).wait(); };
  do {
    on_the_gpu();
    if (web.take(stream) != expected) throw std::runtime_error("the graph gave other bits");
  } while (graph.is_tuning());

  const auto passes = static_cast<unsigned long long>(on_the_gpu().loops[0].iterations);
  const double host = median_microseconds(on_the_host), gpu = median_microseconds(on_the_gpu);
  std::printf("%s\n%d pages, %llu passes, the same bits\n", graph.explain().text.c_str(), PAGES, passes);
  std::printf("the host's loop %8.0f us\ngraphloop       %8.0f us, speedup %.1f\n", host, gpu, host / gpu);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
