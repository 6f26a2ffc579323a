"""Models that choose a setting by their own cross-validation."""

from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, columns, table, wide

# So fine a grid that the folds choose differently.
ALPHAS = [1.3**power for power in range(-3, 16)]

ROWS = {
    "table RidgeCV": Row(pipe(columns(IMPUTED, SCALED), RidgeCV(ALPHAS)), table(gaps=True)),
    "RidgeCV wide": Row(RidgeCV(ALPHAS), wide),
    "RidgeClassifierCV": Row(RidgeClassifierCV(ALPHAS, class_weight="balanced"), classes(3)),
}
