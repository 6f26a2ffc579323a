"""`--scheduler`: a Dask cluster that makes the refits, and reads a large Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from leaveout._tables import Table


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Give the client of the cluster at `address`, or None, and send refits there."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: pip install "leaveout[dask]"') from None
    from joblib import parallel_config

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            raise ValueError(f"The Dask scheduler at {address} has no workers.")
        with parallel_config(backend="dask"):
            yield client


def why_workers_cannot_read(client: Any, table: Table) -> str | None:
    """Return the reason that a table on disk must be read by this process, if there is one."""
    from leaveout._tables.parquet import Parquet, fingerprints

    source = table.X.origin
    if not isinstance(source, Parquet):
        return "only Parquet can be read in parts"
    here = fingerprints(source.paths)
    if any(there != here for there in client.run(fingerprints, source.paths).values()):
        return "not every worker has the same file at the same path"
    return None
