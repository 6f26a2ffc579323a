"""Choosing and summarising the pilot's rows, in whatever blocks they come."""

from dataclasses import dataclass

import numpy as np

from leaveout._types import Floats, Mask

_SHARE = 0.2
# Up to this many rows the pilot is exactly its share. Beyond it, chance changes its size little.
_EXACT_ROWS = 100_000
# About this many of its rows are kept whole, to rehearse the bet on.
_PROBE_ROWS = 4096


@dataclass(frozen=True)
class Lottery:
    """Each row draws a ticket, which its position decides. The lowest tickets make the pilot."""

    seed: int
    pilot_below: float
    probe_below: float

    @classmethod
    def of(cls, n_rows: int, seed: int) -> "Lottery":
        cut = _SHARE
        if n_rows <= _EXACT_ROWS:
            cut = float(np.quantile(_tickets(seed, 0, n_rows), _SHARE))
        return cls(seed, cut, min(cut, _PROBE_ROWS / n_rows))

    def draw(self, start: int, count: int) -> tuple[Mask, Mask]:
        """Which of `count` rows from `start` are in the pilot, and which are kept whole."""
        tickets = _tickets(self.seed, start, count)
        return tickets < self.pilot_below, tickets < self.probe_below


def _tickets(seed: int, start: int, count: int) -> Floats:
    return np.random.Generator(np.random.PCG64(seed).advance(start)).random(count)


@dataclass(frozen=True, eq=False)
class PilotRows:
    """The count, mean and centred sum of products of some rows, with a few kept whole.

    The target is the last column. Summaries of blocks add up.
    """

    size: int
    mean: Floats
    scatter: Floats
    probe: Floats

    @classmethod
    def of(cls, rows: Floats, kept: Mask) -> "PilotRows":
        mean = rows.sum(axis=0) / max(len(rows), 1)
        centred = rows - mean
        return cls(len(rows), mean, centred.T @ centred, rows[kept])

    def __add__(self, other: "PilotRows") -> "PilotRows":
        if not self.size:
            return other
        size, step = self.size + other.size, other.mean - self.mean
        scatter = self.scatter + other.scatter
        scatter += np.outer(step, step * (self.size * other.size / size))
        probe = np.concatenate([self.probe, other.probe]) if len(other.probe) else self.probe
        return PilotRows(size, self.mean + step * (other.size / size), scatter, probe)
