"""`stability`: how much one row moves the model's loss."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.result import Panel, Plottable, retained
from leaveout._data.per_row import frozen
from leaveout._dispatch.rates import at_fraction, proved_exponent
from leaveout._driver.changes import Changes, measure_changes
from leaveout._driver.study import Study
from leaveout._inference.norms import norm
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._types import Floats, Ints

_NAMED_ROWS = 10
_LEAST_CURVE_ROWS = 20


def stability(
    model: Any,
    X: Any,
    y: Any,
    *,
    q: float | Sequence[float] = (1, 2, 4),
    loss: str | Callable[..., Any] | None = None,
    n_pairs: int | None = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
) -> "Stability":
    """Measure the L^q stability of Celisse and Guedj.

    It is the q-norm, over ordered pairs of rows (i, j), of the change in the loss at held-out row
    i when row j is removed too. All pairs are used up to 200 rows, and at any size for neighbours
    without a scaler or imputer. Otherwise they are a seeded sample, with a standard error.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
    X, y
    q : float or sequence of float
        Each at least 1. ``numpy.inf`` gives the largest change.
    n_pairs : int, optional
        About how many pairs to sample. Under refits each pair costs one fit.
    loss, method, n_jobs, rng
        As for `loo`.

    Returns
    -------
    Stability

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> stability(Ridge(alpha=0.1), X[:200], y[:200], q=[1, 2]).values.round(1)
    array([38.9, 78.1])
    """
    orders = np.array(q, dtype=float, ndmin=1)
    if orders.ndim > 1 or not len(orders) or not (orders >= 1).all():
        raise ValueError(f"q must be one or more numbers, each at least 1, got {q!r}.")
    if n_pairs is not None and n_pairs < 1:
        raise ValueError(f"n_pairs must be at least 1, got {n_pairs!r}.")
    study = Study.of(model, X, y, loss=loss, method=method, n_jobs=n_jobs, rng=rng)
    if study.data.n_rows < 3:
        raise ValueError(f"Too few rows: stability needs 3, and X has {study.data.n_rows}.")
    changes = measure_changes(study, n_pairs)
    top = np.argsort(-changes.influences, kind="stable")[:_NAMED_ROWS]
    notes = study.notes(0)
    if not changes.complete and np.isinf(orders).any():
        message = "The largest change among sampled pairs is only a lower bound for q = inf."
        notes.append(Note("sampled_maximum", message))
    how = "refit" if study.route(0).reason else "exact"
    study.release()
    values, errors = _norms(changes, orders)
    return Stability(
        q=frozen(orders),
        values=frozen(values),
        standard_errors=frozen(errors),
        influential_rows=frozen(changes.rows[top]),
        influences=frozen(changes.influences[top]),
        n_rows=study.data.n_rows,
        n_pairs=changes.n_pairs,
        all_pairs=changes.complete,
        loss=study.loss.name,
        method=how,
        notes=tuple(notes),
        _index=study.data.labels.index,
        _budget=n_pairs,
        _study=study,
    )


def _norms(changes: Changes, orders: Floats) -> Floats:
    """The (2, orders) values and standard errors."""
    return np.transpose([norm(changes.strata, q) for q in orders])


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Plottable):
    """Measured L^q stability, in the units of the loss.

    Attributes
    ----------
    q, values, standard_errors : array
        One for each q. The standard error is that of sampling pairs, and is 0 with `all_pairs`.
    influential_rows : array of int
        The positions of up to ten rows whose removal changes other rows' losses most.
    influences : array
        For each of those, the mean absolute change that it causes.
    n_rows : int
    n_pairs : int
        How many ordered pairs were measured.
    all_pairs : bool
    loss : str
    method : {"exact", "refit"}
    notes : tuple of Note
    """

    q: Floats
    values: Floats
    standard_errors: Floats
    influential_rows: Ints
    influences: Floats
    n_rows: int
    n_pairs: int
    all_pairs: bool
    loss: str
    method: str
    notes: tuple[Note, ...]
    _index: Any
    _budget: int | None
    _study: Study | None

    def curve(self, sizes: Sequence[int] | None = None, *, repeats: int = 5) -> "StabilityCurve":
        """Measure how stability falls with the number of rows, on random subsets.

        For ridge, λ = alpha / n is held fixed, as in the theory.

        Parameters
        ----------
        sizes : sequence of int, optional
            The default halves the rows up to four times.
        repeats : int
            The most disjoint subsets of each size to pool.
        """
        study = retained(self._study)
        study.data.check_unchanged()
        if sizes is None:
            halved = self.n_rows // 2 ** np.arange(5)
            sizes = halved[halved >= min(_LEAST_CURVE_ROWS, max(3, self.n_rows // 2))].tolist()
        counts = np.unique(np.asarray(sizes, dtype=np.intp))
        if not len(counts) or counts[0] < 3 or counts[-1] > self.n_rows or repeats < 1:
            raise ValueError(
                f"sizes must lie between 3 and {self.n_rows}, and repeats be 1 or more."
            )
        values = np.array([self._at_size(study, int(size), repeats) for size in counts])
        exponents = [proved_exponent(study.model, self.loss, q) for q in self.q]
        rates = None if None in exponents else frozen(np.array(exponents))
        return StabilityCurve(self.q, frozen(counts), frozen(values), rates, self.loss)

    def _at_size(self, study: Study, size: int, repeats: int) -> Floats:
        if size == self.n_rows:
            return self.values
        order = study.data.random(f"subsets of {size}").permutation(self.n_rows)
        subsets = order[: size * min(repeats, self.n_rows // size)].reshape(-1, size)
        grid, found = [at_fraction(study.model, size / self.n_rows)], []
        for rows in subsets:
            part = replace(study.within(np.sort(rows)), grid=grid)
            found.append(_norms(measure_changes(part, self._budget), self.q)[0])
        by_order = zip(np.transpose(found), self.q, strict=True)
        return np.array([np.linalg.norm(v, q) / len(v) ** (1 / q) for v, q in by_order])

    def to_frame(self) -> pd.DataFrame:
        """The value and standard error for each q."""
        columns = {"stability": self.values, "standard_error": self.standard_errors}
        return pd.DataFrame(columns, pd.Index(self.q, name="q"))

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.stability import draw_stability

        errors = None if self.all_pairs else self.standard_errors
        return [
            partial(draw_stability, q=self.q, values=self.values, errors=errors, loss=self.loss)
        ]

    def _rows(self) -> list[tuple[str, str]]:
        rows = [
            (f"q = {q:g}", figure(value) + (f" ± {error:.2g}" if error > 0 else ""))
            for q, value, error in zip(self.q, self.values, self.standard_errors, strict=True)
        ]
        which = "all" if self.all_pairs else "a sample of"
        top = self.influential_rows[:5]
        names = top if self._index is None else self._index[top]
        return [
            *rows,
            (
                "measured on",
                f"{which} {self.n_pairs:,} pairs of {self.n_rows:,} rows, {self.loss} loss",
            ),
            ("most influential rows", ", ".join(map(str, names))),
        ]


@dataclass(frozen=True, eq=False, repr=False)
class StabilityCurve(Plottable):
    """Stability against the number of rows.

    Attributes
    ----------
    q, sizes : array
    values : array of shape (sizes, q)
    proved_exponents : array or None
        For each q, the r for which stability is proved to be O(n^-r): 1 for ridge, and 1/q for a
        neighbour vote. The proofs are for the bare models, under the assumptions in `bounds`.
    loss : str
    """

    q: Floats
    sizes: Ints
    values: Floats
    proved_exponents: Floats | None
    loss: str

    @property
    def exponents(self) -> Floats:
        """For each q, the r of the best fit of c·n^-r on log scales; NaN if there is none."""
        if len(self.sizes) < 2:
            return np.full(len(self.q), np.nan)
        logs = np.log(self.sizes) - np.log(self.sizes).mean()
        return -(logs @ np.log(np.where(self.values > 0, self.values, np.nan))) / (logs @ logs)

    def to_frame(self) -> pd.DataFrame:
        """One row for each size, and one column for each q."""
        return pd.DataFrame(
            self.values, pd.Index(self.sizes, name="rows"), pd.Index(self.q, name="q")
        )

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.stability import draw_stability_curve

        return [partial(draw_stability_curve, **asdict(self), exponents=self.exponents)]

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("rows", "  ".join(f"{size:,}" for size in self.sizes))]
        for j, q in enumerate(self.q):
            text = (
                "  ".join(map(figure, self.values[:, j])) + f"; falls as n^{-self.exponents[j]:.2f}"
            )
            if self.proved_exponents is not None:
                text += f" (proved: n^{-self.proved_exponents[j]:.2g})"
            rows.append((f"q = {q:g}", text))
        return rows
