"""The cases of run.py, with their targets. Importing a module registers its cases."""

from cases import ridge, neighbors, models, components, forests, svm, tuned, functions, splits, gpu  # noqa: F401, I001
from cases import questions  # noqa: F401
from cases.registry import CASES

__all__ = ["CASES"]
