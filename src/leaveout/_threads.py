"""One thread per core, with BLAS held to one thread in each."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1024

# glibc hands large arrays back to the system until it has seen a larger one freed. Without this,
# every block's working arrays fault their pages in anew, which can double the time of a pass.
np.empty(30 * 2**20, np.uint8)


class _BlasLimit:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None
        self._threads = 1

    def threads(self) -> int:
        """The thread count that the user or joblib gave BLAS."""
        with self._lock:
            return self._threads if self._holders else _blas_threads()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._threads = _blas_threads()
                self._limiter = _blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def has_small_products() -> bool:
    """Whether BLAS has kernels of their own for small matrices, as OpenBLAS has with AVX-512."""
    kernels = {library.get("architecture") for library in _blas().info()}
    return not kernels.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def _blas_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return max(counts) if counts else joblib.cpu_count()


_LIMIT = _BlasLimit()
serial_blas = _LIMIT.held
# Factorising a matrix up to this size is quicker on one thread: the others are slow to wake, and
# then spin on through the work that follows.
SERIAL_SIZE = 400


def serial_blas_if(condition: bool) -> AbstractContextManager[None]:
    return serial_blas() if condition else nullcontext()


def thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None means as many threads as BLAS may use."""
    if n_jobs is None:
        return _LIMIT.threads()
    if n_jobs == 0 or int(n_jobs) != n_jobs:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + int(n_jobs))


def with_config(work: Callable[..., Result]) -> Callable[..., Result]:
    """`work`, to run in any thread or process under the scikit-learn settings that hold now."""
    # It is slow to import, and until then has no settings.
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    return work if get_config is None else partial(_configured, get_config(), work)


def _configured(config: dict[str, Any], work: Callable[..., Result], *arguments: Any) -> Result:
    from sklearn import config_context

    with config_context(**config):
        return work(*arguments)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start only when none is idle. A forked `process` has none of its parent's."""
    return ThreadPoolExecutor(_MOST_THREADS, "leaveout")


def spread(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map `work` over `items` in order. Each thread draws its own item, so none waits in memory.

    The caller is one of the `threads`, so a short job does not wait for the others to wake.
    """
    items = iter(items)
    head = deque(islice(items, 2))
    source = chain((head.popleft() for _ in range(len(head))), items)
    if threads == 1 or len(head) < 2:
        yield from map(work, source)
        return
    # One for each item drawn, in order: a list of its result, which is empty past the last item.
    pending: deque[Future[list[Result]]] = deque()
    drawing, stopped = threading.Lock(), threading.Event()

    def step() -> bool:
        """Do one item, unless enough results wait already."""
        future: Future[list[Result]] = Future()
        try:
            with drawing:
                if stopped.is_set() or len(pending) > 2 * threads:
                    return False
                pending.append(future)
                if not (item := list(islice(source, 1))):
                    stopped.set()
            future.set_result(list(map(work, item)))
        except BaseException as error:
            stopped.set()
            future.set_exception(error)
            raise
        return True

    # A cancelled helper stays in the pool's queue for a while, and must not keep the work alive.
    lent = [step]
    help_out = with_config(lambda: all(iter(lent[0], False)))
    helpers: list[Future[bool]] = []
    with serial_blas():
        try:
            while True:
                helpers = [helper for helper in helpers if not helper.done()]
                while len(helpers) < threads - 1 and not stopped.is_set():
                    helpers.append(_pool(os.getpid()).submit(help_out))
                # An error is raised in its item's turn.
                with suppress(Exception):
                    while not (pending and pending[0].done()) and step():
                        pass
                if not (results := pending[0].result()):
                    return
                pending.popleft()
                yield results.pop()
        finally:
            stopped.set()
            wait([helper for helper in helpers if not helper.cancel()])
            lent.clear()
