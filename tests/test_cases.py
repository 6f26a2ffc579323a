"""Hard cases, whose expected values come from refits in 200-digit arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_close
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators

import leaveout as lo

CASES = sorted((Path(__file__).parent / "cases").glob("*.json"))


@pytest.fixture(scope="module")
def estimators():
    return dict(all_estimators())


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, estimators):
    case = json.loads(path.read_text())
    steps = [estimators[step["class"]](**step["params"]) for step in case["model"]["steps"]]
    model = steps[0] if len(steps) == 1 else make_pipeline(*steps)
    X, y = np.array(case["X"], dtype=case.get("dtype")), np.array(case["y"])
    y = y.astype(X.dtype) if y.dtype.kind == "f" and "dtype" in case else y
    options = {name: case[name] for name in ("groups", "sample_weight") if name in case}
    result = lo.loo(model, X, y, **options)
    assert result.method == "exact"
    assert_close(result.predictions, case["expected"], case["rtol"])
    low, high = result.confidence_interval()
    assert low <= result.risk <= high
