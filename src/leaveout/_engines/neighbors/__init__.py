"""Nearest neighbours: one search serves every k and every set of left-out rows."""

from leaveout._engines.neighbors.engine import NeighborsEngine, NeighborsSpec

__all__ = ["NeighborsEngine", "NeighborsSpec"]
