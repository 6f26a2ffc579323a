"""Logistic and Poisson regression: Newton steps from the fit on all rows, each with its error."""

from leaveout._engines.glm.engine import GlmEngine
from leaveout._engines.glm.specs import LogisticSpec, PoissonSpec

__all__ = ["GlmEngine", "LogisticSpec", "PoissonSpec"]
