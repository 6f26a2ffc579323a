"""One run of the command, from the parsed arguments to what is printed and written."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from leaveout._cli.analyse import analyse
from leaveout._cli.arguments import Arguments
from leaveout._cli.outputs import check_outputs, write_whole
from leaveout._report.content import Analysis


def run(arguments: Arguments) -> None:
    outputs = {"--rows": arguments.rows, "--report": arguments.report}
    check_outputs(
        {flag: name for flag, name in outputs.items() if name is not None}, arguments.file
    )
    analysis = analyse(arguments)
    writers: dict[str, Callable[[BinaryIO], object]] = {}
    if arguments.rows is not None:
        from leaveout._cli.exports import write_rows

        writers[arguments.rows] = partial(write_rows, analysis)
    if arguments.report is not None:
        writers[arguments.report] = partial(_write_report, analysis)
    write_whole(writers)
    if arguments.json:
        from leaveout._cli.exports import as_json

        print(as_json(analysis))
    else:
        from leaveout._cli.summary import as_summary

        print(as_summary(analysis, list(writers)))


def _write_report(analysis: Analysis, file: BinaryIO) -> None:
    from leaveout._report.page import render

    file.write(render(analysis).encode(errors="backslashreplace"))
