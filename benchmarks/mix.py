"""The gain over scikit-learn on a mix of the pipelines that people run leave-one-out on.

The shares are model-labelled counts of 197 public Python files, among those that leave out single
rows, and are good to about 5 points. Models and steps are taken as independent. Each pipeline runs
on 150 rows and 12 columns on one core, and one that leaveout refits counts as 1x. The loop of
refits is timed on one fold. Words on the command line choose models.
"""

import sys
import time
import warnings

import numpy as np
from sklearn import ensemble, svm
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import leaveout as lo

ROWS, COLUMNS = 150, 12
GOAL_SHARE, GOAL_GAIN = 2 / 3, 16
# Percentages. None stands for what always refits, and is not run.
MODELS = {
    "forest classifier": (9, ensemble.RandomForestClassifier()),
    "forest regressor": (5, ensemble.RandomForestRegressor()),
    "logistic": (10, lm.LogisticRegression()),
    "balanced logistic": (5, lm.LogisticRegression(class_weight="balanced")),
    "boosting": (13, ensemble.GradientBoostingClassifier()),
    "SVC": (5.2, svm.SVC()),
    "SVR": (2, svm.SVR()),
    "SVC with probabilities": (1.8, svm.SVC(probability=True)),
    "ridge": (8, lm.Ridge()),
    "RidgeCV": (4, lm.RidgeCV()),
    "least squares": (10, lm.LinearRegression()),
    "neighbour vote": (7, KNeighborsClassifier()),
    "neighbour mean": (2, KNeighborsRegressor()),
    "tree": (5, DecisionTreeClassifier()),
    "PLS": (3, PLSRegression()),
    "LDA": (1, LinearDiscriminantAnalysis()),
    "Gaussian process": (2, GaussianProcessRegressor(RBF())),
    "naive Bayes": (2, GaussianNB()),
    "LassoCV": (1.5, lm.LassoCV()),
    "lasso": (0.5, lm.Lasso(0.05)),
    "other": (4, None),
}
TABLE = make_column_transformer(
    (pre.OneHotEncoder(handle_unknown="ignore"), [10, 11]), remainder=pre.StandardScaler()
)
STEPS = {
    "none": (47, []),
    "standard": (39, [pre.StandardScaler()]),
    "imputer": (6, [SimpleImputer()]),
    "min-max": (3, [pre.MinMaxScaler()]),
    "polynomial": (3, [pre.PolynomialFeatures()]),
    "PCA": (2, [PCA(5)]),
    "table": (2, [TABLE]),
    "selector": (3, [SelectKBest(f_classif, k=5)]),
    "robust": (1, [pre.RobustScaler()]),
    "SMOTE, TF-IDF": (4, None),
}


def data(model, steps):
    X, y = make_classification(ROWS, COLUMNS, n_informative=6, n_redundant=0, random_state=1)
    rng = np.random.default_rng(0)
    if not is_classifier(model):
        y = y + X[:, :6].sum(axis=1) / 3 + np.sin(X[:, 1]) + rng.normal(size=ROWS) / 2
    if steps == "imputer":
        X[rng.random(X.shape) < 0.05] = np.nan
    if steps == "table":
        X[:, 10:] = rng.integers(3, size=(ROWS, 2))
    return X, y


def seconds(work, runs):
    """The least time of some runs, or of fewer if they are slow."""
    times = []
    while len(times) < runs and sum(times) < 0.1:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def gain(final, steps):
    """None for a pipeline that is refitted."""
    ahead = STEPS[steps][1]
    if final is None or ahead is None:
        return None
    if steps == "selector" and not is_classifier(final):
        ahead = [SelectKBest(f_regression, k=5)]
    model, (X, y) = make_pipeline(*ahead, final) if ahead else final, data(final, steps)
    if lo.plan(model, X, y).method == "refit":
        return None
    if steps == "none":
        lo.loo(model, X[:30], y[:30], n_jobs=1)  # It loads the engine.
    refit = seconds(lambda: clone(model).fit(X[1:], y[1:]).predict(X[:1]), 4)
    return ROWS * refit / seconds(lambda: lo.loo(model, X, y, n_jobs=1), 3)


def main(words):
    names = [name for name in MODELS if not words or any(word in name for word in words)]
    print(f"| Model | {' | '.join(STEPS)} |\n|---|{'--:|' * len(STEPS)}")
    gains = []
    for name in names:
        gains.append([gain(MODELS[name][1], steps) for steps in STEPS])
        cells = ["refit" if one is None else f"{one:.3g}" for one in gains[-1]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    shares = np.outer([MODELS[name][0] for name in names], [share for share, _ in STEPS.values()])
    shares, gains = shares / shares.sum(), np.array(gains, float)
    avoided, mean = shares[~np.isnan(gains)].sum(), np.exp(np.nansum(shares * np.log(gains)))
    print(f"\nUses that avoid refits: {avoided:.1%} (goal {GOAL_SHARE:.1%})")
    print(f"Geometric mean gain: {mean:.1f}x (goal {GOAL_GAIN}x)")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(sys.argv[1:])
