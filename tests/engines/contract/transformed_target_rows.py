"""TransformedTargetRegressor, round each family."""

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import FunctionTransformer

from contract import SCALED, Row, columns, table, tall, targets


def amounts(make):
    def with_positive_targets():
        X, y = make()
        return X, np.exp(y / 2)

    return with_positive_targets


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


CUBE_ROOT = FunctionTransformer(np.cbrt, lambda y, power: y**power, inv_kw_args={"power": 3})
ROWS = {
    "log ridge": Row(logged(Ridge()), amounts(targets)),
    "log default": Row(logged(None), amounts(tall)),
    "log steps on both sides": Row(
        pipe(columns("passthrough", drop="first"), logged(pipe(SCALED, Ridge()))),
        amounts(table()),
        refits=(1, 1, 2, 6),
    ),
    "root kernel": Row(
        TransformedTargetRegressor(KernelRidge(kernel="rbf"), transformer=CUBE_ROOT), tall
    ),
    "log knn": Row(logged(KNeighborsRegressor()), amounts(tall)),
    "log mean": Row(logged(DummyRegressor()), amounts(tall)),
    "log lasso": Row(logged(Lasso(0.05, tol=1e-14)), amounts(tall), tolerance=1e-6),
}
