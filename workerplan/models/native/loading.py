"""Finding the object file, compiling it if there is none, and calling it."""

import ctypes
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite import binding as llvm

from workerplan.models.native import sources

log = logging.getLogger("workerplan")

# Numba's calling convention: where to put the result and any exception, and then the arguments. It returns a status.
_PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64
)


class MachineCode:
    """The entry points of an object file. They run without Python's lock."""

    def __init__(self, object_file: bytes) -> None:
        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._linker.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._linker.finalize_object()
        self._functions = {
            name: _PROTOTYPE(self._linker.get_function_address(name)) for name in sources.ENTRY_POINTS
        }

    def simulate(self, world: np.ndarray, budget: int) -> int:
        """Call `sim.engine.loop.run`."""
        return self._call("simulate", world, budget)

    def fluid(self, network: np.ndarray, steps: int) -> int:
        """Call `fluid.stepping.run`."""
        return self._call("fluid", network, steps)

    def _call(self, name: str, record: np.ndarray, argument: int) -> int:
        result, exception = ctypes.c_int64(), ctypes.c_void_p()
        if self._functions[name](ctypes.byref(result), ctypes.byref(exception), record.ctypes.data, argument):
            raise RuntimeError(f"The compiled function {name} raised an exception.")
        return result.value


def target_machine() -> llvm.TargetMachine:
    """Any CPU of this machine's kind."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)


@cache
def machine_code() -> MachineCode:
    """It is loaded once in each process."""
    return MachineCode(object_file())


def object_file() -> bytes:
    """The one that came in the wheel, if it matches the sources. Otherwise the one in the cache."""
    shipped = sources.FOLDER / sources.shipped_name()
    if shipped.exists():
        return shipped.read_bytes()
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or sources.FOLDER / "__pycache__").absolute()
    with suppress(OSError):
        return (folder / sources.cached_name()).read_bytes()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return _compiled_into(folder)
    with tempfile.TemporaryDirectory() as scratch:
        return _compiled_into(Path(scratch))


def _compiled_into(folder: Path) -> bytes:
    """Processes that start together wait for the first."""
    from filelock import FileLock

    path = folder / sources.cached_name()
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.warning(
                "Compiling the simulator. This takes about 20 s, and is needed only when its code changes."
            )
            command = [sys.executable, "-m", "workerplan.models.native.building", str(folder)]
            subprocess.run(command, cwd=sources.FOLDER.parents[2], check=True)
    if not path.exists():
        raise RuntimeError("The simulator's code has changed since it was imported. Start Python again.")
    return path.read_bytes()
