"""Sample payloads for the user's jobs. They may be private, so no message quotes one."""

import contextlib
import json
from pathlib import Path
from typing import Any

from workerplan.errors import InputError
from workerplan.files import read_text

MAX_PAYLOAD_BYTES = 16 * 2**20


def read_payloads(path: Path) -> list[Any]:
    """One JSON value to a line, or one JSON list of them over the whole of a `.json` file."""
    text, number = read_text(path, MAX_PAYLOAD_BYTES), 0
    payloads = []
    try:
        with contextlib.suppress(ValueError):
            if path.suffix.lower() == ".json":
                whole = json.loads(text)
                payloads, text = whole if isinstance(whole, list) else [whole], ""
        for line in text.split("\n"):
            number += 1
            payloads += [json.loads(line)] if line.strip() else []
    except (ValueError, RecursionError):
        raise InputError(f"{path}: line {number} is not JSON. Write one payload to a line.") from None
    if not payloads:
        raise InputError(f"{path}: holds no payload. Write one to a line, as JSON.")
    return payloads
