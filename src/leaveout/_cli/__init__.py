"""The `leaveout` command. Heavy libraries are imported only once the arguments are parsed."""

from leaveout._cli.entry import main

__all__ = ["main"]
