"""Linear and quadratic discriminants."""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Linear
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Quadratic
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, columns, gappy, table

TABLE = columns(IMPUTED, SCALED, sparse_output=False)
CASES = {
    "lda": (Linear(), classes(3)),
    "lda auto": (pipe(IMPUTED, Linear("lsqr", "auto")), gappy(classes(2, 30))),
    "lda shrunk": (pipe(SCALED, Linear("eigen", 0.3, [0.2, 0.8])), classes(2)),
    "qda": (pipe(SCALED, Quadratic(reg_param=0.1)), classes(2)),
}
ROWS = {name: Row(*case, weighted=False) for name, case in CASES.items()}
# One-hot columns are collinear, and the fold that loses a level has fewer of them.
ROWS["lda table"] = Row(pipe(TABLE, Linear()), table(True, True), (1, 1, 1, 4), weighted=False)
