"""The second pass of tall ridge: held-out outputs for a block of rows, on the block's device."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import beside, less_pivot, namespace, to_host
from leaveout._data.blocks import Block
from leaveout._engines.base import HeldOut
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.basis import Triangle, Whitening, squared_lengths
from leaveout._types import Array, Floats


def weighted(values: Array, block: Block) -> Array:
    return values if block.weight is None else values * block.weight


class AlphaGrid:
    """With fixed steps, the held-out residual is the fitted one over 1 - leverage.

    Two products give those of all `alphas`, which must be ascending. For rows in this process, the
    leverages of some alphas can be `kept`, by position, in arrays that start as NaN.
    """

    def __init__(self, frame: Frame, basis: Whitening, alphas: Floats) -> None:
        self.frame, self.basis, self.alphas, self.gains = frame, basis, alphas, basis.gains(alphas)
        self.kept: dict[int, Array] = {}
        self.solutions = self.gains[:, None] * basis.solution.T  # (alphas, targets, rank)
        # The (width, alphas * targets) map from augmented rows to fitted minus observed.
        observed = np.tile(-np.eye(len(frame.y_pivot)), len(alphas))
        self._to_errors = np.vstack([basis.lifted @ np.concatenate(self.solutions).T, observed])

    @cached_property
    def _triangle(self) -> Triangle:
        return Triangle(self.basis.lifted, self._to_errors[1 : self.frame.n_inputs])

    def _errors(self, rows: Array) -> Array:
        errors = beside(self._to_errors.T, rows) @ rows.T
        return namespace(errors).reshape(errors, (len(self.alphas), -1, rows.shape[0]))

    def fit(self, block: Block, weights: Floats, rows: Array = None) -> tuple[Array, Array]:
        """The (alphas, targets, rows) fitted minus observed, and the basis' `norms`.

        `rows` are the augmented ones, if they are at hand.
        """
        if not self.basis.triangular or issparse(block.X):
            rows = self.frame.rows(block) if rows is None else rows
            return self._errors(rows), self.basis.norms(rows, weights)
        norms, errors = self._triangle(less_pivot(block.X, self.frame.pivot))
        # With many targets, the work that follows is quicker in the memory order of y.
        errors = errors.T - block.y
        errors += beside(self._to_errors[0] + self.frame.y_pivot, errors)
        return errors.T[None, ...], norms[None, :]

    def __call__(self, block: Block) -> HeldOut:
        # Other blocks are samples, on the host.
        xp, kept = namespace(block.y), self.kept if isinstance(block.rows, slice) else {}
        known = [array[block.rows] for array in kept.values()]
        if len(known) == len(self.alphas) == 1 and not bool(xp.any(xp.isnan(known[0]))):
            errors, leverages = self._errors(self.frame.rows(block)), known[0][None, :]
        else:
            errors, norms = self.fit(block, self.gains)
            leverages = weighted(norms, block)
            for position, array in kept.items():
                array[block.rows] = leverages[position, :]
        extras, margins = full_fit(errors, leverages, block), 1 - leverages
        if float(xp.min(margins[0, :])) < self.basis.least_margin:
            margins = xp.where(margins < self.basis.least_margin, np.nan, margins)
        errors /= margins[:, None, :]
        return HeldOut(as_outputs(errors, block), **extras)


def full_fit(errors: Array, leverages: Array, block: Block) -> dict[str, Array]:
    """What a pass for one alpha tells of the model on all rows."""
    if errors.shape[0] > 1:
        return {}
    return {"leverage": leverages[0, :], "fitted": errors[0, ...].T + block.y}


def as_outputs(errors: Array, block: Block) -> Array:
    """(alphas, rows, targets) outputs, written over (alphas, targets, rows) errors."""
    outputs = namespace(errors).matrix_transpose(errors)
    outputs += block.y
    return outputs


class PairPass:
    """Each row of a host block, predicted without itself and each row of `removed`."""

    def __init__(self, frame: Frame, basis: Whitening, removed: Block) -> None:
        self.frame, self.basis = frame, basis
        whitened, errors, margin, weight = self._parts(removed)
        self._others = whitened * np.sqrt(weight / margin)[:, None]
        self._pulls = np.sqrt(weight * margin)[:, None] * errors
        self._least = np.fmin.reduce(margin)

    def _parts(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        rows = self.frame.rows(block)
        whitened = self.basis.whitened(rows)
        errors = whitened @ self.basis.solution - to_host(rows[:, self.frame.n_inputs :])
        weight = np.ones(len(block)) if block.weight is None else block.weight
        margin = 1 - weight * squared_lengths(whitened)
        margin[margin < self.basis.least_margin] = np.nan
        return whitened, errors / margin[:, None], margin, weight

    def __call__(self, block: Block) -> Floats:
        whitened, errors, margin, weight = self._parts(block)
        whitened /= margin[:, None]
        coupling = self._others @ whitened.T
        outputs = coupling[..., None] * self._pulls[:, None]
        outputs += errors
        # One minus the squared correlation of the two residuals.
        coupling *= coupling
        coupling *= -weight * margin
        coupling += 1
        # Two leverages that sum to well under 1 rule out a small determinant.
        if self._least + np.fmin.reduce(margin) < 1.1:
            coupling[coupling < self.basis.least_margin / np.fmin(margin, self._least)] = np.nan
        outputs /= coupling[..., None]
        outputs += block.y
        return outputs
