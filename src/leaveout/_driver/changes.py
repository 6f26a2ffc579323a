"""The change of the held-out loss at row i when row j is removed too, over all or many pairs."""

from dataclasses import dataclass

import numpy as np

from leaveout._data.per_row import at, rowwise
from leaveout._data.row_sets import RowSets
from leaveout._driver.evaluation import evaluate, fitted_outputs
from leaveout._driver.study import Study
from leaveout._driver.two_out import NeighbourTwoOut, TwoOut, two_out
from leaveout._inference.norms import Stratum
from leaveout._inference.pairs import draw_pairs
from leaveout._types import Floats, Ints

ALL_PAIRS_ROWS = 200
_LEAST_PAIRS, _MOST_PAIRS = 1_000, 12_000
_PAIR_SECONDS = 1.0
_MOST_LEADERS = 20


@dataclass(frozen=True, eq=False)
class Changes:
    """`influences` is the mean absolute change that removing each of `rows` causes."""

    strata: list[Stratum]
    rows: Ints
    influences: Floats
    n_pairs: int

    @property
    def complete(self) -> bool:
        return all(stratum.complete for stratum in self.strata)


def measure_changes(study: Study, n_pairs: int | None) -> Changes:
    n_rows = study.data.n_rows
    strategy = two_out(study, 0)
    local = isinstance(strategy, NeighbourTwoOut)
    # Among neighbours few pairs change anything, so many more are needed.
    most = _MOST_PAIRS * (50 if local else 1)
    budget = n_pairs or int(np.clip(_PAIR_SECONDS / strategy.seconds(0), _LEAST_PAIRS, most))
    if local and strategy.is_exact(0) and not study.route(0).encoding.watches:
        return _among_all_neighbours(study)[1]
    if n_rows * (n_rows - 1) // 2 <= budget or (n_pairs is None and n_rows <= ALL_PAIRS_ROWS):
        first, second = np.triu_indices(n_rows, 1)
        changes = _changes(study, first, second)
        totals = np.bincount(np.r_[second, first], changes.T.ravel(), n_rows)
        strata = [Stratum(changes, 1.0, True)]
        return Changes(strata, np.arange(n_rows), totals / (n_rows - 1), changes.size)
    return _near_and_far(study, budget) if local else _leaders_and_rest(study, budget)


def _changes(study: Study, first: Ints, second: Ints) -> Floats:
    """(pairs, 2) absolute changes at the first and at the second row."""
    rows, back = np.unique(np.column_stack([first, second]), return_inverse=True)
    alone = study.loss(at(study.data.labels.y, rows), study.held_out(RowSets.singles(rows), 0))
    return abs(TwoOut(study).losses(0, first, second) - alone[back].reshape(-1, 2))


def _among_all_neighbours(study: Study) -> tuple[Ints, Changes]:
    """Each row's (rows, k) neighbours, and the changes when each of them is removed."""
    n_rows, parts = study.data.n_rows, NeighbourTwoOut(study).changes(evaluate(study, 0))
    others, changes = map(np.concatenate, zip(*parts, strict=True))
    stratum = Stratum(abs(changes), others.shape[1] / (n_rows - 1), True)
    influences = np.bincount(others.ravel(), stratum.values.ravel(), n_rows) / (n_rows - 1)
    return others, Changes([stratum], np.arange(n_rows), influences, n_rows * (n_rows - 1))


def _near_and_far(study: Study, budget: int) -> Changes:
    """Neighbours under refitted steps, where a far row still moves the scale a little."""
    n_rows, rng = study.data.n_rows, study.data.random("stability")
    others, rough = _among_all_neighbours(study)
    near_share = others.shape[1] / (n_rows - 1)
    slots = rng.choice(others.size, min(others.size, budget), replace=False)
    near = _changes(study, slots // others.shape[1], others.ravel()[slots])[:, :1]
    first, second = draw_pairs(n_rows, budget, rng)
    is_far = ~(others[first] == second[:, None]).any(axis=1)
    far = _changes(study, first[is_far], second[is_far])[:, :1]
    strata = [
        Stratum(near, near_share, len(slots) == others.size),
        Stratum(far, 1 - near_share, False),
    ]
    return Changes(strata, rough.rows, rough.influences, near.size + far.size)


def _leaders_and_rest(study: Study, budget: int) -> Changes:
    """A few rows cause most large changes, so their pairs are sampled apart from the others."""
    data, rng = study.data, study.data.random("stability")
    n_rows, result = data.n_rows, evaluate(study, 0)
    fitted = fitted_outputs(study, result)
    moved = np.asarray(rowwise(lambda a, b: abs(a - b).sum(axis=1), result.outputs, fitted))
    if result.leverage is not None:
        # For a linear model this makes it Cook's distance, up to a constant.
        moved = moved / np.sqrt(np.maximum(np.asarray(result.leverage), 1e-300))
    count = int(np.clip(np.sqrt(budget) / 3, 1, min(_MOST_LEADERS, n_rows // 2)))
    leaders = np.argpartition(moved, -count)[-count:]
    rest = np.delete(np.arange(n_rows), leaders)
    each = min(len(rest), max(2, budget // 3 // count))
    partners = np.concatenate([rng.choice(rest, each, replace=False) for _ in leaders])
    among = [leaders[side] for side in np.triu_indices(count, 1)]
    others = [rest[side] for side in draw_pairs(len(rest), max(2, budget - len(partners)), rng)]
    first = np.concatenate([among[0], np.repeat(leaders, each), others[0]])
    second = np.concatenate([among[1], partners, others[1]])
    inner, cross, outer = np.split(
        _changes(study, first, second), np.cumsum([len(among[0]), len(partners)])
    )
    pairs = n_rows * (n_rows - 1)
    strata = [
        Stratum(inner, count * (count - 1) / pairs, True),
        Stratum(cross, 2 * count * len(rest) / pairs, each == len(rest)),
        Stratum(outer, len(rest) * (len(rest) - 1) / pairs, False),
    ]
    return Changes(strata, leaders, cross[:, 1].reshape(count, each).mean(axis=1), 2 * len(first))
