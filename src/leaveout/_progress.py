"""A progress bar for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.5


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each amount of work done.

    The bar, with the time left, goes to standard error, and only on a terminal or in a notebook.
    """
    start = time.monotonic()
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    done = 0
    update: Callable[[int], None] | None = None

    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done, update
            done += amount
            if update is not None:
                update(done)
            elif watched and done < total and time.monotonic() - start > _QUIET_SECONDS:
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
