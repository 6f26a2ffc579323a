"""One run of the command, from the parsed arguments to what is printed and written."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from .._report.content import Analysis
from .analyse import analyse
from .arguments import Arguments
from .outputs import check_outputs, write_whole


def run(arguments: Arguments) -> None:
    outputs = {"--rows": arguments.rows, "--report": arguments.report}
    check_outputs(
        {flag: name for flag, name in outputs.items() if name is not None}, arguments.file
    )
    analysis = analyse(arguments)
    writers: dict[str, Callable[[BinaryIO], object]] = {}
    if arguments.rows is not None:
        from .exports import write_rows

        writers[arguments.rows] = partial(write_rows, analysis)
    if arguments.report is not None:
        writers[arguments.report] = partial(_write_report, analysis)
    write_whole(writers)
    if arguments.json:
        from .exports import as_json

        print(as_json(analysis))
    else:
        from .summary import print_summary

        print_summary(analysis, list(writers))


def _write_report(analysis: Analysis, file: BinaryIO) -> None:
    from .._report.page import render

    file.write(render(analysis).encode(errors="backslashreplace"))
