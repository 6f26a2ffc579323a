"""What all results share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cloudpickle

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from leaveout._driver.study import Study

Panel = Callable[..., None]


class Result:
    """A base for frozen results: pickling, printing, and the notebook display."""

    def _rows(self) -> list[tuple[str, str]]:
        """The summary, as (label, value) pairs."""
        raise NotImplementedError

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
        from leaveout._data.per_row import frozen

        vars(self).update({name: frozen(value) for name, value in cloudpickle.loads(state).items()})

    def __repr__(self) -> str:
        from leaveout._text import as_plain_table

        return as_plain_table(type(self).__name__, self._rows())

    def _repr_html_(self) -> str:
        from leaveout._text import as_html_table

        return as_html_table(type(self).__name__, self._rows())


def retained(study: "Study | None") -> "Study":
    if study is None:
        raise ValueError(
            "This needs a model and X. X was too large to be pickled with the result, or "
            "no model was fitted."
        )
    return study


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
