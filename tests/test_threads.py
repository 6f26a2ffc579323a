"""Work that is spread over threads."""

import threading
import time
import weakref

import pytest

from leaveout._threads import spread


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_few_items_are_drawn_ahead(threads):
    drawn = []

    def items():
        for item in range(40):
            drawn.append(item)
            yield item

    for at, found in enumerate(spread(lambda i: time.sleep(i % 3 / 1e3) or i, items(), threads)):
        assert found == at
        assert len(drawn) <= at + 2 * threads + 2
    assert at == 39


def test_the_first_error_is_raised_whether_in_drawing_or_in_work():
    def items():
        yield from range(4)
        raise KeyError

    def slow_failure(item):
        time.sleep(0.02 * (item == 3))
        return 1 / (item - 3)

    with pytest.raises(KeyError):
        list(spread(str, items(), 3))
    with pytest.raises(ZeroDivisionError):
        list(spread(slow_failure, items(), 3))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 2, 200])
def test_results_keep_their_order_even_when_nested(count, threads):
    def work(n):
        return sum(spread(abs, range(-n, 0), threads))

    assert list(spread(work, range(count), threads)) == [n * (n + 1) // 2 for n in range(count)]


def test_all_threads_work_at_once():
    barrier = threading.Barrier(3, timeout=60)
    assert sorted(spread(lambda _: barrier.wait(), range(3), 3)) == [0, 1, 2]


@pytest.mark.parametrize("drawn", [False, True])
def test_an_error_comes_in_its_turn(drawn):
    def check(n):
        if n >= 7:
            raise KeyError(n)
        return n

    results = spread(abs, map(check, range(50)), 3) if drawn else spread(check, range(50), 3)
    assert [next(results) for _ in range(7)] == list(range(7))
    with pytest.raises(KeyError, match="7"):
        next(results)


def test_nothing_is_drawn_after_closing():
    items = iter(range(1000))
    results = spread(abs, items, 2)
    assert next(results) == 0
    results.close()
    assert next(items) <= 6


def test_no_helper_keeps_finished_work_alive():
    for _ in range(300):

        def work(item):
            return item

        alive = weakref.ref(work)
        assert list(spread(work, range(2), 3)) == [0, 1]
        del work
        assert alive() is None
