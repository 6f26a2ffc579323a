"""Passes that sum products of the augmented rows.

A Gram matrix here is (width, n_inputs): no solution needs the products of two targets.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import beside, less_pivot, namespace, sum_over_rows
from leaveout._data.blocks import Block, Blocks
from leaveout._engines.linalg.products import crossed, write_gram
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.thin import dense_unless_thin, thin_gram
from leaveout._steps.moments import ColumnMoments
from leaveout._types import EPS, Array, Floats, Ints


@np.errstate(invalid="ignore", over="ignore")
def block_gram(frame: Frame, block: Block) -> Floats:
    """The weighted Gram matrix. A NaN or infinite value in X shows on its diagonal."""
    if len(frame.gaps):
        rows = frame.weighted_rows(block)
        return _with_targets(rows[:, : frame.n_inputs], rows[:, frame.n_inputs :])
    # The parts are multiplied where they lie, since joining them would copy X.
    X, xp = less_pivot(dense_unless_thin(block.X), frame.pivot), namespace(block.y)
    ones, targets = xp.ones_like(block.y[:, :1]), less_pivot(block.y, frame.y_pivot)
    if block.weight is not None:
        ones = xp.sqrt(block.weight)[:, None]
        X, targets = X * ones, targets * ones
    total = np.empty((frame.width, frame.n_inputs))
    if issparse(X):
        total[1 : frame.n_inputs, 1:] = thin_gram(X)
    else:
        write_gram(X, total[1 : frame.n_inputs, 1:])
    total[frame.n_inputs :, 1:] = crossed(targets, X)
    total[:, 0] = np.concatenate([sum_over_rows(ones, part)[0] for part in (ones, X, targets)])
    total[0] = total[: frame.n_inputs, 0]
    return total


def _with_targets(inputs: Array, targets: Array) -> Floats:
    return np.vstack([sum_over_rows(inputs, inputs), sum_over_rows(targets, inputs)])


def moments_and_gram(frame: Frame, block: Block) -> tuple[ColumnMoments, Floats]:
    """Without weights, the columns' moments can be read off the Gram matrix."""
    total, sums = block_gram(frame, block), None
    if block.weight is None:
        inner, count = slice(1, frame.marks.start), np.full(len(frame.pivot), float(len(block)))
        count[frame.gaps] -= total.diagonal()[frame.marks]
        sums = np.array([count, total[0, inner], total.diagonal()[inner]])
    return ColumnMoments.of(block.X, frame.pivot, sums), total


def root(blocks: Blocks, frame: Frame, excluded: Ints, gram: Floats | None = None) -> Floats:
    """Rows with the same `gram` as those that are not `excluded`, as accurate as a QR's R.

    The Gram matrix alone has lost the directions below √eps. One more pass, over rows whitened by
    what it does know, recovers them, and needs only matrix products.
    """
    size = frame.n_inputs
    if gram is None:
        gram = blocks.reduce(partial(_gram_without, frame, excluded, None), add, frame.width)
    forward, back = square_root(gram[:size], floor=size * EPS)
    second = blocks.reduce(partial(_gram_without, frame, excluded, forward), add, frame.width)
    inverse, found = square_root(second[:size], floor=0)
    inputs = np.where(gram.diagonal() == 0, 0, found @ back)
    return np.hstack([inputs, (second[size:] @ inverse).T * found.any(axis=1, keepdims=True)])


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
    rows, size = frame.weighted_rows(block), frame.n_inputs
    return _with_targets(rows[:, :size] @ beside(whiten, block.y), rows[:, size:])
