"""Passes that sum products of the augmented rows."""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import beside, by_column, less_pivot, namespace, sum_over_rows
from leaveout._data.blocks import Block, Blocks
from leaveout._engines.linear.frame import Frame
from leaveout._steps.moments import ColumnMoments
from leaveout._types import EPS, Floats, Ints


@np.errstate(invalid="ignore", over="ignore")
def block_gram(frame: Frame, block: Block) -> Floats:
    """The weighted Gram matrix. A NaN or infinite value in X shows on its diagonal."""
    if len(frame.gaps) or (isinstance(block.X, np.ndarray) and by_column(block.X)):
        rows = frame.weighted_rows(block)
        return sum_over_rows(rows, rows)
    # Columns are quick to copy in between the ones and the targets, but rows are not.
    X, xp = less_pivot(block.X, frame.pivot), namespace(block.y)
    sides = xp.concat([xp.ones_like(block.y[:, :1]), block.y - beside(frame.y_pivot, X)], axis=1)
    if block.weight is not None:
        roots = xp.sqrt(block.weight)[:, None]
        X, sides = X * roots, sides * roots
    total = np.empty((frame.width, frame.width))
    inner, outer = slice(1, frame.n_inputs), np.r_[0, frame.n_inputs : frame.width]
    total[inner, inner] = sum_over_rows(X, X)
    total[outer, inner] = products = sum_over_rows(sides, X)
    total[inner, outer] = products.T
    total[outer[:, None], outer] = sum_over_rows(sides, sides)
    return total


def moments_and_gram(frame: Frame, block: Block) -> tuple[ColumnMoments, Floats]:
    """Without weights, the columns' moments can be read off the Gram matrix."""
    total, sums = block_gram(frame, block), None
    if block.weight is None:
        inner, count = slice(1, frame.marks.start), np.full(len(frame.pivot), float(len(block)))
        count[frame.gaps] -= total.diagonal()[frame.marks]
        sums = np.array([count, total[0, inner], total.diagonal()[inner]])
    return ColumnMoments.of(block.X, frame.pivot, sums), total


def root(blocks: Blocks, frame: Frame, excluded: Ints, gram: Floats | None = None) -> Floats:
    """A matrix R with RᵀR = the `gram` of the rows not `excluded`, as accurate as a QR's R.

    The Gram matrix alone has lost the directions below √eps. One more pass, over rows whitened by
    what it does know, recovers them, and needs only matrix products.
    """
    if gram is None:
        gram = blocks.reduce(partial(_gram_without, frame, excluded, None), add, frame.width)
    forward, back = square_root(gram, floor=len(gram) * EPS)
    second = blocks.reduce(partial(_gram_without, frame, excluded, forward), add, frame.width)
    found = square_root(second, floor=0)[1] @ back
    found[:, gram.diagonal() == 0] = 0
    return found


def square_root(matrix: Floats, floor: float) -> tuple[Floats, Floats]:
    """(S⁻¹, S) with SᵀS = matrix, once its equilibrated eigenvalues are raised to `floor`."""
    norms = np.sqrt(matrix.diagonal())
    units = np.where(norms > 0, norms, 1)
    values, vectors = np.linalg.eigh(matrix / units / units[:, None])
    roots = np.sqrt(np.maximum(values, floor))
    return vectors / np.where(roots > 0, roots, 1) / units[:, None], (vectors * roots).T * units


def _gram_without(frame: Frame, excluded: Ints, whiten: Floats | None, block: Block) -> Floats:
    if len(excluded):
        kept = beside(1.0 - np.isin(block.positions, excluded), block.y)
        block = replace(block, weight=kept if block.weight is None else kept * block.weight)
    if whiten is None:
        return block_gram(frame, block)
    whitened = frame.weighted_rows(block) @ beside(whiten, block.y)
    return sum_over_rows(whitened, whitened)
