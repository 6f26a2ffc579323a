"""The one memory budget, and a quick refusal in place of running out of memory.

Amounts are counts of float64 numbers. The budget is fixed, so that a call takes the same path and
gives the same digits on every machine.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

BUDGET = 2**25

_ROOT = Path("/")
# For each version of Linux's control groups, by its controller: the folder, the files with the
# limit and the use, and the prefix of the statistics that include subgroups.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def may_keep(floats: float) -> bool:
    """Whether to hold this much only to save work later."""
    return floats <= BUDGET


def at_once(width: float) -> int:
    """How many items of `width` numbers fit in one working array, of which a job has several."""
    return max(1, int(BUDGET // 8 // max(width, 1)))


def require_memory(floats: float, what: str, advice: str = "Use fewer rows or columns.") -> None:
    """Refuse work that needs more than this process has room for."""
    if floats > at_once(4) and (needed := 8 * floats) > (free := free_memory()):
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {advice}"
        )


def free_memory() -> int:
    """The bytes that the machine has free, or fewer under a container's or a batch job's limit."""
    return max(0, min([int(psutil.virtual_memory().available), *_room_in_cgroups()]))


def _room_in_cgroups() -> Iterator[int]:
    """What this process's group, and each one above it, may still take."""
    try:
        lines = (_ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        for controller in _CGROUPS.keys() & controllers.split(","):
            mount, limit, use, prefix = _CGROUPS[controller]
            own = Path(path.lstrip("/"))
            for group in (_ROOT / mount / level for level in (own, *own.parents)):
                # A container sees only its own part of the tree, and "max" means no limit.
                with suppress(OSError, ValueError):
                    room = int((group / limit).read_text()) - int((group / use).read_text())
                    yield room + _cached_files(group, prefix)


def _cached_files(group: Path, prefix: str) -> int:
    """These bytes count as used, but are given up on demand."""
    names = (f"{prefix}active_file", f"{prefix}inactive_file")
    statistics = map(str.split, (group / "memory.stat").read_text().splitlines())
    return sum(int(value) for name, value in statistics if name in names)
