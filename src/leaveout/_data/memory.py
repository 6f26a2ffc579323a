"""A quick refusal in place of running out of memory."""

import psutil

_SMALL_BYTES = 2**28


def require_memory(floats: float, what: str) -> None:
    """Raise if `floats` float64 numbers cannot fit in this machine's memory."""
    needed = 8 * floats
    if needed > _SMALL_BYTES and needed > (total := psutil.virtual_memory().total):
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{total / 1e9:,.0f} GB. Use fewer rows or columns."
        )
