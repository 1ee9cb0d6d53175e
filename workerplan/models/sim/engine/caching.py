"""Where the compiled simulator is kept between runs, since compiling it takes about a minute.

Numba tries `NUMBA_CACHE_DIR`, the installed package and the user's cache folder, in that order. In a container all
three can be read-only, and it then goes in a private folder among the temporary files.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

SHARED_BITS = stat.S_IRWXG | stat.S_IRWXO


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result if there is anywhere to keep it."""
    options: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        with contextlib.suppress(OSError, RuntimeError):
            numba.config.CACHE_DIR = str(_private_folder())  # type: ignore[attr-defined]
            dispatcher.enable_caching()
    return dispatcher


def _private_folder() -> Path:
    """A cache is code, so one that another user could write to is never read."""
    folder = Path(tempfile.gettempdir()) / f"workerplan-cache-{os.getuid()}"
    folder.mkdir(mode=stat.S_IRWXU, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & SHARED_BITS:
        raise PermissionError(folder)
    return folder
