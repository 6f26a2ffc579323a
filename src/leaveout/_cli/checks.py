"""Options that cannot work, refused before any model runs."""

import math
from pathlib import Path

import numpy as np

from leaveout._cli.arguments import Arguments
from leaveout._cli.catalogue import REGRESSION
from leaveout._tables import Table


def check_arguments(arguments: Arguments) -> None:
    """Make the checks that need no file."""
    for name, least in {"folds": 2, "permutations": 1, "gap": 0, "buffer": 0}.items():
        if (value := getattr(arguments, name)) is not None and not least <= value < math.inf:
            raise ValueError(f"--{name} must be at least {least}; got {value:g}.")
    if arguments.seed is not None and not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}; got {arguments.seed}.")
    low, high = arguments.y_range or (0, 1)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"--y-range takes LO below HI, both finite; got {low:g} and {high:g}.")

    timed, placed = arguments.time is not None, arguments.coordinates is not None
    if arguments.gap is not None and not timed:
        raise ValueError("--gap needs --time COL, the column that gives each row's time.")
    if placed != (arguments.buffer is not None):
        raise ValueError("--coordinates COL COL and --buffer RADIUS go together.")
    if timed + placed + (arguments.folds is not None) > 1:
        raise ValueError("--time, --coordinates and --folds each choose the splits. Pass one.")
    if (timed or placed) and arguments.wants_guarantee:
        raise ValueError(
            "A guarantee needs independent rows, and rows that lie in time or space are not. "
            "Leave out --y-range and --certify."
        )

    new, out, file = arguments.predict, arguments.out, arguments.file
    if new is not None and out is None:
        raise ValueError("--predict needs a file for the predictions: add --out predicted.csv.")
    if new is None and arguments.predict_sheet is not None:
        raise ValueError("--predict-sheet needs --predict, with the name of the workbook.")
    if out is not None and new in (None, file) and (file == "-" or Path(file).is_fifo()):
        raise ValueError("A pipe can be read only once. Give the rows to predict with --predict.")


def check_target(table: Table, arguments: Arguments, loss: str, score: str | None) -> None:
    def refuse(bad: np.ndarray, why: str) -> None:
        if bad.any():
            at = bad.argmax()
            raise ValueError(
                f'The target "{table.target}" is {table.y[at]:.15g} on {table.place} '
                f"{table.lines[at]}, {why}."
            )

    if arguments.wants_guarantee and loss in ("log", "poisson"):
        raise ValueError(f"A guarantee needs a bounded loss, and the {loss} loss has no bound.")
    if arguments.y_range is not None:
        if table.task != REGRESSION:
            raise ValueError("--y-range is for a number. For classes, pass --certify instead.")
        low, high = arguments.y_range
        refuse((table.y < low) | (table.y > high), f"outside --y-range {low:g} {high:g}")
    elif arguments.certify and table.task == REGRESSION:
        raise ValueError("A guarantee for a number needs its range: pass --y-range LO HI.")
    if arguments.log_target:
        if table.task != REGRESSION:
            raise ValueError(f'--log-target is for a number, and "{table.target}" holds classes.')
        refuse(table.y <= 0, "and --log-target needs values above zero")
    if score == "mape":
        refuse(table.y == 0, "and mape divides by it")
    if loss == "poisson":
        refuse(table.y < 0, "and the poisson loss is for counts")
