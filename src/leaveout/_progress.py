"""A progress bar for work that turns out to be long, and a warning of work that will be."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS, _START_SECONDS = 1.5, 20
LONG_SECONDS = 60
LOGGER = logging.getLogger("leaveout")


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{math.ceil(seconds)} seconds" if seconds > 1 else "1 second"


def _fewer_folds(seconds: float) -> str:
    return "Fewer folds, such as cv=10, or a smaller grid would be quicker."


@contextmanager
def progress(
    description: str, total: int, quicker: Callable[[float], str] = _fewer_folds, workers: int = 1
) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each amount of work done.

    The bar, with the time left, goes to standard error, and only on a terminal or in a notebook.
    Long work is logged anywhere, once its pace is known, with what `quicker` says to its seconds.
    The first amount is done alone, and `workers` share the rest.
    """
    start = time.monotonic()
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    done, announced, mark = 0, False, (0.0, 0)
    update: Callable[[int], None] | None = None

    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done, update, announced, mark
            done, spent = done + amount, time.monotonic() - start
            if spent - mark[0] > _QUIET_SECONDS and mark[1] < done < total and not announced:
                pace = (spent - mark[0]) / (done - mark[1]) / (1 if mark[1] else workers)
                seconds = spent + pace * (total - done)
                # The first stretch may have gone on imports, compiling and starting workers.
                if announced := seconds > LONG_SECONDS and (mark[1] > 1 or spent > _START_SECONDS):
                    words = f"{description} will take about {duration(seconds)}"
                    LOGGER.warning("leaveout: %s. %s", words, quicker(seconds))
                mark = spent, done
            if update is not None:
                update(done)
            elif watched and done < total and spent > _QUIET_SECONDS:
                update = stack.enter_context(_bar(description, total, done))

        yield advance


@contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total, completed=done)
        yield lambda completed: bar.update(task, completed=completed)
