"""Reads Redis's wire protocol, versions 2 and 3, keeping the bytes so that they can be passed on."""

import asyncio
from typing import Any

PUSH = b">"
_BULK = (b"$", b"=", b"!")
_ITEMS_PER_ENTRY = {b"*": 1, b"~": 1, PUSH: 1, b"%": 2}


async def read_value(reader: asyncio.StreamReader, raw: bytearray) -> Any:
    """One command or reply, as text, a whole number, None or a list of these. Its bytes are added to `raw`."""
    line = await reader.readuntil(b"\r\n")
    raw += line
    kind = line[:1]
    if kind == b":":
        return int(line[1:])
    if kind == b"+":
        return line[1:-2].decode(errors="surrogateescape")
    if kind not in _BULK and kind not in _ITEMS_PER_ENTRY:
        return None  # an error, a null, or a kind of value that holds no job
    length = int(line[1:])
    if length < 0:
        return None
    if kind in _BULK:
        data = await reader.readexactly(length + 2)
        raw += data
        return data[:-2].decode(errors="surrogateescape")
    return [await read_value(reader, raw) for _ in range(length * _ITEMS_PER_ENTRY[kind])]
