"""A doubt about an answer, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Something to know before trusting a result.

    Attributes
    ----------
    code : str
        A stable name, listed in the glossary of notes.
    message : str
        What was found and what it means, in plain words.
    """

    code: str
    message: str

    def __str__(self) -> str:
        return self.message
