"""One adapter for each family of models. Each has a list `READERS`, and is imported on demand."""

ADAPTERS = {
    "dummy": ("DummyRegressor", "DummyClassifier"),
    "forest": (
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
    ),
    "glm": ("LogisticRegression", "PoissonRegressor", "Lasso", "ElasticNet"),
    "kernel": ("KernelRidge", "GaussianProcessRegressor"),
    "linear": ("Ridge", "LinearRegression", "RidgeClassifier"),
    "naive_bayes": ("GaussianNB",),
    "neighbors": ("KNeighborsClassifier", "KNeighborsRegressor"),
    "transformed_target": ("TransformedTargetRegressor",),
}
