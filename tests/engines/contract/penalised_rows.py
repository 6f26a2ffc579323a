"""Logistic regression with an L1 penalty, and the lasso that chooses its own alpha."""

from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, gappy, tall

L1 = LogisticRegression(
    l1_ratio=1, solver="liblinear", intercept_scaling=2, tol=1e-10, max_iter=1000, random_state=0
)

ROWS = {
    "L1 logistic": Row(pipe(IMPUTED, SCALED, L1), gappy(classes(2)), tolerance=1e-6),
    "LassoCV": Row(LassoCV(alphas=6, cv=2, tol=1e-13, max_iter=100_000), tall, tolerance=1e-6),
}
