"""What is proved of how a model's stability falls with the number of rows."""

from typing import Any

from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.refitter import Params


def at_fraction(model: Any, fraction: float) -> Params:
    """The settings that keep a model the same algorithm on a `fraction` of the rows.

    Ridge's alpha multiplies a sum over the rows, so λ = alpha / n is what must stay fixed.
    """
    _, final, prefix = unpack(model)
    return {f"{prefix}alpha": final.alpha * fraction} if isinstance(final, Ridge) else {}


def proved_exponent(model: Any, loss: str, q: float) -> float | None:
    """The r for which the model's L^q stability is proved to be O(n^-r), if there is one."""
    final = unpack(model)[1]
    if type(final) is Ridge and loss == "squared":
        return 1.0
    if type(final) is KNeighborsClassifier and loss == "zero_one":
        return 1 / q
    return None
