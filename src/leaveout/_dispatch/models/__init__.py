"""One adapter for each family of models. Each has a list `READERS`, and is imported on demand."""

ADAPTERS = {
    "count_bayes": ("MultinomialNB", "ComplementNB", "BernoulliNB", "CategoricalNB"),
    "discriminant": ("LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"),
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
    "multi_output": ("MultiOutputRegressor",),
    "naive_bayes": ("GaussianNB",),
    "neighbors": ("KNeighborsClassifier", "KNeighborsRegressor"),
    "penalised": ("LassoCV", "ElasticNetCV", "LogisticRegressionCV"),
    "pls": ("PLSRegression",),
    "svm": ("SVC", "SVR", "LinearSVC"),
    "transformed_target": ("TransformedTargetRegressor",),
    "tuned": ("GridSearchCV", "RidgeCV", "RidgeClassifierCV"),
}
