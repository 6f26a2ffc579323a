"""The second pass of tall ridge: held-out outputs for a block of rows, on the block's device."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import beside, namespace, to_host
from leaveout._data.blocks import Block
from leaveout._engines.base import HeldOut
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.basis import Basis, Triangle, squared_lengths
from leaveout._types import Array, Floats


def _errors_map(basis: Basis, solutions: Floats) -> Floats:
    """The (width, k) map from augmented rows to fitted minus observed, for (k, rank) solutions."""
    targets = basis.solution.shape[1]
    return np.vstack(
        [basis.lifted @ solutions.T, np.tile(-np.eye(targets), len(solutions) // targets)]
    )


def _nan_where(unsafe: Array, values: Array) -> Array:
    xp = namespace(values)
    if not bool(xp.any(unsafe)):
        return values
    return xp.where(unsafe, beside(np.array(np.nan), values), values)


def weighted(values: Array, block: Block) -> Array:
    return values if block.weight is None else values * block.weight


@dataclass(frozen=True, eq=False)
class OneAlpha:
    """The held-out residual is the fitted one over 1 - leverage, which may be `known` already."""

    frame: Frame
    basis: Basis
    known: Array | None = None

    @cached_property
    def _errors(self) -> Floats:
        return _errors_map(self.basis, self.basis.solution.T)

    @cached_property
    def _triangle(self) -> Triangle:
        return Triangle(self.basis.lifted, self._errors[1 : self.frame.n_inputs])

    def fit(self, block: Block, *, with_norms: bool = True) -> tuple[Array, Array | None]:
        """Fitted minus observed as (rows, targets), and |U|²."""
        frame, basis = self.frame, self.basis
        if not basis.triangular or issparse(block.X):
            rows = frame.rows(block)
            norms = squared_lengths(basis.whitened(rows)) if with_norms else None
            return rows @ beside(self._errors, rows), norms
        # The augmented rows are not worth building.
        rows = frame.shifted(block.X)
        if with_norms:
            norms, errors = self._triangle(rows)
        else:
            norms, errors = None, rows @ beside(self._triangle.more, rows)
        return errors - block.y + beside(self._errors[0] + frame.y_pivot, rows), norms

    def __call__(self, block: Block) -> HeldOut:
        xp, known = namespace(block.y), None
        if self.known is not None and isinstance(block.rows, slice):
            known = self.known[block.rows]
        errors, norms = self.fit(block, with_norms=known is None or bool(xp.any(xp.isnan(known))))
        leverage: Array = known if norms is None else weighted(norms, block)
        margin = 1 - leverage
        margin = _nan_where(margin < self.basis.least_margin, margin)
        outputs = errors / margin[:, None]
        outputs += block.y
        errors += block.y
        return HeldOut(outputs[None, ...], leverage=leverage, fitted=errors)


@dataclass(frozen=True, eq=False)
class AlphaGrid:
    """Two products give the residuals and leverages of all `alphas`, which must be ascending.

    For rows in this process, the leverages of some alphas can be `kept`, by position, in arrays.
    """

    frame: Frame
    basis: Basis
    alphas: Floats
    kept: dict[int, Array] = field(default_factory=dict)

    @cached_property
    def gains(self) -> Floats:
        return self.basis.gains(self.alphas)

    @cached_property
    def solutions(self) -> Floats:
        """(alphas, targets, rank)"""
        return self.gains[:, None] * self.basis.solution.T

    @cached_property
    def _errors(self) -> Floats:
        count, targets, rank = self.solutions.shape
        return _errors_map(self.basis, self.solutions.reshape(count * targets, rank))

    def errors(self, rows: Array) -> Array:
        """Fitted minus observed at augmented rows, as (alphas, targets, rows)."""
        errors = beside(self._errors.T, rows) @ rows.T
        return namespace(errors).reshape(errors, (len(self.alphas), -1, rows.shape[0]))

    def __call__(self, block: Block) -> HeldOut:
        rows, xp = self.frame.rows(block), namespace(block.y)
        margins = weighted(self.basis.weighted_norms(rows, -self.gains), block)
        if isinstance(block.rows, slice):  # Other blocks are samples, on the host.
            for position, leverages in self.kept.items():
                leverages[block.rows] = -margins[position, :]
        margins += 1
        if float(xp.min(margins[0, :])) < self.basis.least_margin:
            margins = _nan_where(margins < self.basis.least_margin, margins)
        errors = self.errors(rows)
        errors /= margins[:, None, :]
        return HeldOut(as_outputs(errors, block))


def as_outputs(errors: Array, block: Block) -> Array:
    """(alphas, rows, targets) outputs, written over (alphas, targets, rows) errors."""
    outputs = namespace(errors).matrix_transpose(errors)
    outputs += block.y
    return outputs


@dataclass(frozen=True, eq=False)
class TwoOut:
    """Each row of a host block, predicted without itself and each row of `removed`."""

    frame: Frame
    basis: Basis
    removed: Block

    def _parts(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        rows = self.frame.rows(block)
        whitened = self.basis.whitened(rows)
        errors = whitened @ self.basis.solution - to_host(rows[:, self.frame.n_inputs :])
        weight = np.ones(len(block)) if block.weight is None else block.weight
        margin = 1 - weight * squared_lengths(whitened)
        margin[margin < self.basis.least_margin] = np.nan
        return whitened, errors / margin[:, None], margin, weight

    @cached_property
    def _removed(self) -> tuple[Floats, Floats, float]:
        whitened, errors, margin, weight = self._parts(self.removed)
        pulls = np.sqrt(weight * margin)[:, None] * errors
        return whitened * np.sqrt(weight / margin)[:, None], pulls, np.fmin.reduce(margin)

    def __call__(self, block: Block) -> Floats:
        others, pulls, least = self._removed
        whitened, errors, margin, weight = self._parts(block)
        whitened /= margin[:, None]
        coupling = others @ whitened.T
        outputs = coupling[..., None] * pulls[:, None]
        outputs += errors
        # One minus the squared correlation of the two residuals.
        coupling *= coupling
        coupling *= -weight * margin
        coupling += 1
        floor = self.basis.least_margin / np.fmin(margin, least)
        # Two leverages that sum to well under 1 rule out a small determinant.
        if least + np.fmin.reduce(margin) < 1.1:
            coupling[coupling < floor] = np.nan
        outputs /= coupling[..., None]
        outputs += block.y
        return outputs
