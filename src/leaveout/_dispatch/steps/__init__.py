"""One adapter for each step. Each has a list `READERS`, and is imported on demand."""

ADAPTERS = {
    "imputer": ("SimpleImputer",),
    "one_hot": ("OneHotEncoder",),
    "robust_scaler": ("RobustScaler",),
    "row_wise": ("PolynomialFeatures", "Normalizer", "Binarizer"),
    "scalers": ("StandardScaler", "MinMaxScaler", "MaxAbsScaler"),
}
