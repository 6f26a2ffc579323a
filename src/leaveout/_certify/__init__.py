"""Finite-sample guarantees on the risk of a fitted model."""

from leaveout._certify.function import certify
from leaveout._certify.result import Certificate

__all__ = ["Certificate", "certify"]
