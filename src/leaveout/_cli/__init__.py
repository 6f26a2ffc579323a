"""The `leaveout` command. Heavy libraries are imported only once the arguments are parsed."""

from .entry import main

__all__ = ["main"]
