"""Which of a Warp program's captures count as made anew in every frame."""

import pytest

from graphloop._warp.drop_in import repeats

MODULE = object()


class Graph:
    pass


class Array:
    pass


def frame(launches=1, modules=(MODULE,), kept=list, then=lambda graph: None):
    """Whether the capture would be Warp's."""
    site, graph = repeats.site(), Graph()
    is_for_warp = site.is_for_warp()
    repeats.follow(graph, site, modules, kept(), Array)
    for _ in range(launches):
        repeats.note_launch(graph)
    then(graph)
    return is_for_warp


@pytest.fixture(autouse=True)
def forget_sites():
    repeats._site.cache_clear()


def test_a_stack_whose_graphs_are_launched_once_and_dropped_goes_to_warp():
    assert [frame() for _ in range(6)] == [False] * 4 + [True] * 2
    assert not frame(), "another stack has its own count"


def test_it_comes_back_when_a_graph_is_launched_often_or_asked_about_or_has_other_kernels():
    for change in ({"launches": 32}, {"then": repeats.note_question}, {"modules": [Graph]}):
        repeats._site.cache_clear()
        found = [frame(**change if at == 5 else {}) for at in range(8)]
        assert found == [False] * 4 + [True] * 2 + [False] * 2, change


def test_graphs_that_are_kept_or_never_launched_or_without_kernels_do_not_count():
    graphs = []
    assert not any(frame(then=graphs.append) for _ in range(9))
    assert not any(frame(launches=0) for _ in range(9))
    assert not any(frame(modules=()) for _ in range(9))


def test_a_stack_stays_if_its_graph_was_all_that_kept_an_array():
    held = Array()
    assert any(frame(kept=lambda: [held, held, object()]) for _ in range(9))
    assert not any(frame(kept=lambda: [held, Array()]) for _ in range(9))
    assert not any(frame(kept=lambda: [Array()] * 2) for _ in range(9))
