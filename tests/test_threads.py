"""Work that is spread over threads."""

import time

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
