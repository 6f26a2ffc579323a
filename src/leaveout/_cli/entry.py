"""Parse the arguments, run, and turn every expected failure into one message and a status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, UnusedCliTokensError

from leaveout._cli.arguments import Arguments
from leaveout._text import printable

BAD_INPUT = 2
INTERRUPTED = 130
READER_GONE = 141
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if argv is None:
        # The process is ours. Searching the libraries' many objects for cycles, as they are
        # imported and again on exit, would take a good part of a short run.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    if sys.stdout is None:
        return _fail("Standard output is closed. To discard the answer, send it to a file.")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    tokens = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    app = App(
        name="leaveout",
        usage="Usage: leaveout FILE --target COLUMN [OPTIONS]",
        help_format="plaintext",
        default_command=_leaveout,
    )
    try:
        command, bound, _ = app.parse_args(tokens, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted.", INTERRUPTED)
    except BrokenPipeError:
        # Python flushes again on exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
    except UnusedCliTokensError as error:
        return _fail(
            f"No option takes {' '.join(error.unused_tokens or ())}. Put quotes round a name with "
            "spaces, and commas without spaces between several names."
        )
    except CycloptsError as error:
        error.verbose = False
        return _fail(f"{error} See leaveout --help.")
    except MemoryError:
        return _fail("There is not enough memory. Use fewer columns, or --model ridge.")
    except (ValueError, TypeError, OSError) as error:
        return _fail(str(error))
    return 0


def _leaveout(arguments: Arguments) -> None:
    """How well can a column be predicted from the others, on rows that the model has not seen?

    Every row is held out in turn. The answer comes with an error bar, against a baseline.
    """
    from leaveout._cli.run import run

    run(arguments)


def _fail(message: str, status: int = BAD_INPUT) -> int:
    if sys.stderr is not None:  # Or else `print` would take standard output.
        print("leaveout:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    return status
