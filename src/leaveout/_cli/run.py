"""One run of the command, from the parsed arguments to what is printed and written."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from leaveout._cli.analyse import analyse
from leaveout._cli.arguments import Arguments
from leaveout._cli.checks import check_arguments
from leaveout._cli.exports import as_json, write_rows
from leaveout._cli.outputs import check_outputs, write_whole
from leaveout._cli.predict import write_predictions
from leaveout._report.content import Analysis


def run(arguments: Arguments) -> None:
    check_arguments(arguments)
    given = {"--out": arguments.out, "--rows": arguments.rows, "--report": arguments.report}
    names = {flag: name for flag, name in given.items() if name is not None}
    check_outputs(names, arguments.file, arguments.predict)
    analysis = analyse(arguments)
    write: dict[str, Callable[[Analysis, BinaryIO], None]] = {
        "--out": partial(write_predictions, arguments.out),
        "--rows": partial(write_rows, arguments.rows),
        "--report": _write_report,
    }
    writers = {name: partial(write[flag], analysis) for flag, name in names.items()}
    write_whole(writers)
    if arguments.json:
        print(as_json(analysis))
    else:
        from leaveout._cli.summary import as_summary

        print(as_summary(analysis, list(writers)))


def _write_report(analysis: Analysis, file: BinaryIO) -> None:
    from leaveout._report.page import render

    file.write(render(analysis).encode(errors="backslashreplace"))
