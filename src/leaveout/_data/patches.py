"""Stretches of time and patches of space, large enough for their mean losses to be independent."""

import numpy as np

from leaveout._types import Floats, Ints

_LEAST_PATCHES = 6


def stretches(times: np.ndarray) -> Ints:
    """Each entry's stretch. They hold about as many entries each, and keep ties together."""
    earlier = np.searchsorted(np.sort(times), times)
    return earlier * _count(len(times)) // len(times)


def patches(points: Floats, buffer_size: int) -> Ints:
    """Each point's patch, by cutting the widest coordinate again and again."""
    codes = np.empty(len(points), np.intp)
    count = max(min(_count(len(points)) // 2, len(points) // (2 * buffer_size)), _LEAST_PATCHES)
    pending = [(np.arange(len(points)), 0, min(count, len(points)))]
    while pending:
        rows, first, count = pending.pop()
        codes[rows] = first
        if count > 1:
            own = points[rows]
            rows, half = rows[np.argsort(own[:, own.std(axis=0).argmax()])], count // 2
            cut = len(rows) * half // count
            pending += [(rows[:cut], first, half), (rows[cut:], first + half, count - half)]
    return codes


def _count(n_entries: int) -> int:
    # Both their number and their size must grow, and the size faster: dependence can reach far.
    return max(_LEAST_PATCHES, round(2 * n_entries ** (1 / 3)))
