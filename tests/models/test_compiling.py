"""Which machine code is run, and when it is compiled again."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

import workerplan
from workerplan.models import limiters
from workerplan.models.native import loading, sources
from workerplan.models.sim.engine import slots, state

NAMES = "from workerplan.models.native import sources; print(sources.cached_name(), sources.shipped_name())"


@pytest.mark.parametrize(
    ("old", "new", "compiles_again"),
    [
        ("# a pacer can put it back in line", "# reworded\n", False),
        ("Give one job to the instance", "Hand one job to the instance", False),
        ("fleet.refused > 1", "fleet.refused > 2", True),
        ("fleet.refused > 1", "fleet.refused >= 1", True),
        ("fleet.refused > 1", "fleet.running > 1", True),
        ("@compiled\ndef serve(", "@compiled_apart\ndef serve(", True),
    ],
)
def test_only_an_edit_to_code_compiles_again_and_any_edit_refuses_a_wheels_engine(
    tmp_path, old, new, compiles_again
):
    shutil.copytree(
        Path(workerplan.__file__).parent, tmp_path / "workerplan", ignore=lambda *_: ["__pycache__"]
    )
    path = tmp_path / "workerplan/models/sim/engine/fetching.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    cached, shipped = subprocess.check_output([sys.executable, "-c", NAMES], cwd=tmp_path, text=True).split()
    assert (cached != sources.cached_name()) == compiles_again
    assert shipped != sources.shipped_name()


@pytest.mark.parametrize("first", ["sim.engine.loop", "sim.engine.tallies", "sim.layout", "fluid.stepping"])
def test_the_keys_do_not_depend_on_what_is_imported_first(first):
    names = subprocess.check_output(
        [sys.executable, "-c", f"import workerplan.models.{first}; {NAMES}"], text=True
    )
    assert names.split() == [sources.cached_name(), sources.shipped_name()]


@pytest.mark.parametrize(
    ("module", "name"), [(slots, "MAX_CALLS"), (limiters, "SLACK"), (limiters, "IN_FLIGHT"), (state, "SWEEP")]
)
def test_a_constant_is_in_both_keys(monkeypatch, module, name):
    before = {sources.cached_name(), sources.shipped_name()}
    monkeypatch.setattr(module, name, getattr(module, name) + 1)
    assert before.isdisjoint({sources.cached_name(), sources.shipped_name()})


def test_compiled_code_reads_no_global_that_the_keys_leave_out():
    for function in sources.functions():
        keyed = {name for name, _ in sources._constants(function)}
        for name in set(function.__code__.co_names) & function.__globals__.keys() - keyed:
            value = function.__globals__[name]
            assert isinstance(value, ModuleType) or (
                isinstance(value, FunctionType) and value in sources.functions()
            ), name


def test_a_wheels_engine_is_used_only_under_the_name_of_these_sources(monkeypatch, tmp_path):
    cached = loading.object_file()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sources, "FOLDER", tmp_path)
    (tmp_path / sources.cached_name()).write_bytes(cached)
    (tmp_path / sources.shipped_name()).write_bytes(b"shipped")
    assert loading.object_file() == b"shipped"
    monkeypatch.setattr(slots, "MAX_CALLS", 1)
    monkeypatch.setattr(loading, "_compiled_into", lambda _: b"compiled again")
    assert loading.object_file() == b"compiled again"


def test_where_the_cache_cannot_be_written_it_compiles_in_a_private_folder(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file/cache"))
    monkeypatch.setattr(loading, "_compiled_into", lambda folder: folder.stat().st_mode & 0o777)
    assert loading.object_file() == 0o700


def test_a_prediction_does_not_import_numba(crm_file):
    script = (
        f"import sys, workerplan as wp; wp.predict(wp.load({str(crm_file)!r}), '1x14'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "llvmlite" in modules and "numba" not in modules
