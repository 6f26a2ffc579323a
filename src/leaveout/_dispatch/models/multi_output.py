"""MultiOutputRegressor."""

from sklearn.multioutput import MultiOutputRegressor

from leaveout._dispatch.reader import Reader, Wrapping

READERS = [
    Reader(
        MultiOutputRegressor,
        lambda params: Wrapping("estimator", params["estimator"], None),
        {"estimator"},
        {"n_jobs"},
    )
]
