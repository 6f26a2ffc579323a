"""What a benchmark case is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial


@dataclass
class Race:
    """Calls that do the same job. A slow peer may do a part of it, 1 / `scale`.

    `fit` is one plain fit, and `floor` the matrix products that no method can avoid. Peers run in
    order; faiss and bbai slow down what follows them, so they go last.
    """

    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    fit: Callable | None = None
    floor: Callable | None = None
    scale: float = 1
    traced: bool = True


@dataclass
class Case:
    group: str
    make: Callable[[], Race]
    at_least: dict[str, float]
    most_fits: float | None


CASES: dict[str, Case] = {}


def add(group, name, make, *arguments, at_least=None, most_fits=None, **options):
    CASES[name] = Case(group, partial(make, *arguments, **options), at_least or {}, most_fits)
