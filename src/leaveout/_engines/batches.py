"""Work that writes its results in place, done in batches on several threads."""

from collections.abc import Callable

from leaveout._data.blocks import slices
from leaveout._progress import progress
from leaveout._threads import spread


def in_batches(
    description: str, work: Callable[[slice], None], count: int, size: int, threads: int
) -> None:
    """Call `work` on runs of at most `size` of `count` items, with a progress bar if it is slow."""
    parts = slices(count, size)
    with progress(description, count) as advance:
        for part, _ in zip(parts, spread(work, parts, threads), strict=True):
            advance(part.stop - part.start)
