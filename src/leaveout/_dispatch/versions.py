"""Where the supported releases of scikit-learn fit different models from the same settings."""

import re

import sklearn

from leaveout._dispatch.reader import Unsupported

_RELEASE = tuple(map(int, re.findall(r"\d+", sklearn.__version__)[:3]))
BEFORE_1_9 = _RELEASE < (1, 9)
# The discriminants' SVD solvers divided by the degrees of freedom, and not by the rows.
UNBIASED_DISCRIMINANTS = _RELEASE < (1, 9, 1)


def require_1_9(what: str) -> None:
    if BEFORE_1_9:
        raise Unsupported(f"{what} has a fast path only from scikit-learn 1.9 on")
