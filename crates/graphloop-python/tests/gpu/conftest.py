"""These tests need a GPU. With GRAPHLOOP_REQUIRE_GPU set, its absence is a failure."""

import importlib
import os

import pytest

import graphloop as gl


@pytest.fixture(autouse=True, scope="session")
def gpu():
    if not gl.has_gpu():
        (pytest.fail if os.environ.get("GRAPHLOOP_REQUIRE_GPU") else pytest.skip)("there is no GPU")


@pytest.fixture(params=["torch", "cupy", "warp"])
def lib(request):
    """The same few operations in each framework."""
    pytest.importorskip(request.param, reason=f"{request.param} is not installed")
    return importlib.import_module(f"with_{request.param}")


@pytest.fixture(params=["auto", "native", "switched", "host"])
def lowering(request):
    """Those that take any kernel."""
    return request.param
