"""How compiled code reaches the simulator's state.

Passing arrays between Numba functions costs reference counting, and seven words for each array. So the whole
state hangs off one record, passed as a single pointer, and a table inside it is just an address and a length.
The engine can then say `world.jobs[job_id].retries`, since `models.native.tables` teaches Numba to index a table.

Whoever fills in an address keeps the array alive.
"""

import zlib
from typing import Any

import numpy as np

Record = Any
"""A pointer to one of the records in `state`."""

# Constants are NumPy's: Numba compiles a function again for each Python integer or boolean that is passed to it.
FIRST: Any = np.int64(0)
NONE: Any = np.int64(-1)
YES: Any = np.bool_(True)
NO: Any = np.bool_(False)

ROW_OF: dict[np.dtype, np.dtype] = {}
"""For each type of table, the type of its rows."""


def constants(count: int) -> Any:
    """The numbers from 0, to be unpacked into the names of an enumeration."""
    return tuple(np.arange(count))


def record(**fields: Any) -> np.dtype:
    """A record type. Wide fields go first, so that none is padded."""
    return np.dtype(sorted(fields.items(), key=lambda field: -np.dtype(field[1]).alignment), align=True)


def rows(row: Any, has_columns: bool = False) -> np.dtype:
    """The type of a table of `row`. Its second field is named after the row, which makes the type distinct."""
    tag = zlib.crc32(repr(np.dtype(row).descr).encode())
    fields = [("address", "u8"), (f"rows_of_{tag}", "i8")]
    table = np.dtype(fields + [("columns", "i8")] * has_columns, align=True)
    ROW_OF[table] = np.dtype(row)
    return table


def pointing_at(layout: np.dtype, values: dict[str, Any]) -> np.ndarray:
    """One record with these values, in which each table points at an array."""
    fields = []
    for name in layout.names or ():
        value = values[name]
        if layout[name] in ROW_OF:
            assert value.dtype == ROW_OF[layout[name]] and value.flags.c_contiguous, name
            value = value.ctypes.data, *value.shape
        fields.append(value)
    return np.array([tuple(fields)], layout)
