"""Coverage of the error bar under forward and buffered splits.

The truth is the mean risk of the fits that were scored, each on new draws of the process. Ridge is
linear and the features have unit variance, so a fit's risk follows from its coefficients.
"""

import argparse

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

import leaveout as lo

SLOPES = np.array([1.0, -0.5, 0.0])


def autoregressive(rng, rho, *shape):
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=0)


def series(rho, n_rows, cv=None):
    def draw(rng):
        X, noise = autoregressive(rng, rho, n_rows, 3), autoregressive(rng, rho, n_rows)
        return X, noise, {"cv": cv or lo.Forward()}

    return draw


def panel(rho, n_series, n_times, own, common):
    """A share `own` of the noise is each series' level, and `common` is shared at each time."""

    def draw(rng):
        noise = np.sqrt(1 - own - common) * autoregressive(rng, rho, n_times, n_series)
        noise += np.sqrt(own) * rng.normal(size=n_series)
        noise += np.sqrt(common) * autoregressive(rng, rho, n_times, 1)
        times, names = np.indices(noise.shape).reshape(2, -1)
        X = autoregressive(rng, rho, n_times, n_series, 3).reshape(-1, 3)
        return X, noise.ravel(), {"cv": lo.Forward(times), "groups": names}

    return draw


def field(length, n_rows, radius):
    """Gaussian fields on the unit square, whose correlation falls to 0.6 at `length`."""
    places = np.random.default_rng(0).random((n_rows, 2))
    covariance = 0.8 * np.exp(-cdist(places, places, "sqeuclidean") / (2 * length**2))
    root = np.linalg.cholesky(covariance + 0.2 * np.eye(n_rows))

    def draw(rng):
        values = root @ rng.normal(size=(n_rows, 4))
        return values[:, :3], values[:, 3], {"cv": lo.Buffered(places, radius)}

    return draw


CELLS = {
    **{f"AR({rho}), {n} rows": series(rho, n) for rho in (0, 0.5, 0.8) for n in (60, 200, 1000)},
    "AR(0.8), 300 rows, TimeSeriesSplit": series(0.8, 300, TimeSeriesSplit()),
    "Panel, 20 series x 20, own levels": panel(0.5, 20, 20, 0.5, 0),
    "Panel, 20 series x 20, common shocks": panel(0.5, 20, 20, 0, 0.5),
    "Panel, 5 series x 80, both": panel(0.8, 5, 80, 0.3, 0.3),
    "Panel, 60 series x 6, both": panel(0.5, 60, 6, 0.3, 0.2),
    "Field of length 0.05, 300 rows, radius 0.1": field(0.05, 300, 0.1),
    "Field of length 0.1, 100 rows, radius 0.2": field(0.1, 100, 0.2),
    "Field of length 0.1, 600 rows, radius 0.1": field(0.1, 600, 0.1),
    "Field of length 0.2, 300 rows, radius 0.3": field(0.2, 300, 0.3),
}


def trial(draw, seed):
    """Whether our interval and the usual one hold the truth, our width, and any note of drift."""
    X, noise, options = draw(np.random.default_rng(seed))
    y = X @ SLOPES + noise
    result = lo.loo(Ridge(), X, y, n_jobs=1, **options)
    rows, penalty = np.column_stack([X, np.ones(len(y))]), np.diag([1.0, 1, 1, 0])
    risks, sizes = [], []
    for train, test in options["cv"].split(X):
        own = rows[train]
        fit = np.linalg.solve(own.T @ own + penalty, own.T @ y[train])
        risks.append(1 + np.sum((fit - np.r_[SLOPES, 0]) ** 2))
        sizes.append(len(test))
    truth, (low, high) = np.average(risks, weights=sizes), result.confidence_interval()
    usual = 1.96 * result.losses.std(ddof=1) / np.sqrt(len(result.losses))
    drifts = any(note.code == "drift" for note in result.notes)
    return low <= truth <= high, abs(result.risk - truth) <= usual, (high - low) / truth, drifts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    print("| Process | Covers | Usual interval | Width over the risk | False `drift` |")
    print("|---|---|---|---|---|")
    for name, draw in CELLS.items():
        if arguments.only in name:
            trials = np.array([trial(draw, seed) for seed in range(arguments.draws)])
            covers, usual, _, drifts = trials.mean(axis=0)
            width = np.median(trials[:, 2])
            print(
                f"| {name} | {covers:.0%} | {usual:.0%} | {width:.2f} | {drifts:.0%} |", flush=True
            )


if __name__ == "__main__":
    main()
