"""One model of a document, which the terminal, HTML and Markdown each render. All of its text is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Paragraph:
    """It is left out if it has no text."""

    text: str
    style: Literal["plain", "lead", "soft", "warning"] = "plain"


@dataclass(frozen=True)
class Steps:
    """A numbered list under a title. It is left out if it has no items."""

    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    optional: Sequence[str] = ()
    """The columns that a terminal leaves out, for want of width."""


@dataclass(frozen=True)
class Code:
    """Text to paste, under where it goes."""

    title: str
    text: str
    language: str = ""


@dataclass(frozen=True)
class Details:
    """What is there on request: folded on a page, and behind `--details` in a terminal."""

    title: str
    blocks: Sequence["Block"]


Block = Paragraph | Steps | Table | Code | Details


def is_empty(block: Block) -> bool:
    """Whether a block has nothing to show."""
    match block:
        case Paragraph() | Code():
            return not block.text
        case Steps():
            return not block.items
        case Table():
            return not block.rows
    return all(map(is_empty, block.blocks))
