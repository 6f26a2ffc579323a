"""RobustScaler, ahead of each family."""

from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import RobustScaler

from contract import IMPUTED, Row, classes, columns, gappy, table, tall, targets, thin, wide

ROBUST = RobustScaler()
# Ridge solves afresh for a set that moves its steps far.
LARGE_SETS = (0, 0, 2, 2)
ROWS = {
    "robust ridge": Row(pipe(ROBUST, Ridge(5)), targets),
    "robust ridge wide": Row(pipe(ROBUST, Ridge(5)), wide),
    "robust centre": Row(
        pipe(RobustScaler(with_scaling=False), Ridge(fit_intercept=False)), tall, LARGE_SETS
    ),
    "robust sparse": Row(pipe(RobustScaler(with_centering=False), Ridge(tol=1e-14)), thin(tall)),
    "robust after means": Row(pipe(IMPUTED, ROBUST, Ridge()), gappy(tall), LARGE_SETS),
    "robust after medians": Row(
        pipe(
            SimpleImputer(strategy="median"),
            RobustScaler(quantile_range=(10, 55), unit_variance=True),
            Ridge(),
        ),
        gappy(tall),
        LARGE_SETS,
    ),
    "robust kernel": Row(pipe(ROBUST, KernelRidge(kernel="poly")), tall),
    "robust knn": Row(
        pipe(columns(IMPUTED, ROBUST), KNeighborsRegressor(weights="distance")),
        table(gaps=True),
        new_rows=False,
    ),
    "robust logistic": Row(
        pipe(ROBUST, LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        classes(2),
        tolerance=1e-6,
    ),
}
