"""What scikit-learn 1.8 fits in another way is refitted there."""

import numpy as np
import pytest
from oracle import classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LassoCV

import leaveout as lo
from leaveout._dispatch import versions
from leaveout._dispatch.reader import Unsupported


@pytest.mark.parametrize(
    ("model", "weight", "refitted"),
    [
        (RandomForestClassifier(), None, False),
        (RandomForestClassifier(), np.arange(30) + 1.0, True),
        (RandomForestClassifier(class_weight="balanced"), None, True),
        (RandomForestClassifier(max_samples=0.5), None, False),
        (LassoCV(), None, False),
        (LassoCV(positive=True), None, True),
    ],
)
def test_changed_models_are_refitted(model, weight, refitted, monkeypatch):
    monkeypatch.setattr(versions, "BEFORE_1_9", True)
    monkeypatch.setattr(versions, "Unsupported", Unsupported)
    plan = lo.plan(model, *classification(30, 3), sample_weight=weight)
    assert (plan.method == "refit", "1.9" in plan.reason) == (refitted, refitted)
