"""A file of JSON documents, one at a time: one a line, or each indented over many lines, or only one.

A document begins with a bracket at the start of a line. It ends on that line, or else at the first line that
holds only the matching bracket, or else with the file. Other lines, such as a worker's own log, are passed over.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from workerplan.runs.reading import stream

OPENING = re.compile(r'\{\s*(?:"|$)|\[\s*(?:[\[{]|$)')
CLOSING = {"{": "}", "[": "]"}
ENDING = " \t,"  # what may follow a document on its line


def documents(path: Path) -> Iterator[str]:
    """The text of each document. A line that was cut short comes as it is."""
    lines: list[str] = []
    size = 0
    one_a_line = False
    for block in stream.blocks(path, "replace", longest_line=stream.MAX_DOCUMENT_CHARS):
        for line in block.split("\n"):
            if lines:
                lines.append(line)
                size += len(line)
                if line.rstrip(ENDING) == CLOSING[lines[0][0]]:
                    yield "".join(lines).rstrip(ENDING)
                    lines = []
            elif OPENING.match(line):
                one_a_line = one_a_line or line.rstrip(ENDING).endswith(CLOSING[line[0]])
                if one_a_line and len(line) > 2:
                    yield line.rstrip(ENDING)
                else:
                    lines = [line]
                    size = len(line)
        if lines and size > stream.MAX_DOCUMENT_CHARS:
            raise stream.too_large(path, f"{stream.MAX_DOCUMENT_CHARS // 2**20} MiB for one JSON document")
    if lines:
        yield "".join(lines)
