"""Every fast path, against real refits: engine x steps x split x weights x array type.

A broken engine gives right answers too, since the driver refits what comes back as NaN. So each
row also says how many refits it needs. The rows are in `contract/`, one file for each family.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from contract import SPLITS, N
from oracle import assert_close, fit_without, refit_predictions, rows_of, uneven_weights
from sklearn.base import is_classifier
from sklearn.svm import SVC, LinearSVC

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._dispatch.pipeline import unpack
from leaveout._driver.study import Study
from leaveout._progress import progress

FILES = sorted((Path(__file__).parent / "contract").glob("*_rows.py"))
TABLES = [import_module(f"contract.{file.stem}").ROWS for file in FILES]
ROWS = {name: row for table in TABLES for name, row in table.items()}
assert len(ROWS) == sum(map(len, TABLES)), "two files have a row of the same name"

GROUPS = np.repeat(np.arange(7), [1, 2, 2, 3, 3, 4, 9])[np.random.default_rng(3).permutation(N)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::scipy.linalg.LinAlgWarning")


def output_method(model):
    if not is_classifier(model):
        return "predict"
    return "predict_proba" if hasattr(model, "predict_proba") else "decision_function"


def engine_outputs(model, outputs):
    """Engine outputs in the form of `output_method`."""
    if isinstance(unpack(model)[1], SVC | LinearSVC):
        outputs = outputs[..., :-1]  # The last column is the class that wins the vote.
    if output_method(model) == "decision_function" and outputs.shape[-1] == 2:
        return outputs[..., 1]
    return outputs[..., 0] if outputs.shape[-1] == 1 else outputs


def weights_for(row, split="weighted"):
    return uneven_weights(N) if row.weighted and "weighted" in split else None


def engine_of(row):
    return Study.of(row.model, *row.make(), sample_weight=weights_for(row)).engine(0)[0]


@contextmanager
def refitting(row, split):
    """Assert that the block refits no more folds than the row allows."""
    counts = []

    def counting(description, total, *more):
        counts.append(total * description.startswith("Refitting"))
        return progress(description, total, *more)

    engine_of(row)  # Engines are imported on first use.
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("leaveout.") and vars(module).get("progress") is progress:
                patch.setattr(module, "progress", counting)
        yield
    assert sum(counts) <= row.refits[SPLITS.index(split)], f"{sum(counts)} refits for {split!r}"


@cache
def refitted_outputs(name, split):
    row, groups = ROWS[name], GROUPS if "groups" in split else None
    weight, method = weights_for(row, split), output_method(row.model)
    return refit_predictions(row.model, *row.make(), weight, groups, method)


def checked_result(name, split):
    row, groups = ROWS[name], GROUPS if "groups" in split else None
    options = {"sample_weight": weights_for(row, split), "groups": groups, "method": "exact"}
    with refitting(row, split):
        result = lo.loo(row.model, *row.make(), **options)
    assert result.method == "exact"
    outputs = engine_outputs(row.model, result._run.outputs)
    assert_close(outputs, refitted_outputs(name, split), row.tolerance)
    return result


@pytest.mark.parametrize("split", SPLITS[:3])
@pytest.mark.parametrize("name", ROWS)
def test_held_out_outputs_equal_refits(name, split):
    result, weight = checked_result(name, split), weights_for(ROWS[name], split)
    assert result.risk == pytest.approx(np.average(result.losses, weights=weight))
    assert result._study.engine(0)[0].n_outputs == result._run.outputs.shape[1]
    low, high = result.confidence_interval()
    assert low <= result.corrected_risk <= high
    assert np.isfinite(result.to_frame()["influence"]).all()


@pytest.mark.parametrize("name", ROWS)
def test_models_without_any_set_equal_refits(name):
    row = ROWS[name]
    model, (X, y), weight = row.model, row.make(), weights_for(row)
    sets = RowSets.of(
        [np.array(rows, np.intp) for rows in ([], [4], [1, 7], [7, 4], [9, 0, 12, 3])]
    )
    study = Study.of(model, X, y, sample_weight=weight)
    new = rows_of(row.make()[0], np.array([2, 5, 11]))
    if isinstance(new, np.ndarray):
        new = new * 1.1
    with refitting(row, "sets"):
        held_out, predictions = study.held_out(sets, 0), study.without(sets, 0).predict(new)
    fits = [getattr(fit_without(model, X, y, rows, weight), output_method(model)) for rows in sets]
    own = [fit(rows_of(X, rows)) for fit, rows in zip(fits, sets, strict=True) if len(rows)]
    assert_close(engine_outputs(model, held_out), np.concatenate(own), row.tolerance)
    if row.new_rows:
        assert_close(engine_outputs(model, predictions), [fit(new) for fit in fits], row.tolerance)


@pytest.mark.parametrize("name", ROWS)
def test_splits_may_remove_other_rows_than_they_score(name):
    row = ROWS[name]
    model, (X, y), weight = row.model, row.make(), weights_for(row)
    # Row 7 is scored three times, and most rows never.
    sides = [([7, 8], [7]), ([9, 0, 7, 3], [3, 7]), ([7], [7]), ([20, 21, 22, 23], [21, 22])]
    cv = [(np.delete(np.arange(N), removed), np.array(scored)) for removed, scored in sides]
    with refitting(row, "sets"):
        result = lo.loo(model, X, y, cv=cv, sample_weight=weight, method="exact")
    expected = [
        getattr(fit_without(model, X, y, removed, weight), output_method(model))(rows_of(X, scored))
        for removed, scored in sides
    ]
    assert result.rows.tolist() == [3, 7, 7, 7, 21, 22]
    outputs = engine_outputs(model, result._run.outputs)
    assert_close(outputs, np.concatenate(expected)[[1, 0, 2, 3, 4, 5]], row.tolerance)


@pytest.mark.parametrize("name", ROWS)
def test_quick_pairs_equal_the_general_path(name):
    engine = engine_of(ROWS[name])
    removed, rows = np.array([0, 1, 5]), np.arange(6, N)
    quick = engine.pairs(removed, 0)
    if quick is None or not engine.pairs_are_exact:
        pytest.skip("no exact quick pairs")
    sets = RowSets.uniform(np.array([(i, j) for j in removed for i in rows]))
    expected = engine.without(sets, 0).held_out()[::2]
    assert_close(quick(engine.design.take(rows)).reshape(expected.shape), expected)


def break_engine(kind, value, monkeypatch):
    """Make a class of engine give `value` for every fold. The driver's own refits still work."""
    without, outputs_at, passes = kind.without, kind.outputs_at, kind.passes

    class Broken:
        def __init__(self, models):
            self.held_out = lambda: np.full_like(models.held_out(), value)
            self.predict = lambda X: np.full_like(models.predict(X), value)

    def broken_without(engine, sets, candidate):
        models = without(engine, sets, candidate)
        return Broken(models) if len(sets.rows) and not inside else models

    def broken_outputs_at(*arguments):
        outputs = outputs_at(*arguments)
        return outputs if inside else np.full_like(outputs, value)

    def broken_pass(given):
        def on(block):
            found = given.on(block)
            return replace(found, outputs=np.full_like(found.outputs, value))

        return replace(given, on=on)

    def broken_passes(*arguments):
        inside.append(True)
        given = list(passes(*arguments))
        inside.pop()
        return map(broken_pass, given)

    inside = []
    monkeypatch.setattr(kind, "without", broken_without)
    monkeypatch.setattr(kind, "outputs_at", broken_outputs_at)
    monkeypatch.setattr(kind, "passes", broken_passes)


@pytest.mark.parametrize(("value", "symptom"), [(np.nan, "refits for"), (0.25, "error|refits for")])
@pytest.mark.parametrize("name", ROWS)
def test_a_row_fails_when_its_engine_is_broken(name, value, symptom, monkeypatch):
    break_engine(type(engine_of(ROWS[name])), value, monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        checked_result(name, "weighted groups")
    if any(name == next(iter(table)) for table in TABLES):
        for check in (
            test_models_without_any_set_equal_refits,
            partial(checked_result, split="rows"),
        ):
            with pytest.raises(AssertionError, match=symptom):
                check(name)
