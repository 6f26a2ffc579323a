"""Selectors, steps that make their columns anew in each fold, and a model for each target."""

import numpy as np
from sklearn import feature_selection as fs
from sklearn import preprocessing as pre
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, columns, gappy, table, tall, targets, wide

LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-13)
BEST = fs.SelectKBest(fs.f_regression, k=2)
MEDIAN = SimpleImputer(strategy="median")
ROWS = {
    "k best": Row(pipe(IMPUTED, BEST, SCALED, Ridge()), gappy(wide)),
    "percentile of classes": Row(
        pipe(fs.VarianceThreshold(0.7), SCALED, fs.SelectPercentile(), LOGISTIC),
        classes(2, 40),
        tolerance=1e-6,
    ),
    "polynomial of a branch": Row(
        pipe(columns(MEDIAN, SCALED, pre.PolynomialFeatures()), Ridge()), table(True)
    ),
    "splines": Row(
        pipe(pre.FunctionTransformer(np.arcsinh), pre.SplineTransformer(), Ridge()), tall
    ),
    "lasso for each target": Row(
        MultiOutputRegressor(Lasso(0.1, tol=1e-14, max_iter=30_000)), targets, tolerance=1e-6
    ),
}
