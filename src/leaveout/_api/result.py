"""What all results share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from leaveout._data.per_row import frozen
from leaveout._driver.study import Study
from leaveout._text import as_html_table, as_plain_table
from leaveout._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Callable[..., None]


class Result:
    """A base for frozen results: pickling, printing, and the notebook display."""

    def _rows(self) -> list[tuple[str, str]]:
        """The summary, as (label, value) pairs. Any `notes` are printed after them."""
        raise NotImplementedError

    def _printed(self) -> list[tuple[str, str]]:
        return [*self._rows(), *(("note", note.message) for note in getattr(self, "notes", ()))]

    def _state(self) -> dict[str, Any]:
        """What is pickled: everything but a large X, which belongs to the caller."""
        state = dict(vars(self))
        if state.get("_study") is not None and not state["_study"].data.owned:
            state["_study"] = None
        return state

    def __getstate__(self) -> bytes:
        # A loss or a model may be a lambda, or defined in a notebook.
        return cloudpickle.dumps(self._state())

    def __setstate__(self, state: bytes) -> None:
        vars(self).update({name: frozen(value) for name, value in cloudpickle.loads(state).items()})

    def __repr__(self) -> str:
        return as_plain_table(type(self).__name__, self._printed())

    def _repr_html_(self) -> str:
        return as_html_table(type(self).__name__, self._printed())


def retained(study: Study | None) -> Study:
    if study is None:
        raise ValueError("This needs X, which was too large to be pickled with the result.")
    return study


def target_columns(arrays: dict[str, Array]) -> dict[str, np.ndarray]:
    """One column for each array, or `name_0`, `name_1`, ... where there are several targets."""
    columns = {}
    for name, array in arrays.items():
        values = np.asarray(array)
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{j}": column for j, column in enumerate(values.T)}
    return columns


class Plottable(Result):
    def _panels(self, *, several: bool = True) -> list[Panel]:
        """Functions of `_plots`, given all but their axes. Without `several`, the first serves."""
        raise NotImplementedError

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result with Matplotlib, on `ax` or in a new figure."""
        from leaveout._plots.style import new_axes

        panels = self._panels(several=ax is None)
        axes = new_axes(len(panels)) if ax is None else [ax]
        for panel, place in zip(panels, axes, strict=False):
            panel(place)
        return axes[0]
