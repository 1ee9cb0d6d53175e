"""Sample payloads for the user's jobs. They may be private, so no message quotes one."""

import json
from pathlib import Path
from typing import Any

from workerplan.errors import InputError
from workerplan.files import read_text

MAX_PAYLOAD_BYTES = 16 * 2**20


def read_payloads(path: Path) -> list[Any]:
    """One JSON value to a line, or one JSON list of them over the whole of a `.json` file."""
    text = read_text(path, MAX_PAYLOAD_BYTES)
    payloads = None
    if path.suffix.lower() == ".json":
        payloads = _from_document(text)
    if payloads is None:
        payloads = _from_lines(text, path)
    if not payloads:
        raise InputError(f"{path}: holds no payload. Write one to a line, as JSON.")
    return payloads


def _from_document(text: str) -> list[Any] | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, list) else [document]


def _from_lines(text: str, path: Path) -> list[Any]:
    payloads = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                payloads.append(json.loads(line))
            except (ValueError, RecursionError):
                raise InputError(f"{path}: line {number} is not JSON. Write one payload to a line.") from None
    return payloads
