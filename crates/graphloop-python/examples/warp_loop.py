"""An ordinary Warp program, whose graph goes through graphloop."""

# Warp's annotations are calls.
# mypy: disable-error-code="valid-type"

import warp as wp

import graphloop.warp

graphloop.warp.install()


@wp.kernel
def halve(x: wp.array(dtype=float), going: wp.array(dtype=int)) -> None:
    x[0] = x[0] * 0.5
    going[0] = wp.where(x[0] > 1e-5, 1, 0)


x, going = wp.zeros(1, dtype=float), wp.zeros(1, dtype=int)
wp.load_module(device=wp.get_device())
with wp.ScopedCapture() as capture:
    x.fill_(1)
    going.fill_(1)
    wp.capture_while(going, lambda: wp.launch(halve, 1, [x, going]))

wp.capture_launch(capture.graph)
assert x.numpy()[0] == 0.5**17

graph = graphloop.warp.graph_of(capture.graph)
print(graph.explain() if graph else "Without a GPU, the capture is Warp's own.")
