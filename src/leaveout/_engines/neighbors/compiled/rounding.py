"""Points as a scale times a vector of words. A word is one float32, or two 16-bit integers.

Processors multiply those twice as fast, and exactly, so their only error is the known rounding of
the points.
"""

from dataclasses import dataclass

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._engines.neighbors.compiled.simd import FEATURES, LANES, kernel
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Tiles
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

# Two such vectors have a product that fits in 32 bits, with room for their rounding.
_LONGEST = 46_000.0
_LARGEST = 32_767.0
MOST_INTEGER_COLUMNS = 100_000 if "+avx2" in FEATURES else 0
# Sums of a few whole numbers up to this size are exact in float32.
_EXACT = 2.0**22


@dataclass(frozen=True, eq=False)
class Rounded:
    """Centred points, padded to a multiple of `LANES`. `norms` are their sums of powers.

    `error` is the worst rounding of a point, relative to its length. If `exact`, all are small
    whole numbers, whose scores have no error at all.
    """

    words: Array
    scales: Array
    norms: Floats
    error: float
    exact: bool

    @classmethod
    def of(cls, rows: Coordinates, order: Ints, tiles: Tiles, integers: bool) -> "Rounded":
        n_columns, padded = rows.dense.shape[1], len(rows) + -len(rows) % LANES
        n_words, kind = ((n_columns + 1) // 2, np.int32) if integers else (n_columns, np.float32)
        words: Array = np.zeros((padded, n_words), kind)
        scales, norms = np.ones(padded, np.float32), np.zeros(padded)
        parts = slices(len(rows), batch_size(n_columns, least=1))
        whole = _is_whole(tiles.center) and all(_is_whole(rows.dense[part]) for part in parts)

        def fill(part: slice) -> float:
            centred = tiles.centred(rows[order[part]])
            norms[part] = Coordinates(centred).powers(tiles.power)
            if not integers:
                words[part] = centred
                return 0.0
            out = words[part].view(np.int16), scales[part]
            return float(_to_integers(centred, norms[part], whole / tiles.unit, *out))

        error = max(spread(fill, parts, tiles.threads))
        exact = whole and norms.max() * tiles.unit**tiles.power < _EXACT
        return cls(words, scales, norms, error, exact)


def _is_whole(values: Floats) -> bool:
    return np.array_equal(np.rint(values), values)


@kernel
def _to_integers(points: Floats, norms: Floats, step: float, out: Array, scales: Array) -> float:
    """Returns the greatest error of a point, relative to its length. `norms` are squared.

    If `step` is not zero, all values are multiples of it, and it is the scale where they fit.
    """
    worst = 0.0
    for i in range(len(points)):
        # Anything shorter is lost in the allowance for underflow.
        if norms[i] < 1e-60:
            continue
        length, errors = np.sqrt(norms[i]), 0.0
        spiky = False
        for j in range(points.shape[1]):
            spiky |= abs(points[i, j]) * _LONGEST > length * _LARGEST
        scales[i] = step if length < step * _LARGEST else length / (_LARGEST if spiky else _LONGEST)
        scale = np.float64(scales[i])
        inverse = 1 / scale
        for j in range(points.shape[1]):
            rounded = np.rint(points[i, j] * inverse)
            out[i, j] = np.int32(rounded)
            gap = rounded * scale - points[i, j]
            errors += gap * gap
        worst = max(worst, errors / norms[i])
    return np.sqrt(worst)
