"""Compiles the entry points to an object file: `python -m workerplan.models.native.building FOLDER`.

Numba only turns Python into LLVM's IR here. Left to optimise, it would do so for each of some two hundred functions,
with all that it calls. LLVM then optimises the whole once, for any CPU of this kind.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from workerplan.models.native import sources
from workerplan.models.native.loading import target_machine
from workerplan.models.sim.engine.compiling import IS_INLINED

# Without Numba's runtime, compiled code can allocate nothing, and so counts no references.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def _unoptimised() -> llvm.ModuleRef:
    """The IR of every function. Each entry point has its name in `sources.ENTRY_POINTS`."""
    os.environ |= {
        "NUMBA_DISABLE_JIT": "0",
        "NUMBA_OPT": "0",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    import numba
    from numba.extending import register_jitable

    import workerplan.models.native.tables  # noqa: F401

    for function in IS_INLINED:
        register_jitable(no_cfunc_wrapper=True, **OPTIONS)(function)
    modules = []
    for name, (function, layout) in sources.ENTRY_POINTS.items():
        callback = numba.cfunc(numba.int64(numba.from_dtype(layout), numba.int64), **OPTIONS)(function)
        modules.append(llvm.parse_assembly(callback.inspect_llvm()))
        # The C wrapper would need Numba in order to report an error, so the function inside it is called instead.
        modules[-1].get_function(callback.native_name.removeprefix("cfunc.")).name = name
    for other in modules[1:]:
        modules[0].link_in(other)
    return modules[0]


def _mangled(function: Callable[..., Any]) -> str:
    """How the symbol of each of a function's versions begins, in the Itanium C++ ABI."""
    parts = f"{function.__module__}.{function.__name__}".split(".")
    return "_ZN" + "".join(f"{len(part)}{part}" for part in parts)


def object_file() -> bytes:
    """Machine code that needs only the C library."""
    module = _unoptimised()
    inlined = tuple(_mangled(function) for function, is_inlined in IS_INLINED.items() if is_inlined)
    apart = tuple(_mangled(function) for function, is_inlined in IS_INLINED.items() if not is_inlined)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name not in sources.ENTRY_POINTS:
            each.linkage = "internal"
        if each.name.startswith(inlined):
            each.add_function_attribute("alwaysinline")
        elif each.name.startswith(apart):
            each.add_function_attribute("noinline")
    machine = target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    needed = [
        each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")
    ]
    if missing := [name for name in needed if not hasattr(ctypes.CDLL(None), name)]:
        raise RuntimeError(f"Compiled code calls {', '.join(missing)}, which the C library does not have.")
    return machine.emit_object(module)


if __name__ == "__main__":
    gc.disable()  # nearly all that Numba allocates is kept to the end
    path = Path(sys.argv[1]) / sources.cached_name()
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(object_file())
    partial.replace(path)
