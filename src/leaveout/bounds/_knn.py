"""Nearest-neighbour classifiers under the 0-1 loss."""

import math
from functools import partial

from leaveout.bounds import _checks as check
from leaveout.bounds._inverse import rows_needed


def _flips(k: int, n_classes: int | None, weighted: bool) -> tuple[float, int]:
    """How many single removals change the loss at a test row: at most, on average and always."""
    from scipy.stats import binom

    if n_classes is not None:
        check.count("n_classes", n_classes, 2)
    if k == 1:
        return 0.5, 1
    if weighted or n_classes != 2:
        return float(k), k
    most, to_win = k // 2 + 1, (k + 1) // 2
    return most * float(binom.pmf(to_win, k + 1, to_win / (k + 1))), most


def knn_stability(
    n: int,
    *,
    k: int,
    q: float = 1,
    n_classes: int | None = None,
    weighted: bool = False,
    form: str = "sharp",
) -> float:
    """Bound the L^q stability of the k-nearest-neighbour classifier (Proposition 1, Lemma 5).

    The bound is (s / n)^(1/q). For a plain vote between two classes, s is about √(k / 2π), which
    fair-coin labels attain when k is odd; the paper's s is 4 √(k / 2π). Otherwise s = k, except
    that s = 1/2 whenever k = 1.

    Parameters
    ----------
    n : int
        Rows, at least k + 1.
    k : int
        Neighbours. Exactly k vote, and ties in distance are broken by independent random tags,
        as `leaveout.loo` breaks them. The metric and the dimension are arbitrary.
    q : float
        At least 1; may be infinite.
    n_classes : int, optional
        Classes in the population, which may be more than a sample shows. By default any number.
    weighted : bool
        Whether votes are weighted by distance.
    form : {"sharp", "paper"}
        The paper's form is for a plain vote between two classes.

    Examples
    --------
    >>> round(1000 * knn_stability(1000, k=5, n_classes=2), 6)
    0.9375
    """
    k = check.count("k", k, 1)
    n = check.count("n", n, k + 1)
    flips, _ = _flips(k, n_classes, weighted)
    if not check.is_sharp(form):
        if weighted or n_classes not in (2, None):
            raise ValueError(
                "form='paper' is proved only for an unweighted vote between two classes; "
                "use form='sharp'."
            )
        flips = 4 * math.sqrt(k / (2 * math.pi))
    return (flips / n) ** (1 / check.order(q))


def knn_half_width(
    n: int, *, k: int, delta: float = 0.05, n_classes: int | None = None, weighted: bool = False
) -> float:
    """Bound the gap between a kNN classifier's leave-one-out and true error rates.

    The half-width is √((1/4 + s) / (n delta)) + t / n, and at most 1. Here s is as in
    `knn_stability`, and t is ⌊k/2⌋ + 1 for a plain vote between two classes and k otherwise.
    The paper has no such result: its Theorem 2 does not shrink with n for this algorithm.

    Parameters
    ----------
    n : int
        Rows, at least k + 2.
    k, n_classes, weighted
        As in `knn_stability`. They and the metric are fixed before the data are seen; to choose
        among m settings, divide `delta` by m.
    delta : float
        The probability of failure.

    Examples
    --------
    >>> round(knn_half_width(10_000, k=5, n_classes=2), 3)
    0.049
    """
    k = check.count("k", k, 1)
    n = check.count("n", n, k + 2)
    delta = check.probability("delta", delta)
    flips, most = _flips(k, n_classes, weighted)
    return min(1.0, math.sqrt((0.25 + flips) / (n * delta)) + most / n)


def knn_rows_needed(
    half_width: float,
    *,
    k: int,
    delta: float = 0.05,
    n_classes: int | None = None,
    weighted: bool = False,
) -> int:
    """The fewest rows at which `knn_half_width` is at most `half_width`.

    Parameters
    ----------
    half_width : float
        The gap in error rate that can be tolerated.
    k, delta, n_classes, weighted
        As in `knn_half_width`.

    Examples
    --------
    >>> knn_rows_needed(0.05, k=5, n_classes=2)
    9620
    """
    width_at = partial(knn_half_width, k=k, delta=delta, n_classes=n_classes, weighted=weighted)
    return rows_needed(width_at, half_width, least=check.count("k", k, 1) + 2)
