"""Random tags that settle ties, drawn so that the order of the rows does not matter."""

import numpy as np

from leaveout._data.hashing import Hashes, with_targets
from leaveout._types import Array, Floats, Ints


def draw_tags(hashes: Hashes, y: Array, weight: Floats | None, seed: int) -> Ints:
    """A random permutation, dealt to the rows in an order that their values alone decide.

    Rows that agree in X and y are interchangeable as neighbours. Their weights, which only the
    risk reads, put them in order.
    """
    keys = with_targets(hashes, y)
    canonical = np.argsort(keys, kind="stable") if weight is None else np.lexsort((weight, keys))
    tags = np.empty(len(keys), np.intp)
    tags[canonical] = np.random.default_rng(seed).permutation(len(keys))
    return tags
