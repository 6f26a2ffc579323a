"""What users stored opens whole, and what they store now is plain data under public names."""

import io
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from stored_cases import answers, record, result_predictors

import leaveout as lo
from leaveout import _stored

HERE = Path(__file__).parent
X = np.arange(30.0)[:, None]
y = np.arange(30) % 2


def opened(path):
    if path.parent == HERE:
        pytest.importorskip("pandas", "2.3", "the fixtures hold frames of pandas 3 as input")
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return lo.load(path)


def assert_same_answers(stored):
    for name, (model, rows, expected) in stored["fitted"].items():
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # unseen levels
            found = answers(model, rows)
        assert found.keys() == expected.keys(), name
        for method, values in expected.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(found[method], values, 1e-12, 1e-14, err_msg=name)
            else:
                np.testing.assert_array_equal(found[method], values, name, strict=True)


def names_in(pickled):
    names = set()

    class Lister(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Lister(io.BytesIO(pickled)).load()
    return {name for name in names if name.startswith("leaveout")}


@pytest.fixture(scope="module")
def today():
    return record()


@pytest.mark.parametrize("version", range(1, _stored.FORMAT + 1))
def test_each_format_opens_whole_and_is_stored_again_as_todays(version, today):
    stored = opened(HERE / f"v{version}.joblib.xz")
    again = pickle.dumps(stored["fitted"])
    assert names_in(again) == names_in(pickle.dumps(today["fitted"]))
    assert_same_answers(stored)
    assert_same_answers({"fitted": pickle.loads(again)})
    for name, (model, *_) in stored["fitted"].items():
        new = today["fitted"][name][0]
        assert (type(model), vars(model).keys()) == (type(new), vars(new).keys()), name
    for old, new in zip(stored["unfitted"], today["unfitted"], strict=True):
        np.testing.assert_allclose(old.fit(X, y).predict(X), clone(new).fit(X, y).predict(X))


def test_the_predictors_of_results_open_whole_and_name_nothing_private():
    stored, new = opened(HERE / "results-v2.joblib.xz"), result_predictors()
    assert_same_answers(stored)
    assert_same_answers(pickle.loads(pickle.dumps(new)))
    kinds = ("FittedRegressor", "FittedClassifier", "LinearPredictor")
    expected = {f"leaveout.predictors.{kind}" for kind in kinds}
    assert names_in(pickle.dumps(new)) == names_in(pickle.dumps(stored)) == expected


def test_old_estimators_keep_their_attributes_and_refit():
    fitted = opened(HERE / "v1.joblib.xz")["fitted"]
    model = fitted["classifier, frame"][0]
    assert model.candidates_[model.risks_.argmin()] == model.n_neighbors_
    assert (model.classes_.tolist(), list(model.feature_names_in_)) == ([False, True], ["a", "b"])
    expected = lo.KNeighborsClassifierLOO().fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    assert fitted["routed"][0].get_metadata_routing().fit.requests["sample_weight"] is True


def test_an_old_certificate_gives_up_its_predictor():
    certificate = opened(HERE / "v1.joblib.xz")["certificate"]
    assert "stability, on 30 rows" in repr(certificate)
    np.testing.assert_array_equal(certificate.predictor.predict(X), y)


def test_todays_pickles_name_nothing_private(today):
    names = names_in(pickle.dumps([today["fitted"], today["unfitted"]]))
    assert len(names) == 8
    assert [name for name in names if "._" in name] == []


@pytest.mark.parametrize("dump", [pickle.dump, joblib.dump])
def test_load_opens_todays_files(today, dump, tmp_path):
    with (tmp_path / "stored").open("wb") as file:
        dump(today, file)
    stored = lo.load(tmp_path / "stored")
    assert_same_answers(stored)
    assert repr(stored["certificate"]) == repr(today["certificate"])


def test_a_newer_format_is_refused(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(_stored, "FORMAT", _stored.FORMAT + 1)
        newer = pickle.dumps(lo.RidgeLOO())
    with pytest.raises(ValueError, match=r"RidgeLOO was stored in format \d by a newer leaveout"):
        pickle.loads(newer)
    (tmp_path / "newer").write_bytes(newer.replace(b"RidgeLOO", b"LassoLOO"))
    with pytest.raises(ValueError, match=r"holds leaveout\.LassoLOO.* newer release"):
        lo.load(tmp_path / "newer")


def test_an_old_state_that_gets_past_pickle_is_sent_to_load():
    with pytest.raises(ValueError, match=r"leaveout\.load"):
        lo.KNeighborsRegressorLOO().__setstate__({"_model": object()})


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps(lo.RidgeLOO())[:90]])
def test_a_file_that_is_no_whole_pickle(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match="not a pickle, or is cut short"):
        lo.load(tmp_path / "file")


def test_stored_requests_get_methods_that_routing_has_gained(monkeypatch):
    from sklearn.utils import _metadata_requests as routing

    monkeypatch.setattr(routing, "SIMPLE_METHODS", [*routing.SIMPLE_METHODS, "fit_more"])
    requests = opened(HERE / "v1.joblib.xz")["fitted"]["routed"][0].get_metadata_routing()
    assert requests.fit.requests["sample_weight"] is True
    assert requests.fit_more.requests == {}
