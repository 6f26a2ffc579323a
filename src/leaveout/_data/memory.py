"""A quick refusal in place of running out of memory."""

import psutil


def free_memory() -> int:
    return int(psutil.virtual_memory().available)


def require_memory(floats: float, what: str, advice: str = "Use fewer rows or columns.") -> None:
    """Refuse work that needs more float64 numbers than this machine has room for."""
    if floats > 2**20 and (needed := 8 * floats) > (free := free_memory()):
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {advice}"
        )
