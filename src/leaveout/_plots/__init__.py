"""Results as Matplotlib drawings. Only `draw` touches pyplot, and only when it has no axes."""

from leaveout._plots.results import draw

__all__ = ["draw"]
