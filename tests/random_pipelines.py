"""Random pipelines, containers and awkward data, checked against scikit-learn's own refits.

A seed gives one trial. A new model, step, container or hazard is one line of its table. Each entry
may bring `traits` to a trial, and may refuse to meet some.
"""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from oracle import fit_without, in_batches, on_strict_device
from scipy import sparse
from scipy.linalg import LinAlgWarning
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold, ParameterGrid, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

import leaveout as lo
from leaveout._data.stream import Stream

CHECKED_SPLITS = 6
DECLINED = ("that tie", "constant column", "another kernel", "rounds to float32")
SIZES = {12: 0.2, 30: 0.4, 90: 0.25, 700: 0.12, 6000: 0.03}


@dataclass
class Entry:
    """`make` is an estimator, whose `settings` are drawn from lists, or else a function.

    The traits that matter to a new entry: "loaded" (it needs all rows in memory), "dense", "gaps",
    "wide", "large", "weights", "counts" and "targets" (several).
    """

    make: Callable
    settings: dict = field(default_factory=dict)
    traits: set = field(default_factory=set)
    refuses: set = field(default_factory=set)
    # What makes scikit-learn's solver converge, and how near the two answers must then be.
    converged: dict = field(default_factory=dict)
    tolerance: float = 1e-8

    def drawn(self, rng):
        return clone(self.make).set_params(**pick(rng, ParameterGrid(self.settings)))


def pick(rng, options):
    return options[int(rng.integers(len(options)))]


BOTH = [True, False]
LOADED, DENSE, GAPS, LARGE = {"loaded"}, {"dense"}, {"gaps"}, {"large"}
WHOLE = LOADED | DENSE
AWKWARD = {"awkward"}  # A few rows may be refitted.
VARIED = WHOLE | AWKWARD | {"varied"}  # Ties, constant columns and kernels may mean refits.
WILD = {"wild"}  # RidgeCV loses the digits that its own choice needs.
LEVELS = {"levels"}  # Under L1, a level that a fold has not seen has no one prediction.
SIMPLE = {"large", "targets"}
RIDGE = {"alpha": [1e-3, 1, 300], "fit_intercept": BOTH}
SPARSITY = {"alpha": [0.02, 0.3], "fit_intercept": BOTH, "positive": [False, False, True]}
BALANCE = {"class_weight": [None, "balanced"]}
LOGISTIC = {"C": [0.01, 1, 30], "fit_intercept": BOTH} | BALANCE
KERNELS = {"kernel": ["rbf", "linear", "laplacian"], "alpha": [0.1, 1]}
PROCESS = GaussianProcessRegressor(RBF(2.0), alpha=0.1, optimizer=None)
CUBED = TransformedTargetRegressor(lm.Ridge(tol=1e-14), func=np.cbrt, inverse_func=lambda y: y**3)
COMPONENTS = make_pipeline(PCA(svd_solver="full"), lm.Ridge())
SHRUNK = LinearDiscriminantAnalysis(solver="eigen")
TUNED_LASSO = lm.LassoCV(alphas=5, eps=0.02, cv=2)
L1 = lm.LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
CONSTANT = SimpleImputer(strategy="constant", fill_value=2)
NEIGHBOURS = {
    "n_neighbors": [1, 4],
    "weights": ["uniform", "distance"],
    "metric": ["euclidean", "manhattan", "cosine"],
}
SVD = {"converged": {"solver": "svd"}}
NEWTON = {"converged": {"solver": "newton-cholesky", "tol": 1e-13}, "tolerance": 1e-5}
FEW_SPLITS = SIMPLE | {"two splits"}  # On many rows they are left to libsvm.
LIBSVM = {"converged": {"tol": 1e-7, "max_iter": 10**6}, "tolerance": 1e-4}
LIBLINEAR = {"converged": {"tol": 1e-9, "max_iter": 300}, "tolerance": 1e-4}
DESCENT = {"converged": {"tol": 1e-14, "max_iter": 30_000}, "tolerance": 1e-5}

MODELS = {
    "ridge": Entry(lm.Ridge(), RIDGE, **SVD),
    "least squares": Entry(lm.LinearRegression(), {"fit_intercept": BOTH}),
    "ridge classifier": Entry(lm.RidgeClassifier(), RIDGE | BALANCE, LOADED, **SVD),
    "kernel": Entry(KernelRidge(), KERNELS, LOADED, LARGE),
    "process": Entry(PROCESS, {"normalize_y": BOTH}, WHOLE, {"large", "weights"}),
    "neighbours": Entry(KNeighborsRegressor(), NEIGHBOURS, tolerance=1e-7),
    "votes": Entry(KNeighborsClassifier(), NEIGHBOURS, tolerance=1e-7),
    "logistic": Entry(lm.LogisticRegression(), LOGISTIC, LOADED, LARGE, **NEWTON),
    "poisson": Entry(lm.PoissonRegressor(), RIDGE, {"loaded", "counts"}, SIMPLE, **NEWTON),
    "lasso": Entry(lm.Lasso(), SPARSITY, LOADED, SIMPLE, **DESCENT),
    "elastic net": Entry(lm.ElasticNet(), SPARSITY, LOADED, SIMPLE, **DESCENT),
    "naive Bayes": Entry(GaussianNB(), {"var_smoothing": [1e-9, 1e-2]}, WHOLE, tolerance=1e-7),
    "bernoulli": Entry(BernoulliNB(), {"binarize": [0.1, 0.6]}, WHOLE, {"single"}),
    "pls": Entry(PLSRegression(), {"n_components": [1, 2], "scale": BOTH}, WHOLE, {"weights"}),
    "pca": Entry(
        COMPONENTS, {"pca__n_components": [1, 0.8], "pca__whiten": BOTH}, WHOLE, {"weights"}
    ),
    "lda": Entry(LinearDiscriminantAnalysis(), {}, WHOLE, {"weights", "wide"}),
    "shrunk lda": Entry(SHRUNK, {"shrinkage": [0.2, "auto"]}, WHOLE, {"weights"}),
    "qda": Entry(QuadraticDiscriminantAnalysis(reg_param=0.1), {}, WHOLE, {"weights", "wide"}),
    "svc": Entry(SVC(), {"C": [1, 5], "gamma": ["scale", 0.2]}, LOADED, FEW_SPLITS, **LIBSVM),
    "svr": Entry(SVR(), {"C": [0.3, 5], "gamma": ["scale", "auto"]}, LOADED, FEW_SPLITS, **LIBSVM),
    "transformed": Entry(CUBED, {"regressor__alpha": [0.1, 30]}, LOADED),
    "tuned ridge": Entry(lm.RidgeCV(), {"fit_intercept": BOTH}, WHOLE, SIMPLE | WILD),
    "tuned lasso": Entry(TUNED_LASSO, {"positive": BOTH}, WHOLE, SIMPLE | {"wide"}, **DESCENT),
    "l1 logistic": Entry(L1, LOGISTIC, WHOLE, LARGE | LEVELS, **LIBLINEAR),
    "mean": Entry(DummyRegressor()),
    "prior": Entry(DummyClassifier()),
}

# A pipeline has at most one step from each stage, in this order. Data with gaps gets an imputer.
STAGES = {
    "row-wise": {
        "polynomial": Entry(pre.PolynomialFeatures(), {}, AWKWARD, {"gaps", "wide"}),
        "normalizer": Entry(pre.Normalizer(), {"norm": ["l1", "l2"]}, refuses=GAPS),
        "binarizer": Entry(pre.Binarizer(), {"threshold": [0.0, 0.7]}, AWKWARD, GAPS),
    },
    "imputer": {
        "mean": Entry(SimpleImputer(), {"keep_empty_features": BOTH}, DENSE),
        "constant": Entry(CONSTANT, {}, WHOLE),
        "kept constant": Entry(CONSTANT, {"keep_empty_features": [True]}, DENSE),
        "median": Entry(SimpleImputer(strategy="median"), {"add_indicator": BOTH}, WHOLE),
        "indicator": Entry(SimpleImputer(add_indicator=True), {}, WHOLE),
        "mode": Entry(SimpleImputer(strategy="most_frequent"), {}, WHOLE, LARGE),
    },
    "varying": {
        "k best": Entry(SelectKBest(f_regression), {"k": [1, 2]}, VARIED, {"targets", "large"}),
        "variance": Entry(VarianceThreshold(), {"threshold": [0.0, 0.01]}, VARIED),
        "splines": Entry(pre.SplineTransformer(3, 2), {}, VARIED, {"wide", "large"}),
        "function": Entry(pre.FunctionTransformer(np.arcsinh), {}, VARIED, LARGE),
    },
    "scaler": {
        "standard": Entry(pre.StandardScaler(), {"with_std": [True, True, False]}, DENSE),
        "uncentred": Entry(pre.StandardScaler(with_mean=False)),
        "min-max": Entry(pre.MinMaxScaler(), {"feature_range": [(0, 1), (-1, 3)]}, WHOLE),
        "robust": Entry(pre.RobustScaler(), {"with_centering": BOTH}, WHOLE),
        "max-abs": Entry(pre.MaxAbsScaler(), {}, LOADED),
    },
}
ONE_HOT = pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
ENCODERS = {
    "one-hot": Entry(ONE_HOT, {}, DENSE | LEVELS),
    "sparse one-hot": Entry(pre.OneHotEncoder(handle_unknown="ignore"), {}, DENSE | LEVELS),
    "dropping": Entry(ONE_HOT, {"drop": ["first", "if_binary"]}, WHOLE | LEVELS),
}

# Each takes the rows as a float64 array, and as a frame whose categories are text.
NO_NA = {"text gaps"}  # scikit-learn's encoder does not take pd.NA.
CONTAINERS = {
    "array": Entry(lambda X, _: X),
    "column-major": Entry(lambda X, _: np.asfortranarray(X)),
    "strided": Entry(lambda X, _: np.repeat(X[::-1], 2, axis=1)[::-1, ::2]),
    "float32": Entry(lambda X, _: X.astype(np.float32), {}, {"single"}),
    "integers": Entry(lambda X, _: X.astype(np.int64), {}, {"rounded"}, GAPS | NO_NA),
    "lists": Entry(lambda X, _: X.tolist()),
    "masked": Entry(lambda X, _: masked(X)),
    "csr_array": Entry(lambda X, _: sparse.csr_array(X), {}, {"zeros"}, DENSE),
    "csr_matrix": Entry(lambda X, _: sparse.csr_matrix(X), {}, {"zeros"}, DENSE),
    "csc_array": Entry(lambda X, _: sparse.csc_array(X), {}, {"zeros"}, DENSE),
    "coo_matrix": Entry(lambda X, _: sparse.coo_matrix(X), {}, {"zeros"}, DENSE),
    "pandas": Entry(lambda _, frame: frame),
    "categorical": Entry(lambda _, frame: frame.astype({k: "category" for k in frame if k == "k"})),
    "nullable": Entry(lambda _, frame: frame.convert_dtypes(), refuses=NO_NA),
    "arrow": Entry(lambda _, frame: frame.convert_dtypes(dtype_backend="pyarrow"), refuses=NO_NA),
    "polars": Entry(lambda _, frame: pl.from_pandas(frame)),
    "memmap": Entry(lambda X, _: mapped(X)),
    "device": Entry(lambda X, _: on_strict_device(X)),
    "stream": Entry(lambda _, frame: in_batches(frame, len(frame) // 5 + 1), refuses=LOADED),
    "dask array": Entry(lambda X, _: da.from_array(masked(X), (len(X) - 2, 2)), refuses=LOADED),
    "dask frame": Entry(lambda _, frame: dd.from_pandas(frame, 2, sort=False), refuses=LOADED),
}

# Each changes X or y in place. The folds of rows 0 and 1 are always checked.
HAZARDS = {
    "wild cell": Entry(lambda X, y, rng: X[:1, 0].fill(pick(rng, [-1e3, 1e4, 1e6, 1e9])), {}, WILD),
    "wild row": Entry(lambda X, y, rng: np.multiply(X[0], pick(rng, [30, 1e4]), out=X[0])),
    "wild target": Entry(lambda X, y, rng: y[:1].fill(1e5), {}, {"numbers"}),
    "rare class": Entry(
        lambda X, y, rng: y[: pick(rng, [1, 2])].fill(y.max() + 1), {}, {"classes"}
    ),
    "rare amounts": Entry(lambda X, y, rng: np.copyto(X[:, 0], rare_amounts(len(X), rng))),
    "offset": Entry(lambda X, y, rng: np.add(X[:, -1], 1e5, out=X[:, -1])),
    "tiny units": Entry(lambda X, y, rng: np.multiply(X[:, -1], 1e-5, out=X[:, -1])),
    "constant column": Entry(lambda X, y, rng: X[:, -1].fill(pick(rng, [0, 3]))),
    "copied column": Entry(lambda X, y, rng: np.copyto(X[:, -1], X[:, 0])),
    "copied rows": Entry(lambda X, y, rng: np.copyto(X[1:4], X[0])),
    "column of one row": Entry(lambda X, y, rng: X[1:, -1].fill(np.nan), {}, GAPS),
}

# Each gives options for `loo`.
SPLITS = {
    "rows": Entry(lambda n, rng: {}),
    "rows again": Entry(lambda n, rng: {}),
    "few groups": Entry(lambda n, rng: {"groups": rng.permutation(n) % 5}),
    "small groups": Entry(lambda n, rng: {"groups": rng.permutation(n) % (n // 2)}),
    "k folds": Entry(lambda n, rng: {"cv": KFold(4, shuffle=True, random_state=n)}),
    "repeats": Entry(
        lambda n, rng: {"cv": ShuffleSplit(4, test_size=3, train_size=n - 4, random_state=n)}
    ),
    "forward": Entry(
        lambda n, rng: {"cv": TimeSeriesSplit(2, test_size=2, gap=1)}, traits={"two splits"}
    ),
}


def rare_amounts(n_rows, rng):
    return np.r_[5e4, pick(rng, [0, 3]), np.zeros(n_rows - 2)]


def masked(X):
    return np.ma.array(np.nan_to_num(X, nan=-999), mask=np.isnan(X))


def mapped(X):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        np.save(Path(folder, "X.npy"), X)
        return np.load(Path(folder, "X.npy"), mmap_mode="r")


class Trial:
    """`X` is the float64 array that scikit-learn gets, and `given` what leaveout gets."""

    def __init__(self, seed, model=None):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        model = model or list(MODELS)[seed % len(MODELS)]
        self.entry, self.final = MODELS[model], MODELS[model].drawn(self.rng)
        self.names, self.traits = [model], set(self.entry.traits)
        self.classifier = is_classifier(self.final)
        self.refused = self.entry.refuses | (
            {"numbers", "targets"} if self.classifier else {"classes"}
        )
        self.container = self._take(CONTAINERS)
        n_rows = int(self.rng.choice(list(SIZES), p=list(SIZES.values())))
        n_rows = n_rows if n_rows < 1000 or self._chance(1, "large") else 30
        width = n_rows + 5 if n_rows <= 30 and self._chance(0.2, "wide") else pick(self.rng, [2, 5])
        self.hazards = list(filter(None, [self._take(HAZARDS, 0.6), self._take(HAZARDS, 0.2)]))
        self.model = self._pipeline(width)
        self._draw_rows(n_rows, width)
        self._draw_splits(n_rows)
        self.given = self.wrapped(self.X)

    def wrapped(self, X):
        frame = pd.DataFrame(X, self.rng.permutation(len(X)), copy=True).add_prefix("x")
        if self.encoder:
            frame["k"] = frame.pop(frame.columns[-1]).map(dict(enumerate("abcde")))
        return self.container.make(X.copy(), frame)

    def __str__(self):
        about = ", ".join([*self.names, *sorted(self.traits), *self.options])
        return f"seed {self.seed} {self.X.shape} ({about}): {' '.join(str(self.model).split())}"

    def _chance(self, chance, trait):
        if happens := self.rng.random() < chance and trait not in self.refused:
            self.traits.add(trait)
        return happens

    def _take(self, table, chance=1):
        """A random entry that goes with those taken so far, or None."""
        names = [
            name
            for name, entry in table.items()
            if not entry.traits & self.refused and not entry.refuses & self.traits
            if "gaps" not in entry.traits or "dense" not in self.refused
        ]
        if not names or self.rng.random() >= chance:
            return None
        self.names.append(name := pick(self.rng, names))
        self.traits |= table[name].traits
        self.refused |= table[name].refuses
        return table[name]

    def _pipeline(self, width):
        rng = self.rng
        gaps = ("dense" not in self.refused and self._chance(0.35, "gaps")) or "gaps" in self.traits
        chances = {"imputer": 1 if gaps else 0.1, "scaler": 0.65}
        entries = [self._take(table, chances.get(stage, 0.25)) for stage, table in STAGES.items()]
        steps = [entry.drawn(rng) for entry in entries if entry]
        self.imputes = not entries[0] and entries[1] and GAPS.isdisjoint(self.refused)
        self.encoder = self._take(ENCODERS, 0.25)
        if self.encoder:
            # The encoder's columns go through the later steps, or round them.
            ahead = max(len(steps) - (entries[-1] is not None and rng.random() < 0.4), 0)
            numbers = make_pipeline(*steps[:ahead]) if ahead else "passthrough"
            columns = (numbers, list(range(width))), (self.encoder.drawn(rng), [width])
            steps = [make_column_transformer(*columns, sparse_threshold=0), *steps[ahead:]]
        return make_pipeline(*steps, self.final)

    def _draw_rows(self, n_rows, width):
        rng = self.rng
        X = rng.normal(size=(n_rows, width)) * rng.uniform(0.5, 2, width) + rng.normal(size=width)
        if "zeros" in self.traits:
            X *= rng.random(X.shape) < 0.7
        y = X[:, :2] @ rng.normal(size=2) / 2 + rng.normal(size=n_rows)
        if self.classifier:
            y = y.argsort().argsort() * pick(rng, [2, 3]) // n_rows
        elif "counts" in self.traits:
            y = rng.poisson(np.exp(y.clip(-2, 2))) + 0.0
        elif self._chance(0.15, "targets"):
            y = np.column_stack([y, rng.normal(size=n_rows)])
        if "gaps" in self.traits:
            X[2:, :2][rng.random((n_rows - 2, 2)) < 0.15] = np.nan
        for hazard in self.hazards:
            hazard.make(X, y, rng)
        X = np.round(3 * X) if "rounded" in self.traits else X
        X = X.astype(np.float32).astype(float) if "single" in self.traits else X
        if self.encoder:
            levels = rng.integers(pick(rng, [2, 4]), size=n_rows) + 0.0
            levels[1] = pick(rng, [0, 4])
            if self._chance(0.3, "text gaps"):
                levels[-pick(rng, [1, 4]) :] = np.nan
            X = np.column_stack([X, levels])
        self.X, self.y = X, y

    def _draw_splits(self, n_rows):
        rng, self.options, self.weight = self.rng, {}, None
        if self._chance(0.35, "weights"):
            self.weight = self.options["sample_weight"] = rng.lognormal(size=n_rows)
            self.weight[rng.integers(n_rows)] = 0
        self.options |= self._take(SPLITS).make(n_rows, rng)
        folds = self.options.get("groups", np.arange(n_rows))
        # Each split is the rows that it removes, and those that it scores.
        if "cv" in self.options:
            splits = self.options["cv"].split(self.X)
            self.splits = [(np.delete(folds, train), np.sort(test)) for train, test in splits]
        else:
            sets = np.split(folds.argsort(kind="stable"), np.bincount(folds).cumsum()[:-1])
            self.splits = list(zip(sets, sets, strict=True))

    def run(self, **options):
        return lo.loo(self.model, self.given, self.y, n_jobs=1, **self.options, **options)

    def refitted(self, removed, new, noise=0.0):
        """scikit-learn's outputs at `new` rows without the `removed` ones, NaN where a tie decides.

        With `noise`, the rows come in another order and every number is moved by a rounding error.
        """
        X, y, weight, order = self.X, self.y, self.weight, np.arange(len(self.y))
        if noise:
            order = self.rng.permutation(order)
            X = X * np.where(X % 1, 1 + noise * self.rng.normal(size=X.shape), 1)
        model = clone(self.model)
        model[-1].set_params(**self.entry.converged)
        if noise and hasattr(self.final, "selection"):  # A lasso may have many solutions.
            model[-1].set_params(selection="random", random_state=self.rng.integers(2**31))
        if uncut := "zeros" in self.traits and isinstance(self.final, lm.LinearRegression):
            # On sparse X it cuts no singular values, and rounding decides the smallest.
            model[-1].set_params(tol=1e-15 * 1e-6 ** self.rng.random() if noise else 1e-15)
        weight = None if weight is None else weight[order]
        rows = X[order], y[order], order.argsort()[removed], weight
        model = fit_without(model, *rows)
        if uncut:  # In other units the dense solver may keep a direction that it lost.
            *steps, last = model.named_steps.values()
            rescaled = fit_without(make_pipeline(*steps, pre.MaxAbsScaler(), last), *rows)
            model = rescaled if rescaled[-1].rank_ > model[-1].rank_ else model
        final, new = model[-1], model[:-1].transform(new) if len(model) > 1 else new
        if hasattr(final, "predict_proba"):
            outputs = np.zeros((len(new), y.max() + 1))
            outputs[:, final.classes_] = final.predict_proba(new)
            outputs[abs(outputs.sum(axis=1) - 1) > 1e-9] = np.nan
        else:
            outputs = final.predict(new).reshape(len(new), -1) + 0.0
        outputs[tied(final, new)] = np.nan
        return outputs

    def held_out(self, split, noise=0.0):
        removed, scored = self.splits[split]
        return self.refitted(removed, self.X[scored], noise)

    def jackknife(self, new, noise=0.0):
        """The ends of the 80% jackknife+ intervals at `new` rows."""
        rows, rank = np.arange(len(self.y))[:, None], (len(self.y) + 1) // 5
        outputs = np.array([self.refitted(row, np.r_[self.X[row], new], noise) for row in rows])
        errors = abs(outputs[:, :1] - self.y.reshape(len(rows), 1, -1))
        low, high = np.sort(outputs[:, 1:] - errors, 0), np.sort(outputs[:, 1:] + errors, 0)
        return np.r_[low[rank - 1], high[-rank]] + 0 * outputs.sum()


def tied(final, X):
    """Rows whose answer scikit-learn leaves to the order of the rows, or to rounding."""
    if hasattr(final, "kneighbors"):
        distances = final.kneighbors(X, final.n_neighbors + 1)[0]
        # Its distances come from a difference of squares.
        noise = 1e-13 * (1 if final.metric == "cosine" else (X**2).sum(axis=1))
        distances = distances if final.metric == "cosine" else distances**2
        near_zero = (final.weights == "distance") & (distances[:, 0] < 1e5 * noise)
        return near_zero | (distances[:, -1] - distances[:, -2] <= noise + 1e-11 * distances[:, -1])
    if is_classifier(final) and not hasattr(final, "predict_proba"):
        scores = final.decision_function(X)
        return (
            np.diff(np.sort(np.c_[scores, -scores] if scores.ndim == 1 else scores))[:, -1] < 1e-7
        )
    return np.zeros(len(X), bool)


@dataclass
class Verdict:
    """What went wrong, if anything; how many rows were compared; the share that was refitted."""

    fault: str | None = None
    compared: int = 0
    refitted: float = 0.0
    tied: bool = False


def judge(trial):
    verdict = Verdict()
    with warnings.catch_warnings(), dask.config.set(scheduler="sync"):
        warnings.simplefilter("ignore")
        try:
            risk = check_held_out(trial, verdict)
            if risk is None:
                return verdict
            if trial.rng.random() < 0.25 and not verdict.tied:
                check_tuning(trial, risk)
            if len(trial.y) == 12 and not trial.options and not trial.classifier:
                check_new_rows(trial, verdict)
        except Exception as error:
            if not (isinstance(error, ValueError) and refits_fail(trial)):
                verdict.fault = repr(error)
    return verdict


def refits_fail(trial):
    try:
        for split in range(min(len(trial.splits), 100)):
            trial.held_out(split)
    except (ValueError, IndexError):  # The second is LDA's, when no column varies.
        return True
    return False


def check_held_out(trial, verdict):
    result = trial.run()
    assert "nan" not in repr(result).split(), result
    notes = {note.code: note.message for note in result.notes}
    if "varied" in trial.traits and any(word in notes.get("refit", "") for word in DECLINED):
        return None
    assert result.method != "refit", f"fell back: {notes['refit']}"
    count = int(notes.get("refitted_rows", "0").split()[0].replace(",", ""))
    verdict.refitted = count / len(result.rows)
    awkward = trial.hazards or trial.encoder or trial.traits & {"awkward", "wide", "gaps"}
    few_left = len(trial.y) - max(len(removed) for removed, _ in trial.splits) < 29
    assert few_left or awkward or not count, f"fell back: {notes['refitted_rows']}"

    exact = trial.run(method="exact") if result.method == "approximate" else result
    assert abs(result.risk - exact.risk) <= 1e-3 * exact.risk + 1e-12, (result.risk, exact.risk)
    outputs = exact.predictions if exact.probabilities is None else exact.probabilities
    outputs = np.asarray(outputs).reshape(len(exact.rows), -1)
    # A result lists its entries by row, and those of one row by split.
    scored = [rows for _, rows in trial.splits]
    rows, owners = np.concatenate(scored), np.repeat(np.arange(len(scored)), list(map(len, scored)))
    owners = owners[rows.argsort(kind="stable")]
    assert np.array_equal(exact.rows, np.sort(rows))
    some = np.r_[0, 1, np.argmax(np.asarray(exact.losses)), -1, trial.rng.permutation(len(rows))]
    for split in pd.unique(owners[some])[:CHECKED_SPLITS]:
        what, oracle = f"split of row {scored[split][0]}", partial(trial.held_out, split)
        compare(trial, verdict, what, outputs[owners == split], oracle)
    return exact.risk


def check_tuning(trial, risk):
    """Among other candidates, the model has the risk that it has alone."""
    name, settings = trial.model.steps[-1][0], trial.entry.settings
    for key, values in list(settings.items())[:1]:
        grid, own = {f"{name}__{key}": values}, values.index(trial.final.get_params()[key])
        tuned = lo.tune(trial.model, grid, trial.given, trial.y, n_jobs=1, **trial.options)
        allowed = tuned.risk_errors[own] + 100 * trial.entry.tolerance * risk + 1e-12
        assert abs(tuned.risks[own] - risk) <= allowed, ("tune", tuned.risks[own], risk)


def check_new_rows(trial, verdict):
    """Jackknife+ asks every fold's model about new rows, which may have a gap of their own."""
    new = trial.X[[3, 4, 5]]
    new[:, :2] += 1
    if trial.imputes:
        new[0, -1 - bool(trial.encoder)] = np.nan
    given = trial.wrapped(new)
    given = pd.concat(given.batches()) if isinstance(given, Stream) else given
    found = lo.prediction_intervals(trial.model, trial.given, trial.y, given, confidence_level=0.8)
    if found.method == "refit" and "varied" in trial.traits:
        return
    assert found.method != "refit", f"fell back: {found.notes}"
    ends = np.r_[found.low, found.high].reshape(2 * len(new), -1)
    compare(trial, verdict, "intervals", ends, partial(trial.jackknife, new))


def compare(trial, verdict, what, found, oracle):
    assert np.isfinite(found).all(), f"{what}: got {found}"
    with warnings.catch_warnings(record=True) as unconverged:
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.simplefilter("always", LinAlgWarning)
        warnings.filterwarnings("always", "Singular matrix")
        expected = oracle()
    # A count is capped at e¹⁷⁰, so that its loss stays finite.
    found, expected = np.minimum(found, 1e73), np.minimum(expected, 1e73)
    size = np.maximum(abs(expected), 1 if trial.classifier else np.std(trial.y))
    excess = abs(found - expected) - trial.entry.tolerance * size
    if (excess > 0).any():
        if unconverged:
            return
        # On hard data scikit-learn is no surer than it is repeatable. In a refitted fold it runs
        # the steps itself, in X's own type.
        noise = 1e-7 if "single" in trial.traits and verdict.refitted else 4e-16
        excess -= 30 * np.max([abs(oracle(noise) - expected) for _ in range(8)], axis=0)
    at = (excess > 0).any(axis=1).argmax()
    assert not (excess > 0).any(), f"{what}: got {found[at]}, refits give {expected[at]}"
    verdict.tied |= np.isnan(expected).any()
    verdict.compared += int(np.isfinite(excess[:, 0]).sum())
