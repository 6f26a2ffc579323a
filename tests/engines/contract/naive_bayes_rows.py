"""Naive Bayes."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler

from contract import IMPUTED, SCALED, Row, classes, columns, gappy, table, thin


def awkward():
    """A large mean, a wild cell, and a column that one row keeps from being constant."""
    X, y = classes(3)()
    X[:, 0] += 1e4
    X[7, 1] = 1e7
    X[:, 2] = np.arange(len(y)) == 4
    return X, y


def tallies():
    X, y = classes(3, 5)()
    return np.minimum(abs(X).astype(int), 2), y


SMOOTHED = GaussianNB(var_smoothing=0.1)
ROWS = {
    "bayes": Row(GaussianNB(), classes(3)),
    "bayes priors": Row(GaussianNB(priors=[0.2, 0.8], var_smoothing=0.5), classes(2, 40)),
    "bayes awkward": Row(pipe(SCALED, SMOOTHED), awkward),
    "bayes medians": Row(
        pipe(SimpleImputer(strategy="median"), MinMaxScaler(), SMOOTHED), gappy(classes(3))
    ),
    "bayes table": Row(
        pipe(columns(IMPUTED, SCALED, sparse_output=False), SMOOTHED), table(True, labels=True)
    ),
    "multinomial": Row(pipe(IMPUTED, MinMaxScaler(), MultinomialNB()), gappy(classes(3))),
    "complement": Row(ComplementNB(norm=True), thin(tallies)),
    "bernoulli": Row(pipe(SCALED, BernoulliNB(fit_prior=False)), classes(3)),
    "categorical": Row(CategoricalNB(alpha=0.5, min_categories=4), tallies),
}
