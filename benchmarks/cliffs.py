"""Search for inputs on which a fast path is slower than a plain loop of scikit-learn's refits.

    python benchmarks/cliffs.py --seeds 0 2000 [--model ridge] [--question nested]

A seed draws a model, its steps, a question, the splits, and the data's rows, columns, targets,
classes, conditioning and sparsity. Both sides run on one core. The loop is timed on a few folds,
and multiplied by the fewest fits that the question needs. If leaveout is slower than that, a
question that needs more is also asked with method="refit". `Trial(seed)` rebuilds a trial.
"""

import argparse
import signal
import sys
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import count, islice
from math import comb
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import naive_bayes, svm
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import leaveout as lo

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import random_pipelines
from random_pipelines import DENSE, STAGES, Entry, pick

# A difference that nobody waits for is no cliff.
NOTICEABLE_SECONDS = 0.02
MOST_CELLS, MOST_FIT_SECONDS = 600_000, 0.25
ROWS, COLUMNS = (15, 5_000), (2, 3_000)
PERMUTATIONS = 19

ONE = {"targets"}
MODELS = random_pipelines.MODELS | {
    "linear svc": Entry(svm.LinearSVC(), {"C": [0.1, 1]}),
    "linear kernel svc": Entry(svm.SVC(kernel="linear"), {"C": [0.1, 1]}),
    "forest": Entry(RandomForestClassifier(20), {"max_depth": [None, 4]}),
    "forest for numbers": Entry(RandomForestRegressor(20), {"max_depth": [None, 4]}),
    "multinomial": Entry(naive_bayes.MultinomialNB(), {"alpha": [0.1, 1]}, {"positive"}),
    "tuned logistic": Entry(lm.LogisticRegressionCV(Cs=4, cv=3)),
    "tuned elastic net": Entry(lm.ElasticNetCV(alphas=20, cv=3), refuses=ONE),
    "pca and logistic": Entry(make_pipeline(PCA(2), lm.LogisticRegression()), {}, DENSE),
    "pca and votes": Entry(make_pipeline(PCA(2), KNeighborsClassifier()), {}, DENSE),
}

# Each takes independent normal columns.
DATA = {
    "plain": lambda X, rng: X,
    "correlated": lambda X, rng: X * 0.3 + X[:, :2] @ rng.normal(size=(2, X.shape[1])),
    "spectra": lambda X, rng: X.cumsum(1).cumsum(1) / X.shape[1] ** 1.5,
    "mixed units": lambda X, rng: X * 10 ** rng.uniform(-2, 4, X.shape[1]),
    "heavy tails": lambda X, rng: X / abs(rng.normal(size=(len(X), 1))),
    "small integers": lambda X, rng: X.round(),
    "repeated rows": lambda X, rng: X[rng.integers(len(X) // 2, size=len(X))],
    "copied columns": lambda X, rng: X[:, np.arange(X.shape[1]) % (1 + X.shape[1] // 2)],
    "rare levels": lambda X, rng: np.eye(X.shape[1])[rng.zipf(1.3, len(X)) % X.shape[1]],
    "mostly zeros": lambda X, rng: abs(X) * (rng.random(X.shape) < max(0.02, 3 / X.shape[1])),
}
SPARSE = ("rare levels", "mostly zeros")

# Each gives options for `loo`.
SPLITS = {
    "rows": lambda n, rng: {},
    "5 folds": lambda n, rng: {"cv": KFold(5, shuffle=True, random_state=0)},
    "groups of 3": lambda n, rng: {"groups": rng.permutation(n) // 3},
    "12 groups": lambda n, rng: {"groups": rng.permutation(n) % 12},
    "forward": lambda n, rng: {"cv": lo.Forward()},
    "buffered": lambda n, rng: {"cv": lo.Buffered(rng.random((n, 2)), n**-0.5)},
}
SPLIT_SHARES = [0.5, 0.15, 0.12, 0.11, 0.06, 0.06]


def pairs(folds, most):
    return folds + min(comb(folds, 2), most)


def grid_size(trial):
    return len(next(iter(trial.grid.values())))


# Each is the call, and the fewest fits that would answer it, given the number of folds.
QUESTIONS = {
    "loo": (lambda t: t.ask(lo.loo), lambda t, folds: folds),
    "error bar": (lambda t: t.ask(lo.loo).confidence_interval(), lambda t, folds: 2 * folds),
    "predictor": (lambda t: t.ask(lo.loo).predictor(), lambda t, folds: folds + 1),
    "auc": (lambda t: t.ask(lo.loo).score("auc"), lambda t, folds: pairs(folds, 2_000)),
    "tune": (lambda t: t.ask(lo.tune, t.grid), lambda t, folds: folds * grid_size(t)),
    "nested": (
        lambda t: t.ask(lo.tune, t.grid).nested(),
        lambda t, folds: pairs(folds, 10_000) * grid_size(t),
    ),
    "stability": (lambda t: t.ask(lo.stability), lambda t, folds: pairs(folds, 1_000)),
    "certify": (lambda t: lo.certify(t.model, t.X, t.y, **t.range), lambda t, folds: 2 * folds),
    "importance": (lambda t: t.ask(lo.importance), lambda t, folds: folds * (1 + t.X.shape[1])),
    "permutations": (
        lambda t: t.ask(lo.permutation_test, n_resamples=PERMUTATIONS),
        lambda t, folds: folds * (1 + PERMUTATIONS),
    ),
    "learning curve": (lambda t: t.ask(lo.learning_curve), lambda t, folds: 4 * folds),
    "intervals": (
        lambda t: lo.prediction_intervals(t.model, t.X, t.y, t.X[:10], n_jobs=1, **t.options),
        lambda t, folds: folds,
    ),
}
BY_ROW = ("stability", "certify")
NEED_MORE = QUESTIONS.keys() - {"loo", "tune", "intervals", *BY_ROW}


def log_uniform(rng, ends):
    return round(np.exp(rng.uniform(*np.log(ends))))


class Trial:
    def __init__(self, seed, model=None, question=None, splits=None):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        rng = self.rng
        self.name = model or list(MODELS)[seed % len(MODELS)]
        self.entry = MODELS[self.name]
        self.final = self.entry.drawn(rng)
        drawn = pick(rng, self._questions()) if rng.random() < 0.5 else "loo"
        self.question = question or drawn
        self.kind = pick(rng, list(DATA))
        self._draw_rows()
        self._draw_steps()
        drawn = rng.choice(list(SPLITS), p=SPLIT_SHARES)
        self.splits = splits or drawn
        no_partition = self.question == "intervals" and self.splits in ("forward", "buffered")
        self.splits = "rows" if self.question in BY_ROW or no_partition else self.splits
        self.options = SPLITS[self.splits](len(self.y), rng)
        name = self.model.steps[-1][0]
        settings = list(self.entry.settings.items())[:1]
        self.grid = {f"{name}__{key}": values for key, values in settings}
        self.range = {} if is_classifier(self.final) else {"y_range": (-10, 100)}

    def __str__(self):
        targets = (
            f"{self.y.max() + 1} classes" if is_classifier(self.final) else f"y {self.y.shape}"
        )
        about = [self.question, self.splits, self.kind, type(self.X).__name__, targets]
        model = " ".join(str([step for _, step in self.model.steps]).split())
        return f"seed {self.seed} {self.X.shape} ({', '.join(about)}): {model}"

    def ask(self, function, *grid, **more):
        return function(self.model, *grid, self.X, self.y, n_jobs=1, **self.options, **more)

    def _questions(self):
        ruled_out = {"intervals"} if is_classifier(self.final) else {"auc"}
        ruled_out |= set() if self.entry.settings else {"tune", "nested"}
        ruled_out |= set() if self.name in ("ridge", "votes", "neighbours") else {"certify"}
        return [question for question in QUESTIONS if question not in ruled_out]

    def _draw_rows(self):
        rng = self.rng
        n_rows = log_uniform(rng, ROWS)
        most = 40 if self.question == "importance" else min(COLUMNS[1], MOST_CELLS / n_rows)
        width = log_uniform(rng, (COLUMNS[0], most))
        X = DATA[self.kind](rng.normal(size=(n_rows, width)), rng)
        self.X = abs(X) if "positive" in self.entry.traits else X
        many = rng.random() < 0.3
        outputs = pick(rng, [3, min(12, n_rows // 5)]) if many else 1
        signal = X @ rng.normal(size=(width, outputs))
        y = np.arcsinh(signal / (signal.std(axis=0) + 1e-9))
        y += pick(rng, [0.1, 1]) * rng.normal(size=y.shape)
        if is_classifier(self.final):
            self.y = y[:, 0].argsort().argsort() * max(outputs, 2) // n_rows
        elif "counts" in self.entry.traits:
            self.y = rng.poisson(np.exp(y[:, 0] / 2))
        else:
            self.y = y if many and "targets" not in self.entry.refuses else y[:, 0]

    def _draw_steps(self):
        rng, steps = self.rng, []
        if self.kind in SPARSE and "dense" not in self.entry.traits and rng.random() < 0.5:
            self.X = sparse.csr_matrix(self.X)
        elif rng.random() < 0.15:
            self.X = np.where(rng.random(self.X.shape) < 0.05, np.nan, self.X)
            steps.append(SimpleImputer(strategy=pick(rng, ["mean", "median"])))
        refused = {"wide"} if self.X.shape[1] > 20 else set()
        refused |= {"dense"} if sparse.issparse(self.X) else set()
        refused |= {"targets"} if self.y.ndim > 1 else set()
        for stage, chance in {"varying": 0.15, "scaler": 0.55}.items():
            entries = [e for e in STAGES[stage].values() if not (e.traits | e.refuses) & refused]
            if entries and rng.random() < chance and "positive" not in self.entry.traits:
                usual = STAGES[stage].get("standard")
                entry = usual if usual in entries and rng.random() < 0.5 else pick(rng, entries)
                steps.append(entry.drawn(rng))
        self.model = make_pipeline(*steps, self.final)

    def folds(self):
        if "cv" in self.options:
            return list(self.options["cv"].split(self.X))
        groups = self.options.get("groups", np.arange(len(self.y)))
        return [(groups != group, groups == group) for group in range(groups.max() + 1)]


def seconds(work, most):
    """Infinite if the work is stopped, after `most` seconds."""

    def stop(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, stop)
    start = time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, most)
        work()
        return time.perf_counter() - start
    except KeyboardInterrupt:
        if time.perf_counter() - start < most:
            raise
        return np.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def loop_seconds(trial):
    folds = trial.folds()
    train, test = folds[len(folds) // 2]
    model = clone(trial.model)
    if getattr(trial.final, "max_iter", None) == -1:  # No signal stops libsvm.
        model[-1].set_params(max_iter=1_000_000)
    model = model if len(model) > 1 else model[0]

    def refit():
        clone(model).fit(trial.X[train], trial.y[train]).predict(trial.X[test])

    each = seconds(refit, MOST_FIT_SECONDS)
    if each < np.inf:
        each = min(each, seconds(refit, MOST_FIT_SECONDS))
    return each * QUESTIONS[trial.question][1](trial, len(folds))


def race(trial, patience):
    """The times of the loop and of leaveout, or None if there is no fast path to time."""
    try:
        loop = loop_seconds(trial)
    except (ValueError, TypeError, IndexError, np.linalg.LinAlgError):
        return None
    if loop == np.inf or lo.plan(trial.model, trial.X, trial.y, **trial.options).refits:
        return None

    def ask():
        QUESTIONS[trial.question][0](trial)

    ours = seconds(ask, patience)
    if loop < min(ours, patience):
        ours = min(ours, seconds(ask, patience))
    if loop < min(ours, patience) and trial.question in NEED_MORE:
        trial.options["method"] = "refit"
        loop = max(loop, seconds(ask, patience))
    return loop, ours


def load(name):
    """Compile and import outside the clock."""
    trials = (Trial(seed, name, "loo", "rows") for seed in count())
    for trial in islice((one for one in trials if np.prod(one.X.shape) < 2_000), 6):
        with suppress(ValueError):
            trial.ask(lo.loo)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 2000), metavar=("FIRST", "END"))
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--question", choices=QUESTIONS)
    parser.add_argument("--splits", choices=SPLITS)
    parser.add_argument("--patience", type=float, default=20, help="seconds for one call")
    options = parser.parse_args()
    found = defaultdict(list)
    for seed in options.only or range(*options.seeds):
        trial = Trial(seed, options.model, options.question, options.splits)
        if trial.name not in found:
            load(trial.name)
        outcomes = found[trial.name]
        try:
            times = race(trial, options.patience)
        except ValueError as error:
            print(f"refused  {trial}\n    {error}", flush=True)
            continue
        if times:
            loop, ours = times
            stopped = ours == np.inf and loop > options.patience
            cliff = ours > loop + NOTICEABLE_SECONDS and not stopped
            outcomes.append((min(loop, 1e9) / ours, cliff, stopped))
            if cliff or stopped or options.only:
                verdict = "cliff" if cliff else "stopped" if stopped else "fine"
                print(f"{verdict:<8} {ours:.2f} s against {loop:.2f} s, {trial}", flush=True)
    print(f"{'model':<20}{'trials':>8}{'cliffs':>8}{'stopped':>9}{'median gain':>13}")
    found["all"] = [outcome for outcomes in found.values() for outcome in outcomes]
    for name, outcomes in found.items():
        if outcomes:
            gains, cliffs, stopped = zip(*outcomes, strict=True)
            counts = f"{len(gains):>8,}{sum(cliffs):>8}{sum(stopped):>9}"
            print(f"{name:<20}{counts}{np.median(gains):>12.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
