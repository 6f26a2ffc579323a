"""The result of `certify`."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from leaveout._api.result import Result
from leaveout._notes import Note


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Result):
    """A guarantee on the risk of one predictor, valid at every sample size.

    Attributes
    ----------
    low, high : float
        The risk lies between these with probability at least `confidence_level`. `low` is 0
        unless the guarantee is two-sided.
    confidence_level : float
    predictor : estimator
        The fitted predictor that the guarantee is about. It cannot be refitted.
    method : {"transfer", "averaged", "stability"}
    loss : str
    statement : str
        The guarantee, in one sentence.
    assumptions : tuple of str
        What must be true for it to hold. The sample can refute these, but not confirm them.
    baseline : float
        The sample's risk under the best constant prediction, for scale.
    y_range : (float, float) or None
    n_rows : int
    seed : int
        Pass it as `rng` to get this certificate again.
    notes : tuple of Note
    """

    low: float
    high: float
    confidence_level: float
    predictor: Any
    method: str
    loss: str
    statement: str
    assumptions: tuple[str, ...]
    baseline: float
    y_range: tuple[float, float] | None
    n_rows: int
    seed: int | None
    notes: tuple[Note, ...]

    def _rows(self) -> list[tuple[str, str]]:
        seeded = "" if self.seed is None else f", with seed {self.seed}"
        return [
            ("guarantee", self.statement),
            ("method", f"{self.method}, on {self.n_rows:,} rows{seeded}"),
            *(("assumes", assumption) for assumption in self.assumptions),
        ]


def rounded(value: float, *, up: bool) -> str:
    """Four digits, rounded in the direction that keeps a printed bound true."""
    digits = Context(4, ROUND_CEILING if up else ROUND_FLOOR).plus(Decimal(repr(float(value))))
    return f"{float(digits):,.10g}"
