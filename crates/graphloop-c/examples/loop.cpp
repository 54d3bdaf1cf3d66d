// Doubles a number until it reaches 1000, in a graph on the GPU, or else on the cpu backend.

#include <graphloop/graphloop.hpp>
#include <iostream>

int main() try {
  const auto device = graphloop::Device::open();
  graphloop::Source source;
  source.cuda(R"(extern "C" __global__ void twice(float* x) { *x *= 2; })");
  const graphloop::Kernel twice = graphloop::Module(device, source).kernel("twice");
  const graphloop::Stream stream(device);
  const auto x = stream.zeros<float>(1);

  const graphloop::Graph graph = stream.capture([&] {
    stream.fill(x, 1);
    stream.while_loop("grow", graphloop::Scalar(x) < 1000, graphloop::Loop::capped(100),
                      [&] { stream.launch(twice, {1, 1}, x); });
  });

  // The graph resets x itself, so a second launch does what the first did.
  graph.launch(stream);
  const graphloop::Report report = graph.launch(stream).wait();
  const float result = stream.read(x)[0];
  std::cout << result << " after " << report.loops[0].iterations << " passes\n";
  return result != 1024;
} catch (const graphloop::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
