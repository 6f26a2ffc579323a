"""The second pass of tall ridge: held-out outputs for a block of rows, on the block's device."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import (
    as_float64,
    beside,
    less_pivot,
    namespace,
    to_host,
)
from leaveout._data.blocks import Block, slices
from leaveout._engines.base import HeldOut
from leaveout._engines.linalg.products import times
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.basis import Triangle, Whitening, squared_lengths
from leaveout._engines.ridge.thin import dense_unless_thin
from leaveout._types import Array, Floats

# From this many targets on, work is quicker in the memory order of y.
_MANY_TARGETS = 8
_TARGETS_AT_ONCE = 640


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
        self._many = len(frame.y_pivot) >= _MANY_TARGETS

    @cached_property
    def solutions(self) -> Floats:
        """(alphas, targets, rank)"""
        return self.gains[:, None] * self.basis.solution.T

    @cached_property
    def _to_fitted(self) -> Floats:
        """The (n_inputs, alphas * targets) map from augmented rows."""
        return np.hstack(
            [(self.basis.lifted * gains) @ self.basis.solution for gains in self.gains]
        )

    @cached_property
    def _triangle(self) -> Triangle:
        return Triangle(self.basis.lifted, self._to_fitted[1:, : 0 if self._many else None])

    def _errors(self, rows: Array) -> Array:
        size = self.frame.n_inputs
        inputs, to_fitted, xp = rows[:, :size], beside(self._to_fitted, rows), namespace(rows)
        errors = (inputs @ to_fitted).T if self._many else to_fitted.T @ inputs.T
        errors = xp.reshape(errors, (len(self.alphas), len(self.frame.y_pivot), rows.shape[0]))
        errors -= as_float64(rows[:, size:]).T
        return errors

    def fit(self, block: Block, weights: Floats, rows: Array = None) -> tuple[Array, Array]:
        """The (alphas, targets, rows) fitted minus observed, and the basis' `norms`.

        `rows` are the augmented ones, if they are at hand.
        """
        if not self.basis.triangular:
            rows = self.frame.rows(block) if rows is None else rows
            return self._errors(rows), self.basis.norms(rows, weights)
        shifted = less_pivot(dense_unless_thin(block.X), self.frame.pivot)
        norms, fitted = self._triangle(shifted)
        if self._many:
            errors = times(shifted, self._to_fitted[1:], by_row=True)
            errors -= block.y
        else:
            errors = fitted - block.y
        errors += beside(self._to_fitted[0] + self.frame.y_pivot, errors)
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

    def squared_errors(self, block: Block) -> Floats:
        """(alphas, targets) weighted sums over a host block, NaN where a row is unsafe.

        No table of outputs is made, and each piece is summed while it is in the cache.
        """
        frame, basis = self.frame, self.basis
        inputs = replace(frame, y_pivot=frame.y_pivot[:0]).rows(replace(block, y=block.y[:, :0]))
        whitened = basis.whitened(inputs)
        margins = 1 - weighted(self.gains @ (whitened**2).T, block)
        weights = weighted(np.where(margins < basis.least_margin, np.nan, margins) ** -2, block)
        sums = np.empty((len(self.alphas), len(frame.y_pivot)))
        for part in slices(len(frame.y_pivot), _TARGETS_AT_ONCE):
            targets = block.y[:, part] - frame.y_pivot[part]
            errors, solution = np.empty_like(targets), basis.solution[:, part].copy()
            for position, gains in enumerate(self.gains):
                np.matmul(whitened, gains[:, None] * solution, out=errors)
                errors -= targets
                sums[position, part] = weights[position] @ np.square(errors, out=errors)
        return sums

    def pooled_errors(self) -> Callable[[Block], Floats]:
        """Like `squared_errors`, but right only in their sum over the targets.

        Turning the targets keeps that sum, and all but `rank` of them then have a fit of 0.
        """
        turn, triangle = np.linalg.qr(self.basis.solution.T)
        basis = replace(self.basis, solution=np.pad(triangle.T, ((0, 0), (0, 1))))
        frame = replace(self.frame, y_pivot=np.zeros(len(triangle) + 1))
        grid = AlphaGrid(frame, basis, self.alphas)

        def sums(block: Block) -> Floats:
            rest = block.y - self.frame.y_pivot
            rest -= (turned := rest @ turn) @ turn.T
            return grid.squared_errors(
                replace(block, y=np.c_[turned, squared_lengths(rest) ** 0.5])
            )

        return sums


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
        self._removed = removed.positions
        whitened, errors, margin, weight = self._own = self._parts(removed)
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
        same = np.array_equal(block.positions, self._removed)
        whitened, errors, margin, weight = self._own if same else self._parts(block)
        coupling = self._others @ (whitened / margin[:, None]).T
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
