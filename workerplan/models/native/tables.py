"""Teaches Numba to index the tables of `sim.engine.memory`. Only the process that compiles imports it.

With NUMBA_BOUNDSCHECK=1, an index out of bounds stops the process.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.extending import lower_builtin, type_callable

from workerplan.models.native.sources import CHECKS_BOUNDS
from workerplan.models.sim.engine.memory import ROW_OF

WORD = ir.IntType(64)
ADDRESS, LENGTH, COLUMNS = range(3)
_ROW_TYPES = {from_dtype(table): from_dtype(row) for table, row in ROW_OF.items()}


def _is_index(index: Any) -> bool:
    return isinstance(index, types.Integer | types.BaseTuple)


@type_callable(operator.getitem)
def _type_of_row(context: Any) -> Any:
    return lambda table, index: _ROW_TYPES.get(table) if _is_index(index) else None


@type_callable(operator.setitem)
def _type_of_store(context: Any) -> Any:
    return lambda table, index, value: types.none if table in _ROW_TYPES and _is_index(index) else None


@type_callable(len)
def _type_of_length(context: Any) -> Any:
    return lambda table: types.int64 if table in _ROW_TYPES else None


def _word(builder: Any, table: Any, place: int) -> Any:
    word = builder.load(builder.gep(builder.bitcast(table, WORD.as_pointer()), [WORD(place)]))
    # No table moves or grows during a run. Told so, LLVM does not read its address again after every store.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def _checked(context: Any, builder: Any, index: Any, index_type: Any, table: Any, bound: int) -> Any:
    index = context.cast(builder, index, index_type, types.int64)
    if CHECKS_BOUNDS:
        with builder.if_then(builder.icmp_unsigned(">=", index, _word(builder, table, bound))):
            trap = builder.module.declare_intrinsic("llvm.trap", fnty=ir.FunctionType(ir.VoidType(), []))
            builder.call(trap, [])
    return index


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    table, index = args[:2]
    table_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Integer):
        place = _checked(context, builder, index, index_type, table, LENGTH)
    else:
        row = _checked(context, builder, builder.extract_value(index, 0), index_type[0], table, LENGTH)
        column = _checked(context, builder, builder.extract_value(index, 1), index_type[1], table, COLUMNS)
        place = builder.add(builder.mul(row, _word(builder, table, COLUMNS)), column)
    row_pointer = context.get_data_type(_ROW_TYPES[table_type]).as_pointer()
    return builder.gep(builder.inttoptr(_word(builder, table, ADDRESS), row_pointer), [place])


@lower_builtin(operator.getitem, types.Record, types.Integer)
@lower_builtin(operator.getitem, types.Record, types.BaseTuple)
def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.unpack_value(builder, signature.return_type, _address(context, builder, signature, args))


@lower_builtin(operator.setitem, types.Record, types.Integer, types.Number)
@lower_builtin(operator.setitem, types.Record, types.BaseTuple, types.Number)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], _ROW_TYPES[signature.args[0]])
    builder.store(value, _address(context, builder, signature, args))
    return context.get_dummy_value()


@lower_builtin(len, types.Record)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _word(builder, args[0], LENGTH)
