"""The lasso and the elastic net: each fold solved by a few changes to the active set."""

from leaveout._engines.lasso.engine import LassoEngine, LassoSpec

__all__ = ["LassoEngine", "LassoSpec"]
