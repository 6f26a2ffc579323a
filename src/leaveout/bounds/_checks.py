"""Checks that an argument lies where the theorem holds."""

import math
from numbers import Integral, Real
from typing import Any


def count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least} for this bound, got {value}.")
    return int(value)


def _real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    return float(value)


def finite(name: str, value: Any, least: float = -math.inf) -> float:
    number = _real(name, value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}.")
    if number < least:
        raise ValueError(f"{name} must be at least {least:g}, got {number:g}.")
    return number


def positive(name: str, value: Any) -> float:
    number = finite(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, got {number:g}.")
    return number


def probability(name: str, value: Any) -> float:
    number = _real(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {number:g}.")
    return number


def order(q: Any) -> float:
    """The order of a stability, which may be infinite."""
    return math.inf if _real("q", q) == math.inf else finite("q", q, 1)


def is_sharp(form: Any) -> bool:
    if form not in ("sharp", "paper"):
        raise ValueError(f"form must be 'sharp' or 'paper', got {form!r}.")
    return form == "sharp"
