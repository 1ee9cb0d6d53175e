"""Making the engine's tables from plain values."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
Tables = dict[str, Array]
EMPTY_FIFO = {"head": -1, "tail": -1}


class Link(NamedTuple):
    """A field of one table that points into another. `starts` and `lengths` have a value for each row, or one."""

    table: str
    path: tuple[str, ...]
    target: str
    starts: Any
    lengths: Any


def table(dtype: np.dtype, length: int, **columns: Any) -> Array:
    """Rows of `dtype`, zero but for the given columns. A nested record is given as a dict."""
    rows = np.zeros(length, dtype)
    _fill(rows, columns)
    return rows


def stack(dtype: np.dtype, rows: list[dict[str, Any]]) -> Array:
    """A table from a dict for each row."""
    result = np.zeros(len(rows), dtype)
    for index, row in enumerate(rows):
        _fill(result[index : index + 1], row)
    return result


def joined(dtype: np.dtype, parts: list[Array]) -> Array:
    """Tables end to end."""
    raw = [np.ascontiguousarray(part).view(np.uint8) for part in parts if len(part)]
    return np.concatenate([np.empty(0, np.uint8), *raw]).view(dtype)


def starts_of(lengths: Any) -> Array:
    """Where each of several tables begins, once they are joined."""
    return np.cumsum(lengths, dtype=np.int64) - np.asarray(lengths, dtype=np.int64)


def columns_of(instance: Any, *left_out: str) -> dict[str, Any]:
    """A dataclass's fields, as columns."""
    return {
        field.name: getattr(instance, field.name) for field in fields(instance) if field.name not in left_out
    }


def or_forever(seconds: float | None) -> float:
    """A time that may be unset, which means that it never comes."""
    return np.inf if seconds is None else seconds


def _fill(rows: Array, columns: dict[str, Any]) -> None:
    for name, value in columns.items():
        if isinstance(value, dict):
            _fill(rows[name], value)
        else:
            rows[name] = value
