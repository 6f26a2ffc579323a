"""From a scikit-learn estimator to an engine: the only code that reads estimator parameters."""
