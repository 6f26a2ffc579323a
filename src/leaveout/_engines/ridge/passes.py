"""The second pass of tall ridge: held-out outputs for a block of rows, on the block's device."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace, to_host
from leaveout._data.blocks import Block
from leaveout._engines.base import HeldOut
from leaveout._engines.ridge.basis import Basis, squared_lengths
from leaveout._engines.ridge.frame import Frame
from leaveout._engines.ridge.update import Update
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


def _weighted(values: Array, block: Block) -> Array:
    return values if block.weight is None else values * block.weight


@dataclass(frozen=True, eq=False)
class OneAlpha:
    """The held-out residual is the fitted one over 1 - leverage, which may be `known` already."""

    frame: Frame
    basis: Basis
    known: Floats | None = None

    @cached_property
    def _errors(self) -> Floats:
        return _errors_map(self.basis, self.basis.solution.T)

    def __call__(self, block: Block) -> HeldOut:
        frame, basis = self.frame, self.basis
        if basis.triangular:
            # Two products are not worth building the augmented rows for.
            rows, errors_map = frame.shifted(block.X), self._errors[: frame.n_inputs]
            errors = rows @ beside(errors_map[1:], rows) - block.y
            errors += beside(errors_map[0] + frame.y_pivot, rows)
        else:
            rows = frame.rows(block)
            errors = rows @ beside(self._errors, rows)
        if self.known is not None and not np.isnan(self.known[block.rows]).any():
            leverage = beside(self.known[block.rows], errors)
        elif basis.triangular:
            leverage = _weighted(basis.triangular_norms(rows), block)
        else:
            leverage = _weighted(squared_lengths(basis.whitened(rows)), block)
        margin = 1 - leverage
        margin = _nan_where(margin < self.basis.least_margin, margin)
        outputs = errors / margin[:, None]
        outputs += block.y
        errors += block.y
        return HeldOut(outputs[None, ...], leverage=leverage, fitted=errors)


@dataclass(frozen=True, eq=False)
class RefittedSteps:
    """Exact outputs for each of `updates`, with the steps refitted without each row."""

    updates: list[Update]

    def __call__(self, block: Block) -> HeldOut:
        first = self.updates[0]
        rows, fits, outputs = first.frame.rows(block), None, []
        changes = None if len(first.extra) else first.changes_without_each(block.X)
        for update in self.updates:
            solved = None if changes is None else update.first_order(rows, block.weight, *changes)
            if solved is None:
                fits = fits or first.fits_without_each(block.X)
                solved = update.solve(rows, (len(block), 1), block.weight, fits)
            outputs.append(solved.outputs[:, 0, :])
        assert solved is not None
        stacked = namespace(rows).stack(outputs)
        return HeldOut(stacked, leverage=1 - solved.margin, fitted=solved.fitted[:, 0, :])


@dataclass(frozen=True, eq=False)
class AlphaGrid:
    """Two products give the residuals and leverages of all `alphas`, which must be ascending.

    For rows in this process, the leverages of some alphas can be `kept`, by position, in arrays.
    """

    frame: Frame
    basis: Basis
    alphas: Floats
    kept: dict[int, Floats] = field(default_factory=dict)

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

    def residuals(self, block: Block) -> tuple[Array, Array]:
        """Held-out minus observed as (alphas, targets, rows), and the least alpha's |U|²."""
        rows, xp = self.frame.rows(block), namespace(block.y)
        squares = beside(self.basis.lifted.T, block.y) @ rows[:, : self.frame.n_inputs].T
        squares *= squares
        margins = beside(-self.gains, block.y) @ squares
        norms = -margins[0, :]
        margins = _weighted(margins, block)
        for position, leverages in self.kept.items():
            leverages[block.rows] = -to_host(margins[position, :])
        margins += 1
        if float(xp.min(margins[0, :])) < self.basis.least_margin:
            margins = _nan_where(margins < self.basis.least_margin, margins)
        errors = beside(self._errors.T, block.y) @ rows.T
        errors = xp.reshape(errors, (len(self.alphas), -1, len(block)))
        errors /= margins[:, None, :]
        return errors, norms

    def __call__(self, block: Block) -> HeldOut:
        return HeldOut(_outputs(self.residuals(block)[0], block))


def _outputs(errors: Array, block: Block) -> Array:
    outputs = namespace(errors).matrix_transpose(errors)
    outputs += block.y
    return outputs


@dataclass(frozen=True, eq=False)
class ScreenedGrid:
    """A grid under the scale of all rows, with a bound on what each row's own scale would change.

    If the penalty P becomes (1 + Δ)P, the whitened system moves by at most ν·max|Δ|, where ν ≤ 1
    is `penalty_share`, and its right-hand side by at most √(αν)·|Δβ|, where β are the standardised
    slopes without the row. Dividing by the margin, and multiplying by the row's whitened length,
    bounds the change of its prediction.
    """

    grid: AlphaGrid
    update: Update

    @cached_property
    def _constants(self) -> tuple[Floats, Floats]:
        grid, penalised = self.grid, self.update.penalised
        shares = np.minimum(grid.alphas * (grid.gains @ (penalised**2).sum(axis=0)), 1)
        slopes = (grid.solutions @ penalised.T) ** 2 * (grid.alphas * shares)[:, None, None]
        return shares, slopes.reshape(len(shares) * slopes.shape[1], -1)

    def __call__(self, block: Block) -> HeldOut:
        xp = namespace(block.y)
        errors, norms = self.grid.residuals(block)
        shares, slopes = self._constants
        changes, lengths = self.update.changes_without_each(block.X)
        changes *= changes
        largest = beside(lengths, block.y)
        room = 1 - _weighted(norms, block) - float(shares.max()) * largest
        room = _nan_where(~(room > 0.1), room)
        length = xp.sqrt(norms)
        bound = xp.reshape(xp.sqrt(beside(slopes @ changes.T, block.y)), errors.shape)
        own = xp.abs(errors)
        own *= _weighted(largest * length, block)
        own *= beside(shares[:, None, None], own)
        bound += own
        bound *= length / room
        bound = xp.matrix_transpose(bound)
        outputs = _nan_where(xp.isnan(room)[:, None], _outputs(errors, block))
        return HeldOut(outputs, outputs - bound, outputs + bound)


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
