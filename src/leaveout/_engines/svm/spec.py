"""What the candidates of one engine share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class SvmSpec:
    """The settings of `SVC`, `SVR` or `LinearSVC`.

    Attributes
    ----------
    fit : callable
        scikit-learn's own fit, for where the solver does not converge.
    kernel : {"linear", "poly", "rbf", "sigmoid", "precomputed"}
    gamma : float, "scale" or "auto"
    tube : float
        A regression's epsilon.
    class_weight : tuple of float, "balanced" or None
    break_ties : bool
        Whether the class is that of the top score, and not the first with most votes.
    constant : float or None
        liblinear's: the value of a column that stands in for the intercept, 0 for no intercept. It
        also sets each class against the rest, where libsvm sets it against each other class.
    squared : bool
        Whether the hinge loss is squared.
    """

    fit: Callable[..., Any]
    kernel: str = "linear"
    gamma: float | Literal["scale", "auto"] = 1.0
    degree: int = 1
    coef0: float = 0.0
    tube: float = 0.0
    class_weight: tuple[float, ...] | Literal["balanced"] | None = None
    break_ties: bool = False
    constant: float | None = None
    squared: bool = False

    @property
    def against_rest(self) -> bool:
        return self.constant is not None
