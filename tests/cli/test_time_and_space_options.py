"""--time and --coordinates, against literal refits."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import haversine_distances

import leaveout as lo
from leaveout._cli import main

N = 90
OLS = "--target y --features x --model ols"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    day = rng.permutation(N)
    x, level = rng.normal(size=N), rng.normal(size=N).cumsum()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    places = {"Longitude": rng.uniform(0, 9, N), "lat": rng.uniform(50, 56, N)}
    return pd.DataFrame({"date": dates, "t": day, "x": x, "y": x + level[day], **places})


@pytest.fixture
def command(tmp_path, capsys):
    def run(frame, options, status=0):
        frame.to_csv(tmp_path / "t.csv", index=False, date_format="%d/%m/%Y")
        assert main([str(tmp_path / "t.csv"), *options.split(), "--json"]) == status
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return run


def refit_risk(frame, scored, trained):
    fits = (LinearRegression().fit(frame[["x"]][trained(i)], frame.y[trained(i)]) for i in scored)
    guesses = [fit.predict(frame[["x"]][i : i + 1])[0] for fit, i in zip(fits, scored, strict=True)]
    return np.mean((frame.y[scored] - guesses) ** 2)


@pytest.mark.parametrize("column", ["date", "t"])
def test_time_with_a_gap(frame, command, tmp_path, column):
    files = f"--rows {tmp_path}/rows.csv --report {tmp_path}/r.html"
    answer = command(frame, f"{OLS} --time {column} --gap 2 {files}")
    scored = np.flatnonzero(frame.t >= 22)
    expected = refit_risk(frame, scored, lambda i: frame.t < frame.t[i] - 2)
    assert answer["results"][0]["risk"] == pytest.approx(expected)
    series = frame.sort_values("t").y
    assert answer["last_known"]["risk"] == pytest.approx((series.diff(3)[22:] ** 2).mean())
    assert "last known value" in " ".join(answer["summary"])
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert rows.line.tolist() == (scored + 2).tolist()
    np.testing.assert_allclose(rows.observed, frame.y[scored])
    page = (tmp_path / "r.html").read_text()
    assert "The error over time" in page
    assert "--y-range" not in page  # It would be refused.


def test_an_identifier_names_the_series_of_a_panel(frame, command):
    panel = frame.sort_values("t").assign(t=np.arange(N) // 6, subject=list("abcdef") * 15)
    answer = command(panel, "--target y --drop date --model ridge --model knn --time t")
    changes = panel.groupby("subject").y.diff()[panel.t >= 4]
    assert answer["last_known"]["risk"] == pytest.approx((changes**2).mean())
    assert "held out together" not in " ".join(answer["summary"])


def test_the_last_known_value_of_a_new_series_and_of_classes():
    cv = lo.Forward([0, 0, 1, 1, 1, 2], start=1)
    found = lo.last_known([1, 3, 10, 20, 30, 40], cv=cv, groups=list("abacbc"))
    assert found.predictions.tolist() == [1, 2, 3, 20]
    assert lo.last_known(list("xxyyxy"), cv=cv).predictions.tolist() == list("xxxy")
    with pytest.raises(ValueError, match="goes forward in time"):
        lo.last_known(np.arange(9), cv=3)


def test_a_buffer_is_in_kilometres_on_the_globe_and_otherwise_in_the_columns_units(frame, command):
    apart = 6371.0088 * haversine_distances(np.radians(frame[["lat", "Longitude"]]))
    answer = command(frame, f"{OLS} --coordinates longitude lat --buffer 150")
    expected = refit_risk(frame, range(N), lambda i: apart[i] > 150)
    assert answer["results"][0]["risk"] == pytest.approx(expected)
    plane = frame.rename(columns={"Longitude": "east", "lat": "north"})
    answer = command(plane, f"{OLS} --coordinates east north --buffer 2")
    east, north = plane.east, plane.north
    expected = refit_risk(plane, range(N), lambda i: np.hypot(east - east[i], north - north[i]) > 2)
    assert answer["results"][0]["risk"] == pytest.approx(expected)


def test_serial_errors_bring_the_forward_figure_into_the_headline(frame, command):
    options = "--target y --features x --features date --model ridge"
    answer, timed = command(frame, options), command(frame, f"{options} --time date")
    assert answer["forward"]["risk"] == pytest.approx(timed["results"][0]["risk"])
    assert "As a forecast" in answer["summary"][1]
    assert command(frame.assign(y=frame.x + frame.lat), options)["forward"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time holed", 'time column "holed" has no value on line 9'),
        ("--coordinates lat holed --buffer 1", 'coordinate column "holed" has no value on line 9'),
        ("--time word", "must hold numbers, or dates"),
        ("--time y", "must be different columns"),
        ("--time t --gap 500", "nothing to train on for line "),
        ("--coordinates t lat --buffer 500", "nothing to train on for lines 2, 3, 4"),
        ("--gap 1", "--gap needs --time"),
        ("--buffer 1", "go together"),
        ("--time t --folds 3", "Pass one"),
        ("--time t --y-range -99 99", "needs independent rows"),
    ],
)
def test_mistakes_are_named(frame, command, options, message):
    frame = frame.assign(holed=frame.t.mask(frame.index == 7), word=list("pq") * (N // 2))
    assert message in command(frame, f"{OLS} {options}", status=2)
