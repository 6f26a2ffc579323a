"""Points as a scale times a vector of words. A word is one float32, or two 16-bit integers.

Processors multiply those twice as fast, and exactly, so their only error is the known rounding of
the points.
"""

from dataclasses import dataclass

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._engines.neighbors.compiled.scores import PATCH_COLUMNS
from leaveout._engines.neighbors.compiled.simd import (
    FEATURES,
    LANES,
    Arrays,
    aligned,
    difference,
    kernel,
)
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

    `words` lie point by point. `runs` holds them again, word by word for each `PATCH_COLUMNS`
    points. `error` is the worst rounding of a point, relative to its length. If `exact`, all are
    small whole numbers, whose scores have no error at all.
    """

    words: Array
    runs: Array
    scales: Array
    norms: Floats
    error: float
    exact: bool

    @classmethod
    def of(cls, rows: Floats, order: Ints, tiles: Tiles, integers: bool) -> "Rounded":
        n_columns, padded = rows.shape[1], len(rows) + -len(rows) % LANES
        n_words, kind = ((n_columns + 1) // 2, np.int32) if integers else (n_columns, np.float32)
        words = np.zeros((padded, n_words), kind)
        runs = aligned((padded // PATCH_COLUMNS, n_words, PATCH_COLUMNS), kind)
        scales, norms = np.ones(padded, np.float32), np.zeros(padded)
        frame = tiles.center, 1 / tiles.unit, tiles.largest, tiles.power

        def fill(some: slice) -> tuple[float, bool]:
            part = slice(some.start * PATCH_COLUMNS, some.stop * PATCH_COLUMNS)
            out = (
                words[part].view(np.float32),
                words[part].view(np.int16),
                scales[part],
                norms[part],
            )
            found = _round(rows, order[part], frame, integers, out, np.empty(n_columns))
            runs[some] = words[part].reshape(-1, PATCH_COLUMNS, n_words).transpose(0, 2, 1)
            return float(found[0]), bool(found[1])

        parts = slices(len(runs), batch_size(n_columns * PATCH_COLUMNS, least=1))
        errors, whole = zip(*spread(fill, parts, tiles.threads), strict=True)
        exact = all(whole) and norms.max() * tiles.unit**tiles.power < _EXACT
        return cls(words, runs, scales, norms, max(errors), exact)


@kernel
def _round(
    rows: Floats, order: Ints, frame: Arrays, integers: bool, out: Arrays, point: Floats
) -> tuple[float, bool]:
    """Centre, clip and round. Returns the worst error, and whether all values were whole."""
    center, step, largest, power = frame
    singles, shorts, scales, norms = out
    worst, all_whole = 0.0, True
    for i, row in enumerate(order):
        whole, norm = True, 0.0
        for j in range(len(point)):
            whole &= (np.rint(rows[row, j]) == rows[row, j]) & (np.rint(center[j]) == center[j])
            value = difference(rows[row, j], center[j]) * step
            value = largest if value > largest else value
            point[j] = value = -largest if value < -largest else value
            norm += abs(value) if power == 1 else value * value
        norms[i] = norm
        all_whole &= whole
        if not integers:
            for j in range(len(point)):
                singles[i, j] = point[j]
        elif norm > 1e-60:  # Anything shorter is lost in the allowance for underflow.
            length, spiky, errors = np.sqrt(norm), False, 0.0
            for j in range(len(point)):
                spiky |= abs(point[j]) * _LONGEST > length * _LARGEST
            fits = whole and length < step * _LARGEST
            scales[i] = step if fits else length / (_LARGEST if spiky else _LONGEST)
            scale = np.float64(scales[i])
            inverse = 1 / scale
            for j in range(len(point)):
                rounded = np.rint(point[j] * inverse)
                shorts[i, j] = np.int32(rounded)
                errors += (rounded * scale - point[j]) ** 2
            worst = max(worst, errors / norm)
    return np.sqrt(worst), all_whole
