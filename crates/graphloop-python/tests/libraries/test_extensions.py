"""Objects of other people's packages, whose state lies in compiled code."""

import io

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")
numpy = pytest.importorskip("numpy", reason="numpy is not installed")


def dataset():
    file = pytest.importorskip("h5py", reason="h5py is not installed").File(io.BytesIO(), "w")
    file["a"] = numpy.zeros(1)

    def step():
        file["a"][0] += 1

    return lambda: float(file["a"][0]), step


def image():
    it = pytest.importorskip("PIL.Image", reason="Pillow is not installed").new("L", (1, 1))

    def step():
        it.putpixel((0, 0), it.getpixel((0, 0)) + 1)

    return lambda: int(numpy.asarray(it)[0, 0]), step


@pytest.mark.parametrize("make", [dataset, image])
def test_each_call_reads_and_writes_it(make):
    read, step = make()
    reading = gl.jit(lambda x: x + read(), compile=False)
    stepping = gl.jit(lambda x: (step(), x + 1), compile=False)
    for count in range(1, 4):
        stepping(torch.zeros(()))
        assert read() == count
        assert reading(torch.zeros(())) == count
