"""Support vector machines. The tolerance is that of libsvm's single-precision kernel."""

from sklearn.pipeline import make_pipeline as pipe
from sklearn.svm import SVC, SVR, LinearSVC

from contract import IMPUTED, SCALED, Row, classes, gappy, tall

TIGHT = {"tol": 1e-7}
LIBLINEAR = {"max_iter": 100_000, "tol": 1e-10}

ROWS = {
    "svc scaled": Row(pipe(SCALED, SVC(**TIGHT)), classes(2), tolerance=1e-5),
    "svc balanced": Row(
        SVC(C=3, gamma=0.3, class_weight="balanced", **TIGHT), classes(3), tolerance=1e-5
    ),
    "svr": Row(SVR(**TIGHT), tall, tolerance=1e-5),
    "linear svc": Row(
        pipe(IMPUTED, SCALED, LinearSVC(class_weight="balanced", **LIBLINEAR)),
        gappy(classes(3)),
        tolerance=1e-5,
    ),
    "linear svc wide": Row(LinearSVC(**LIBLINEAR), classes(2, 40), tolerance=1e-5),
}
