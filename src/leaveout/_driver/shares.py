"""The held-out losses of a classifier, corrected for what the class shares give away.

Leaving out a row makes its own class rarer, and a model can read the label off that. So each split
is fitted again, less a few more rows, drawn so that all splits train on the same class counts.
"""

from dataclasses import dataclass, replace
from math import hypot

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._data.blocks import slices
from leaveout._data.per_row import at, weighted_mean
from leaveout._data.row_sets import RowSets
from leaveout._driver.evaluation import Evaluation, fitted_outputs, scored_losses
from leaveout._driver.study import Study
from leaveout._driver.two_out import QuickTwoOut, two_out
from leaveout._inference.sampling import estimated_total, proportional_sample
from leaveout._threads import spread
from leaveout._types import Floats, Ints

_PILOT_SPLITS, _QUICK_PILOT_SPLITS, _LEAST_SPLITS, _MOST_DRAWS = 24, 256, 400, 8
# By the engines' cost formulas.
_PILOT_SECONDS, _DRAW_SECONDS, _MOST_SECONDS = 0.004, 0.02, 1.0
_EFFECT_SECONDS = 2e-6
# A shift of less than this many standard errors of the risk is not worth a second figure.
_LEAST_SHIFT = 0.2
_MOST_SHARE_DROPPED = 0.25
_ROWS_AT_ONCE = 8_192


@dataclass(frozen=True, eq=False)
class Correction:
    """What to add: `changes` to the losses, and a sampled `offset` to their mean, ± `error`.

    In `expanded`, the changes of sampled splits stand for the others too, so no offset is needed.
    """

    changes: Floats | None = None
    offset: float = 0.0
    error: float = 0.0
    expanded: Floats | None = None


def share_correction(study: Study, result: Evaluation, standard_error: float) -> Correction:
    """No correction unless a pilot, and then all the splits, show that one matters."""
    unit = max(standard_error, 1e-9 * abs(result.risk), 1e-300)
    try:
        found = _Rebalancer(study, result, unit).correction()
    except ValueError:
        found = Correction()  # The model cannot be fitted on fewer rows.
    return replace(found, error=hypot(found.error, _jump(study, result, found, unit)))


def most_share_refits(study: Study, candidate: int) -> int:
    """The fits of `share_correction` for a refitted model, if its pilot finds a shift."""
    if study.labels.classes is None or study.data.splits.is_forward:
        return 0
    count, seconds = len(study.data.splits), study.engine(candidate)[0].set_cost(1)
    return min(_PILOT_SPLITS, count) + count * _draws(seconds, count)


def _draws(seconds: float, count: int) -> int:
    return int(np.clip(_DRAW_SECONDS / seconds / count, 1, _MOST_DRAWS))


def _jump(study: Study, result: Evaluation, found: Correction, unit: float) -> float:
    """A standard error for a model that the full class counts turn into another model.

    Its sign is that the fit on all rows does worse on rows that it has seen. Its loss on those then
    shows how far it can be from the held-out fits.
    """
    if result.choices is not None or study.dependence(result.candidate) is not None:
        return 0.0
    own, labels = fitted_outputs(study, result), study.labels
    own = own if study.data.splits.rows is None else at(own, study.data.splits.rows)
    rises = np.asarray(scored_losses(study, own)[0] - result.losses)
    rises = rises - (0 if found.changes is None else found.changes)
    worse, gap = (weighted_mean(part, labels.weight) for part in (np.maximum(rises, 0), rises))
    return float(np.clip(2 * worse / unit - 1, 0, 1) * abs(gap - found.offset) / 2)


class _Rebalancer:
    def __init__(self, study: Study, result: Evaluation, unit: float) -> None:
        self._study, self._result, self._splits = study, result, study.data.splits
        self._unit, self._dependence = unit, study.dependence(result.candidate)
        self._rng = study.data.random("shares")
        self._y = np.asarray(study.data.labels.y)
        self._totals = np.bincount(self._y)
        self._by_class = RowSets.partition(self._y)
        self._most = np.ones_like(self._totals)
        if not self._splits.by_row:
            every = self._splits.removed_by(np.arange(len(self._splits)))
            self._most = self._counts(every).max(axis=0)

    def correction(self) -> Correction:
        study, count = self._study, len(self._splits)
        seconds = study.engine(self._result.candidate)[0].set_cost(int(self._most.sum()))
        seconds = seconds if self._dependence is None else _EFFECT_SECONDS
        pilot = int(_PILOT_SECONDS / seconds)
        if pilot < count and not self._pilot_finds_shift(pilot):
            return Correction()
        # Refits already cost a fit for each split, so one more each is in proportion.
        least = count if self._result.method == "refit" else _LEAST_SPLITS
        size, most = (max(least, int(time / seconds)) for time in (_DRAW_SECONDS, _MOST_SECONDS))
        while True:
            chosen, chances = self._drawn(size, np.arange(count))
            draws, entries = _draws(seconds, len(chosen)), self._splits.entries_of(chosen)
            found = self._exact_changes(np.tile(chosen, draws)).reshape(draws, -1).mean(axis=0)
            terms = self._terms(entries, found)
            shift, error = estimated_total(terms, chances)
            # A larger sample is drawn only if this one's own error could pass for a shift.
            if size == most or not (doubt := error / (_LEAST_SHIFT * self._unit)) > 1:
                break
            size = int(min(most, 2 * size * doubt * doubt))
        # In by degrees, so that models which are nearly the same get nearly the same correction.
        large = abs(shift) / self._unit
        steady = np.clip(max(_t_statistic(terms), 3 * large) - 1.5, 0, 1)
        share = float(steady * np.clip(large / _LEAST_SHIFT - 1, 0, 1))
        if not share:
            return Correction()
        changes = np.zeros(self._splits.n_entries)
        changes[entries.rows] = share * found
        offset = 0.0 if len(chosen) == count else shift - terms.sum()
        expanded = changes.copy()
        expanded[entries.rows] /= chances[entries.owners]
        return Correction(changes, share * offset, share * error, expanded)

    def _pilot_finds_shift(self, affordable: int) -> bool:
        study, strategy = self._study, two_out(self._study, self._result.candidate)
        pool = study.data.probe_rows if self._splits.by_row else np.arange(len(self._splits))
        if affordable < _QUICK_PILOT_SPLITS and isinstance(strategy, QuickTwoOut):
            chosen, chances = self._drawn(_QUICK_PILOT_SPLITS, pool)
            found = self._quick_changes(strategy, chosen)
        else:
            chosen, chances = self._drawn(max(affordable, _PILOT_SPLITS), pool)
            found = self._exact_changes(chosen)
        terms = self._terms(self._splits.entries_of(chosen), found)
        large = abs(estimated_total(terms, chances)[0]) / self._unit
        steady = max(_t_statistic(terms), _t_statistic(terms / chances)) > 1
        return large > _LEAST_SHIFT and (steady or len(self._splits) <= len(chosen))

    def _drawn(self, size: int, pool: Ints) -> tuple[Ints, Floats]:
        """Some splits of the pool, and the chance of each among all. Narrow calls flip first."""
        sizes = np.ones(len(pool))
        if self._study.loss.binary and size < len(pool):
            entries = self._splits.entries_of(pool)
            runs = (entries.rows[run] for run in slices(len(entries.rows), _ROWS_AT_ONCE))
            leads = np.concatenate(list(spread(self._leads, runs, self._study.data.blocks.threads)))
            margins = np.minimum.reduceat(leads, entries.bounds[:-1])
            order, chance = np.argsort(margins), self._rng.random(len(pool))
            if not np.diff(margins[order]).all():
                order = np.lexsort((chance, margins))
            sizes[order] = 1 / sizes.cumsum() + 4 / len(pool)
        drawn, chances = proportional_sample(sizes, size, self._rng)
        return pool[drawn], chances * (len(pool) / len(self._splits))

    def _leads(self, entries: Ints) -> Floats:
        """By how much the call at each entry beats the runner-up."""
        scores = np.sort(self._study.loss.view(at(self._result.outputs, entries)))
        return scores[:, -1] - scores[:, -2]

    def _terms(self, entries: RowSets, changes: Floats) -> Floats:
        """What each split's changes add to the risk."""
        weights = self._study.labels.weights_at(entries.rows) / self._study.mean_weight
        return sums_by(entries.owners, changes * weights, len(entries)) / self._splits.n_entries

    def _exact_changes(self, chosen: Ints) -> Floats:
        """The change of the loss at each entry of the chosen splits."""
        study, result = self._study, self._result
        entries, further = self._splits.entries_of(chosen), self._further_rows(chosen)
        if self._dependence is not None:
            effects = self._counts(further) @ self._dependence.class_effects
            return self._smooth_changes(entries.rows, effects[entries.owners])
        changes, candidates = np.zeros(len(entries.rows)), result.candidates_of(chosen)
        for candidate in np.unique(candidates[further.sizes > 0]):
            which = np.flatnonzero((candidates == candidate) & (further.sizes > 0))
            own, outputs = study.scored(chosen[which], candidate, further.select(which))
            losses = study.loss(at(study.labels.y, own), outputs)
            changes[entries.slots(which)] = losses - at(result.losses, own)
        return changes

    def _smooth_changes(self, entries: Ints, effects: Floats) -> Floats:
        """The change of the loss as the outputs move by `effects`.

        Votes come in steps, and any effect at all would decide each tie. So they are blurred first.
        """
        y, plain = at(self._study.labels.y, entries), at(self._result.outputs, entries)
        plain = plain[:, : len(self._totals)]
        step = np.diff(np.unique(np.r_[0, 1, plain.ravel().round(9)])).min()
        blurred = plain + step * self._rng.uniform(-0.5, 0.5, (_MOST_DRAWS, *plain.shape))
        blurred = blurred if self._study.loss.binary else plain[None]
        # A class that has no votes gains and loses none.
        moved = (blurred + effects * (plain > 0)).clip(plain / 2, 1)
        return (self._study.loss(y, moved) - self._study.loss(y, blurred)).mean(axis=0)

    def _quick_changes(self, strategy: QuickTwoOut, rows: Ints) -> Floats:
        """Like `_exact_changes`, by adding up the mean effect of a row of each other class."""
        study, candidate = self._study, self._result.candidate
        members = [self._by_class[code] for code in np.flatnonzero(self._totals > 1)]
        draws = -(-2 * _MOST_DRAWS // max(len(members), 2))
        others = np.concatenate([self._rng.choice(own, draws) for own in members])
        block = study.route(candidate).encoding.design.take(rows)
        plain = at(self._result.outputs, rows)[:, : len(self._totals)]
        moves = strategy.table(candidate, others, block)[..., : len(self._totals)] - plain
        moves[self._y[others, None] == self._y[rows]] = 0
        # A little too far, so that a call which would just tie is seen to flip.
        moved = plain + 1.1 * np.nan_to_num(moves).sum(axis=0) / draws
        return study.loss(self._y[rows], moved) - study.loss(self._y[rows], plain)

    def _counts(self, sets: RowSets) -> Ints:
        """The (sets, classes) numbers of rows."""
        cells = sets.owners * len(self._totals) + self._y[sets.rows]
        return np.bincount(cells, minlength=len(sets) * len(self._totals)).reshape(len(sets), -1)

    def _further_rows(self, chosen: Ints) -> RowSets:
        """For each split, random rows that it trains on, and that it must lose to be in balance."""
        removed = self._splits.removed_by(chosen)
        counts = self._counts(removed)
        wanted = _surplus(self._totals, counts, self._most).ravel()
        # A run round each class's rows in random order, long enough to pass over the split's own.
        lengths = np.where(wanted > 0, wanted + counts.ravel(), 0)
        runs = RowSets(np.arange(lengths.sum()), np.r_[0, lengths.cumsum()])
        owners, classes = np.divmod(runs.owners, len(self._totals))
        steps = runs.rows + self._rng.integers(2**40, size=len(runs))[runs.owners]
        shuffled = np.concatenate([self._rng.permutation(own) for own in self._by_class])
        rows = shuffled[self._by_class.bounds[classes] + steps % self._totals[classes]]
        runs = RowSets(rows, runs.bounds).where(removed.find(owners, rows) < 0)
        runs = runs.where(
            np.arange(len(runs.rows)) - runs.bounds[runs.owners] < wanted[runs.owners]
        )
        return RowSets(runs.rows, runs.bounds[:: len(self._totals)])


def _surplus(totals: Ints, removed: Ints, most: Ints) -> Ints:
    """How many more rows of each class the splits must drop, which have `removed` so many.

    Equal counts hide the label from any model. Where that would cost a split too many rows, equal
    shares serve, as far as they can be had. No class loses its last row.
    """
    kept = totals - removed
    if (most <= np.maximum(1, _MOST_SHARE_DROPPED * totals)).all():
        target = np.broadcast_to(totals - most, kept.shape)
    else:
        left = kept[:, totals > 0] / totals[totals > 0]
        share = np.maximum(left.min(axis=1), (1 - _MOST_SHARE_DROPPED) * left.max(axis=1))
        target = np.rint(share[:, None] * totals).astype(int)
    return np.maximum(kept - np.maximum(target, 1), 0)


def _t_statistic(terms: Floats) -> float:
    """How far the splits' changes go one way: 1 for a single change among many splits."""
    noise = np.sqrt(len(terms)) * terms.std(ddof=1) if len(terms) > 1 else np.inf
    return float(abs(terms.sum()) / max(noise, 1e-300))
