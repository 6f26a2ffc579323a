"""The options that change the question, and the answer's further parts."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._cli import main, run

N = 60
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["a", "b", "noise"])
SIGNAL = X["a"] + X["b"] / 2
PRICE = np.exp(12 + SIGNAL / 4 + rng.normal(0, 0.05, N))
RISK = SIGNAL + rng.normal(0, 0.7, N)
ILL = np.where(RISK.rank() > N - 9, "ill", "well")


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Run on a frame, and give the JSON, with the names that its printed code defines."""
    monkeypatch.chdir(tmp_path)
    analyse = run.analyse

    def command(frame, options, code=False):
        kept = []
        monkeypatch.setattr(run, "analyse", lambda given: kept.append(analyse(given)) or kept[0])
        frame.to_csv("t.csv", index=False)
        if main(["t.csv", "--target", "y", "--json", *options.split()]):
            return capsys.readouterr().err
        found = json.loads(capsys.readouterr().out) | {"code": kept[0].code, "names": {}}
        if code:
            exec(kept[0].code, found["names"])
            capsys.readouterr()
        return found

    return command


def loo_errors(model, X, y):
    return cross_val_predict(model, X.to_numpy(), y, cv=LeaveOneOut()) - y


def test_a_log_target_has_errors_in_its_own_units(command):
    found = command(X.assign(y=PRICE), "--model ols,ridge --log-target", code=True)
    logged = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)
    ols, ridge = found["results"]
    assert ols["risk"] == pytest.approx(np.mean(loo_errors(logged, X, PRICE) ** 2))
    assert ridge["risk"] == found["names"]["ridge"].risk == pytest.approx(ols["risk"], rel=0.1)
    assert (ols["method"], ridge["method"], ridge["tuned"]) == ("exact", "exact", ["alpha"])


def test_a_log_target_is_not_linear_for_the_guarantee(command):
    found = command(X.assign(y=PRICE), "--model ridge --log-target --y-range 0 1e6 --seed 1")
    assert found["guarantee"]["method"] == "averaged"
    assert found["guarantee"]["high"] > found["results"][0]["risk"]


def test_defaults_that_did_not_run_count_against_the_guarantee(command):
    found = command(X[:24].assign(y=SIGNAL), "--y-range -9 9 --drop noise")
    # Ridge, knn, the forest, the baseline, and pls, which a wider table would have had.
    assert "confidence_level=0.99," in found["code"].replace(")", ",")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (SIGNAL, "--log-target", "on line 3, and --log-target needs values above zero"),
        (SIGNAL, "--score auc --task regression", "The score auc does not suit regression"),
        (SIGNAL, "--positive 1", "--positive names a class"),
        (SIGNAL, "--permutations 0", "at least 1"),
        (ILL, "--positive sick", 'no class "sick"'),
        (ILL, "--score brier --model svm", "needs probabilities"),
    ],
)
def test_options_that_do_not_suit_the_target(command, y, options, message):
    y = np.r_[1, -1, y[2:]] if y is SIGNAL else y
    assert message in command(X.assign(y=y), options)


def test_pls_joins_the_defaults_on_a_wide_table(command):
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(15, 20))).add_prefix("nm")
    found = command(wide.assign(y=wide["nm0"] + wide["nm1"]), "--param trees=3")
    assert [one["model"] for one in found["results"]][-2:] == ["forest", "pls"]


def test_probabilities_are_tuned_by_the_brier_score_and_judged_by_the_error_rate(command):
    few, y = X[:14], np.where(RISK[:14] > 0, "up", "down")
    (found,) = command(few.assign(y=y), "--model knn --param k=1,3,5,7")["results"]

    def brier(model, X, y):
        return -((model.predict_proba(X)[0, 1] - (y[0] == "up")) ** 2)

    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [1, 3, 5, 7]}
    (smooth,) = lo.tune(model, grid, few, y, loss="brier").best_params.values()
    (stepped,) = lo.tune(model, grid, few, y).best_params.values()
    assert found["params"]["n_neighbors"] == smooth != stepped
    search = GridSearchCV(model, grid, scoring=brier, cv=LeaveOneOut())
    predicted = cross_val_predict(search, few.to_numpy(), y, cv=LeaveOneOut())
    assert (found["loss"], found["mean_loss"]) == (
        "zero_one",
        pytest.approx(np.mean(predicted != y)),
    )


def test_a_score_ranks_the_models(command):
    options = "--model logistic,bayes --param C=0.01"
    frame = X.assign(y=np.where(RISK.rank() > N - 4, "ill", "well"))
    found = command(frame, f"{options} --score auc", code=True)
    aucs = {name: found["names"][name].score("auc") for name in ("logistic", "bayes")}
    assert {one["model"]: one["score"]["estimate"] for one in found["results"]} == pytest.approx(
        aucs
    )
    assert found["best"] == max(aucs, key=aucs.get)
    assert f"its AUC on new rows is about {max(aucs.values()):.3f}" in found["summary"][0]
    # So strong a penalty never calls the rare class, which no error rate holds against it.
    assert command(frame, options)["best"] == "logistic"
    assert command(X.assign(y=ILL), f"{options} --score sensitivity")["best"] == "bayes"


def test_the_last_known_value_has_no_auc(command):
    frame, options = X.assign(y=RISK > 0, day=range(N)), "--model bayes --time day --score"
    assert command(frame, f"{options} auc")["last_known"] is None
    assert command(frame, f"{options} f1")["last_known"]["score"]["estimate"] > 0


def test_a_rare_class_and_the_rows_with_their_ids(command):
    ids = [f"00{i}" for i in range(N)]
    options = "--model logistic --param C=1 --rows rows.csv"
    found = command(X.assign(y=ILL, sample_id=ids), options, code=True)
    rows = pd.read_csv("rows.csv", dtype={"sample_id": str})
    assert list(rows["sample_id"]) == ids
    assert ((rows["probability_ill"] > 0.5) == (rows["prediction"] == "ill")).all()
    missed = ((rows["observed"] == "ill") & (rows["prediction"] != "ill")).sum()
    assert missed > 0 and f"misses {missed} of its 9 rows" in found["summary"][1]
    assert found["positive"] == "ill"
    assert found["scores"]["sensitivity"]["estimate"] == pytest.approx(1 - missed / 9, abs=0.06)
    for name in ("sensitivity", "specificity", "auc"):
        low, high = found["names"][f"{name}_interval"]
        assert found["scores"][name] == {"estimate": found["names"][name], "low": low, "high": high}


def test_columns_rows_and_chance_in_the_targets_units(command):
    options = "--model ols --permutations 39 --report r.html"
    found = command(X.assign(y=PRICE.map("{:.0f} kr".format)), options, code=True)
    y = PRICE.round()
    full, less = (
        np.mean(loo_errors(LinearRegression(), X[list(c)], y) ** 2) for c in (X, ["b", "noise"])
    )
    first, *_, last = found["importance"]["columns"]
    assert (first["column"], last["column"], found["importance"]["unit"]) == ("a", "noise", "kr")
    assert first["estimate"] == pytest.approx(less**0.5 - full**0.5)
    assert '"a"' in found["importance"]["summary"][0]
    assert "noise" not in found["importance"]["summary"][0]
    assert found["scores"]["r2"]["estimate"] == pytest.approx(1 - full / y.var(ddof=0))
    assert found["more_rows"]["curve"][-1]["risk"] == pytest.approx(full)
    assert found["chance"]["pvalue"] == found["names"]["chance"].pvalue == 1 / 40
    assert not re.search(r"\d+(,\d{3}){2}|\de\+0", Path("r.html").read_text(encoding="utf-8"))


def test_only_what_could_change_a_decision_is_a_warning(command):
    smoker = np.resize(["Y", "yes", "N", "no", "no"], N)
    habit = np.resize(["non-smoker", "non smoker", "n", "f"], N)
    frame = X.assign(y=RISK, smoker=smoker, habit=habit, ZipCode=98100 + np.arange(N) % 7)
    found = command(frame, "--model ridge --param alpha=1e3,1e4")
    spelt, spaced, postcode = found["warnings"]
    assert '"Y" and "yes"; "N" and "no"' in spelt
    assert '"non smoker" and "non-smoker".' in spaced
    assert '--category "ZipCode"' in postcode
    assert "grid_edge" in [note["code"] for note in found["results"][0]["notes"]]
    assert any("wider grid" in detail for detail in found["details"])


def test_notes_have_no_figures_in_squared_units(command):
    noise = np.random.default_rng(0).normal(size=200) * np.geomspace(1e3, 1e5, 200)
    frame = pd.DataFrame({"day": range(200), "y": noise})
    timed = command(frame, "--model ols --time day")
    bounded = command(frame, "--model ols --y-range -1e6 1e6")
    for found, words in [(timed, "rises over time"), (bounded, "no better than")]:
        (warning,) = [text for text in found["warnings"] if words in text]
        assert not re.search(r"\d", warning)


def test_a_dropped_identifier_is_named_in_the_headline(command):
    frame = X.assign(y=RISK, patient=np.arange(N) // 3)
    assert "not kept together" in command(frame, "--model ols --drop patient")["summary"][1]
    assert "together" not in str(command(frame, "--model ols --drop noise --category patient"))


def test_errors_are_alike_in_a_series_but_not_in_a_file_sorted_by_a_known_category(command):
    def warned(frame, models):
        return "are alike" in " ".join(command(frame, f"--model {models}")["warnings"])

    kind = np.arange(N) // 20
    assert not warned(X.assign(y=RISK + 9 * kind, kind=np.array([*"pqr"])[kind]), "baseline,ols")
    walk = np.random.default_rng(0).normal(size=N).cumsum()
    assert warned(X.assign(y=walk), "baseline,ols")
    assert warned(X.assign(y=walk), "baseline")
    # The best model hides the dependence, by leaning on the neighbouring days.
    assert warned(pd.DataFrame({"day": range(N), "y": walk}), "baseline,ols,knn")


def test_what_befalls_a_part_of_the_file_is_no_remark_about_the_file(command):
    found = command(X.assign(y=RISK, rare=X["a"].where(X.index < 3)), "--model ols --report r.html")
    assert found["more_rows"] and found["remarks"] == []


def test_no_model_is_called_the_best_behind_a_baseline(command):
    frame = X.assign(y=np.random.default_rng(0).normal(size=N).cumsum(), day=range(N))
    found = command(frame, "--features a --model ols,ridge --time day")
    assert found["last_known"]["risk"] < min(one["risk"] for one in found["results"])
    assert "best" not in found["summary"][0]
