import contextlib
import itertools

import pytest

from jaxplan.runtime.prefetch import prefetch_map


@pytest.mark.parametrize("depth, thread_count", [(1, 1), (3, 4)])
def test_results_keep_their_order(depth, thread_count):
    assert list(prefetch_map(abs, range(0, -50, -1), depth, thread_count)) == list(range(50))


def test_an_infinite_input_is_read_only_as_far_as_the_depth():
    items = itertools.count()
    with contextlib.closing(prefetch_map(abs, items, depth=2)) as results:
        assert next(results) == 0
    assert next(items) == 3


def test_an_error_is_raised_when_its_result_is_due():
    results = prefetch_map(lambda value: 1 / value, [1, 0])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
