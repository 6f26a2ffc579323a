"""Finite-sample guarantees on the risk of a fitted model."""

from leaveout._api.certify.function import certify
from leaveout._api.certify.result import Certificate

__all__ = ["Certificate", "certify"]
