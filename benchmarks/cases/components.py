"""PLS, PCA, discriminants and naive Bayes on counts."""

from contextlib import redirect_stdout
from functools import partial

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import leaveout as lo
from cases.data import classification, real, regression
from cases.models import against_refits
from cases.registry import Race, add

GROUP = "Components and discriminants"


def meats():
    X, y = real("modeldata", "meats", "fat")
    return X.filter(like="x_").to_numpy(), y.to_numpy()


def pls(make_data, algorithm):
    """Ten components, against whichever of ikpls's two algorithms is quicker at this shape."""
    X, y = make_data()

    def ikpls():
        from ikpls.fast_cross_validation.numpy import PLS

        peer = PLS(algorithm=algorithm, ddof=1)
        with redirect_stdout(None):
            peer.cross_validate(X, y, 10, np.arange(len(y)), np.subtract, n_jobs=1, verbose=0)

    return Race(lambda: lo.loo(PLSRegression(10), X, y), {"ikpls": ikpls})


for name, make_data, algorithm in [
    ("60 × 400", partial(regression, 60, 400), 1),
    ("meats, 215 × 100", meats, 2),
    ("5,000 × 200", partial(regression, 5000, 200), 2),
]:
    add(GROUP, f"PLS, {name}", pls, make_data, algorithm, at_least={"ikpls": 4})


def reduced(model, count=5):
    return make_pipeline(StandardScaler(), PCA(count), model)


NUMBERS, CLASSES = partial(regression, 500, 12), partial(classification, 500, 12)
for name, model, make_data, least in [
    ("PCA and ridge, 500 × 12", reduced(Ridge()), NUMBERS, 20),
    ("PCA and logistic, 500 × 12", reduced(LogisticRegression()), CLASSES, 20),
    ("PCA and neighbours, 500 × 12", reduced(KNeighborsClassifier()), CLASSES, 20),
    ("PCA and least squares, meats", reduced(LinearRegression(), 10), meats, 20),
    ("PCA and ridge, 300 × 100 of noise", reduced(Ridge(), 10), partial(regression, 300, 100), 20),
    ("LDA, 500 × 12", LinearDiscriminantAnalysis(), CLASSES, 50),
    ("LDA with shrinkage, 500 × 12", LinearDiscriminantAnalysis("lsqr", "auto"), CLASSES, 50),
    ("QDA, 500 × 12", QuadraticDiscriminantAnalysis(), CLASSES, 50),
    ("Bernoulli Bayes, 500 × 12", BernoulliNB(), CLASSES, 50),
    (
        "scaler and multinomial, 500 × 12",
        make_pipeline(MinMaxScaler(), MultinomialNB()),
        CLASSES,
        50,
    ),
]:
    add(GROUP, name, against_refits, model, make_data, at_least={"cross_val_predict": least})
