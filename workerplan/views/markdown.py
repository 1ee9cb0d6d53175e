"""A document as Markdown, in which a user's text stays text."""

import re
from collections.abc import Iterable

from workerplan.views.document import Block, Code, Paragraph, Steps, Table, is_empty

STYLES = {"lead": "**{}**", "warning": "> {}"}


def render(blocks: Iterable[Block]) -> str:
    """Its blocks, with a blank line between them."""
    return "\n\n".join(_block(block) for block in blocks if not is_empty(block))


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return STYLES.get(block.style, "{}").format(escaped(block.text))
        case Steps():
            items = (f"{number}. {escaped(item)}" for number, item in enumerate(block.items, 1))
            return "\n".join([escaped(block.title), "", *items])
        case Table():
            header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in (block.header, *block.rows))
            return "\n".join([header, "|---" * len(block.header) + "|", *rows])
        case Code():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{escaped(block.title)}:\n\n{fence}{block.language}\n{block.text}\n{fence}"
    return f"<details><summary>{escaped(block.title)}</summary>\n\n{render(block.blocks)}\n\n</details>"


def escaped(text: object) -> str:
    """One line in which nothing is markup, maths, a link or a mention."""
    line = re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", " ".join(str(text).split()))
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
