"""Distances."""

from typing import Literal

Metric = Literal["euclidean", "manhattan", "cosine"]
