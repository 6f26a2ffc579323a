"""Partial least squares, and principal components ahead of a model."""

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, columns, gappy, table, tall, targets, wide


def awkward():
    """A large mean, a wild cell, and a column that one row keeps from being constant."""
    X, y = tall()
    X[:, 0] += 1e4
    X[7, 1] = 1e7
    X[:, 2] = np.arange(len(y)) == 4
    return X, y


TABLE = columns(IMPUTED, SCALED, sparse_output=False)
LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-14, class_weight="balanced")
SHRUNK = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
VOTES = KNeighborsClassifier(3, weights="distance")
ROWS = {
    "pls": Row(PLSRegression(), wide, weighted=False),
    "pls targets": Row(pipe(IMPUTED, PLSRegression(3)), gappy(targets), weighted=False),
    "pls table": Row(pipe(TABLE, PLSRegression(4, scale=False)), table(True), weighted=False),
    "pls awkward": Row(PLSRegression(), awkward, (1, 1, 1, 4), weighted=False),
    "pca table": Row(pipe(TABLE, PCA(0.8, whiten=True), Ridge()), table(True)),
    "pca wide": Row(pipe(IMPUTED, SCALED, PCA(), LinearRegression()), gappy(wide), weighted=False),
    "pca logistic": Row(pipe(PCA(2), LOGISTIC), classes(3), tolerance=1e-8),
    "pca discriminant": Row(pipe(PCA(3), SHRUNK), classes(2, 40), weighted=False),
    "pca votes": Row(pipe(SCALED, PCA(2), VOTES), classes(3)),
}
