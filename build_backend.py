"""Hatchling, with the simulator compiled into each wheel. An editable install compiles it on first use instead."""

import re
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling.build import (  # noqa: F401
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
NEEDED_TO_COMPILE = {"filelock", "lazy-loader", "llvmlite", "numba", "numpy", "pydantic", "tomli-w"}


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Those of the project's dependencies that compiling imports."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [each for each in dependencies if re.split("[<>=]", each)[0] in NEEDED_TO_COMPILE]


class CompileHook(BuildHookInterface):
    """Adds the object file, and tags the wheel for this platform and any Python 3."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        sys.path.insert(0, str(ROOT))
        from workerplan.models.native import loading, sources

        path = Path(self.scratch.name) / sources.shipped_name()
        path.write_bytes(loading.object_file())
        build_data["force_include"][str(path)] = str(sources.FOLDER.relative_to(ROOT) / path.name)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{re.sub('[-.]', '_', sysconfig.get_platform())}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
