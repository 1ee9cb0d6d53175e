"""What is compiled, and the keys by which an object file is known to match it."""

import hashlib
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from workerplan.models.fluid import stepping
from workerplan.models.sim.engine import loop, state
from workerplan.models.sim.engine.compiling import IS_INLINED

ENTRY_POINTS = {"simulate": (loop.run, state.WORLD), "fluid": (stepping.run, stepping.NETWORK)}
"""Each takes a record of its type and an integer, and returns an integer."""
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
FOLDER = Path(__file__).parent
COMPILER_FILES = (FOLDER / "building.py", FOLDER / "tables.py")


def functions() -> list[Callable[..., Any]]:
    """All that are compiled, in an order that does not depend on what was imported first."""
    every = [*IS_INLINED, *(function for function, _ in ENTRY_POINTS.values())]
    return sorted(every, key=lambda function: (function.__module__, function.__name__))


def shipped_name() -> str:
    """That of the object file in a wheel. It is the same on every version of Python."""
    files = sorted({function.__code__.co_filename for function in functions()})
    return _name(Path(file).read_bytes() for file in files)


def cached_name() -> str:
    """That of the object file in the cache. It comes from bytecode, so no comment or docstring changes it."""
    return _name(
        repr(
            (each.__name__, IS_INLINED.get(each), each.__defaults__, _bytecode(each.__code__, each.__doc__))
        ).encode()
        for each in functions()
    )


def _name(code: Iterable[bytes]) -> str:
    # Each table is named after the layout of its rows, so these two cover every record.
    layouts = [layout.descr for _, layout in ENTRY_POINTS.values()]
    constants = [list(_constants(function)) for function in functions()]
    key = hashlib.sha256(repr((layouts, constants, CHECKS_BOUNDS)).encode())
    for part in (*code, *map(Path.read_bytes, COMPILER_FILES)):
        key.update(part)
    return f"engine-{sys.platform}-{platform.machine()}-{key.hexdigest()[:24]}.o"


def _bytecode(code: CodeType, docstring: str | None = None) -> tuple[Any, ...]:
    literals = [_bytecode(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, [each for each in literals if each is None or each != docstring]


def _constants(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """Numba freezes each global that a function reads, in its own module or as another's attribute."""
    names = sorted(function.__code__.co_names)
    modules = [each for each in map(function.__globals__.get, names) if isinstance(each, ModuleType)]
    for scope in (function.__globals__, *map(vars, modules)):
        for name in names:
            if isinstance(value := scope.get(name), int | float | tuple | np.generic):
                yield name, np.asarray(value).tolist()
