"""How compiled code reaches the simulator's state.

Passing arrays between Numba functions costs reference counting, and seven words for each array. So the whole
state hangs off one record, passed as a single pointer, and a table inside it is just an address and a length.
This module teaches Numba to index such a table, so that the engine can say `world.jobs[job_id].retries`.

Indexes are not checked unless NUMBA_BOUNDSCHECK=1 is set. Whoever fills in an address keeps the array alive.
"""

import operator
from typing import Any

import numpy as np
from numba import config, from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

Record = Any
"""A pointer to one of the records in `state`."""

# Constants are NumPy's: Numba compiles a function again for each Python integer or boolean that is passed to it.
FIRST: Any = np.int64(0)
NONE: Any = np.int64(-1)
YES: Any = np.bool_(True)
NO: Any = np.bool_(False)
CHECKS_BOUNDS = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]

_ROW_OF: dict[types.Type, types.Type] = {}


def constants(count: int) -> Any:
    """The numbers from 0, to be unpacked into the names of an enumeration."""
    return tuple(np.arange(count))


def record(**fields: Any) -> np.dtype:
    """A record type. Wide fields go first, so that none is padded."""
    return np.dtype(sorted(fields.items(), key=lambda field: -np.dtype(field[1]).alignment), align=True)


def rows(row: Any) -> np.dtype:
    """The type of a table of `row`. Its last field is named after the row, which makes the type distinct."""
    row_type = from_dtype(np.dtype(row))
    tag = next((n for n, known in enumerate(_ROW_OF.values()) if known == row_type), len(_ROW_OF))
    table = np.dtype([("address", "u8"), (f"rows_of_{tag}", "i8")], align=True)
    _ROW_OF[from_dtype(table)] = row_type
    return table


@type_callable(operator.getitem)
def _type_of_row(context: Any) -> Any:
    return lambda table, index: _ROW_OF.get(table) if isinstance(index, types.Integer) else None


@type_callable(len)
def _type_of_length(context: Any) -> Any:
    return lambda table: types.int64 if table in _ROW_OF else None


def _word(builder: Any, table: Any, place: int) -> Any:
    words = builder.bitcast(table, cgutils.intp_t.as_pointer())
    word = builder.load(builder.gep(words, [cgutils.intp_t(place)]))
    # No table moves or grows during a run. Told so, LLVM does not read its address again after every store.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


@lower_builtin(operator.getitem, types.Record, types.Integer)
def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if CHECKS_BOUNDS:
        cgutils.do_boundscheck(context, builder, index, _word(builder, args[0], 1))
    start = builder.inttoptr(
        _word(builder, args[0], 0), context.get_data_type(signature.return_type).as_pointer()
    )
    return context.unpack_value(builder, signature.return_type, builder.gep(start, [index]))


@lower_builtin(len, types.Record)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _word(builder, args[0], 1)
