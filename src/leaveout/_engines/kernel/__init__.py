"""Kernel ridge and Gaussian process means."""

from leaveout._engines.kernel.engine import KernelEngine, worth_estimating
from leaveout._engines.kernel.functions import NamedKernel, ProcessKernel
from leaveout._engines.kernel.system import KernelSpec

__all__ = ["KernelEngine", "KernelSpec", "NamedKernel", "ProcessKernel", "worth_estimating"]
