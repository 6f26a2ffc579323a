"""One adapter for each step. Each has a list `READERS`, and is imported on demand."""

ADAPTERS = {
    "imputer": ("SimpleImputer",),
    "one_hot": ("OneHotEncoder",),
    "robust_scaler": ("RobustScaler",),
    "row_wise": ("PolynomialFeatures", "Normalizer", "Binarizer", "FunctionTransformer"),
    "scalers": ("StandardScaler", "MinMaxScaler", "MaxAbsScaler"),
    "selectors": (
        *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe"),
        *("GenericUnivariateSelect", "VarianceThreshold"),
    ),
    "splines": ("SplineTransformer",),
}
