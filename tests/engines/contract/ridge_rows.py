"""Ridge and least squares."""

from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    Ridge,
    RidgeClassifier,
)
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from contract import IMPUTED, SCALED, Row, classes, columns, gappy, table, tall, targets, thin, wide
from leaveout._dispatch.versions import BEFORE_1_9


def whole_numbers():
    X, y = tall()
    return (X / X.std(axis=0) / 2).round(), y


def nested_columns():
    inner = ColumnTransformer([("m", MinMaxScaler(), [0])], remainder=StandardScaler())
    words = make_column_selector(dtype_exclude="number")
    return ColumnTransformer(
        [("n", inner, slice("a", "c")), ("w", OneHotEncoder(handle_unknown="ignore"), words)]
    )


ROWS = {
    "ridge": Row(Ridge(), tall),
    "ridge no intercept": Row(Ridge(fit_intercept=False), tall),
    "ridge targets": Row(Ridge(), targets),
    "ridge wide": Row(Ridge(), wide),
    "ridge wide no intercept": Row(Ridge(fit_intercept=False), wide),
    "ridge sparse": Row(Ridge(tol=1e-14), thin(tall)),
    "ridge sparse wide": Row(Ridge(tol=1e-14), thin(wide)),
    "ols": Row(LinearRegression(), tall),
    "ols no intercept": Row(LinearRegression(fit_intercept=False), targets),
    "ols wide": Row(LinearRegression(), wide),
    "scaler ridge": Row(pipe(SCALED, Ridge(5)), targets),
    "scaler ridge no intercept": Row(
        pipe(SCALED, Ridge(5, fit_intercept=False)), tall, refits=(0, 0, 2, 0)
    ),
    "centre ridge": Row(
        pipe(StandardScaler(with_std=False), Ridge(fit_intercept=False)), tall, refits=(0, 0, 2, 0)
    ),
    "scaler ridge wide": Row(pipe(SCALED, Ridge(5)), wide),
    "scaler ridge wide no intercept": Row(pipe(SCALED, Ridge(fit_intercept=False)), wide),
    "scaler ols wide": Row(pipe(SCALED, LinearRegression()), wide),
    "sparse scaler ridge": Row(pipe(StandardScaler(with_mean=False), Ridge(tol=1e-14)), thin(tall)),
    "sparse maxabs wide": Row(pipe(MaxAbsScaler(), Ridge(tol=1e-14)), thin(wide)),
    "minmax ridge": Row(
        pipe(MinMaxScaler((-1, 2)), Ridge(fit_intercept=False)), tall, refits=(2, 2, 1, 2)
    ),
    "maxabs ridge": Row(pipe(MaxAbsScaler(), Ridge()), tall),
    "poly ridge": Row(pipe(PolynomialFeatures(), SCALED, Ridge()), tall),
    "normalizer ridge": Row(pipe(Normalizer(), Ridge()), tall),
    "imputer ridge": Row(pipe(IMPUTED, Ridge()), gappy(targets), refits=(0, 0, 1, 0)),
    "imputer scaler wide": Row(pipe(IMPUTED, SCALED, Ridge()), gappy(wide)),
    "imputer no intercept": Row(
        pipe(IMPUTED, SCALED, Ridge(fit_intercept=False)), gappy(tall), refits=(0, 0, 2, 2)
    ),
    "median scaler ridge": Row(
        pipe(SimpleImputer(strategy="median"), SCALED, Ridge()), gappy(tall), refits=(0, 0, 1, 2)
    ),
    "mode ridge": Row(
        pipe(SimpleImputer(strategy="most_frequent"), Ridge()),
        gappy(whole_numbers),
        refits=(0, 0, 1, 0),
    ),
    "indicator ridge": Row(
        pipe(SimpleImputer(add_indicator=True), SCALED, Ridge()), gappy(tall), refits=(2, 2, 3, 3)
    ),
    "table ridge": Row(pipe(columns(IMPUTED, SCALED), Ridge()), table(gaps=True)),
    "table ols": Row(pipe(columns(SCALED), LinearRegression()), table(), refits=(1, 1, 1, 4)),
    "table drop first": Row(
        pipe(columns(SCALED, drop="first"), Ridge()), table(), refits=(1, 1, 1, 2)
    ),
    "table scaled levels": Row(pipe(columns("passthrough"), SCALED, Ridge()), table()),
    "table nested": Row(pipe(nested_columns(), Ridge()), table()),
    "ridge classifier": Row(RidgeClassifier(), classes(2)),
    "ridge classifier weights": Row(RidgeClassifier(class_weight={0: 3}), classes(3)),
    "ridge classifier balanced": Row(
        pipe(SCALED, RidgeClassifier(class_weight="balanced")),
        classes(3),
    ),
    "ridge classifier wide": Row(RidgeClassifier(), classes(3, 40)),
}
if not BEFORE_1_9:
    ROWS["ols cut"] = Row(LinearRegression(tol=0.45), tall, refits=(24, 24, 7, 9))
    ROWS["ols wide cut"] = Row(LinearRegression(tol=0.45), wide, refits=(24, 24, 7, 9))
