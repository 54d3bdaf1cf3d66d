// Instantiates the templates of graphloop.hpp, since that is when a compiler warns of them.

int use(const graphloop::Stream& s, const graphloop::Kernel& kernel, const bool* flag);
int use(const graphloop::Stream& s, const graphloop::Kernel& kernel, const bool* flag) {
  const auto x = s.upload<unsigned>({1});
  const auto y = s.zeros<float>(1);
  const auto body = [&] { s.launch(kernel, {1, 1}, x, 2.0, graphloop::Guard{}); };
  graphloop::ReusableGraph graph;
  graph.capture(s, [&] {
    s.if_then("", flag, [&] { s.fill(y, 1); });
    s.while_loop("", graphloop::Scalar(x) < 5, graphloop::Loop::unbounded(), body);
    s.do_while("", graphloop::Scalar(y) > 1e-5f, graphloop::Loop::capped(3), body);
    s.switch_on("", graphloop::Scalar(x), 2, [&](std::size_t) { s.launch(kernel, {1, 1}); });
    s.keep_alive(x);
  });
  graphloop::Source().host("", [](graphloop::HostLaunch launch) { launch.value<int>(0); });
  graphloop::testing::instrument(s.device()).faults.sweep([&] { s.capture(body).update(s, body); });
  return graph.launch(s).wait().converged;
}
