from types import SimpleNamespace

import pytest

from loadgen.instances import health


class OneCore:
    working = True
    cores = 1.0


def watch(monkeypatch, stolen, workers_busy):
    """Ten seconds of one instance, on a machine whose counters are made up."""
    now = SimpleNamespace(s=0.0)
    monkeypatch.setattr(health.psutil, "cpu_percent", lambda percpu: [50.0])
    monkeypatch.setattr(
        health.psutil, "cpu_times", lambda percpu: [SimpleNamespace(steal=7 + stolen * now.s)]
    )
    monkeypatch.setattr(health.Health, "_sample_instance", lambda *_: workers_busy * now.s)
    clock = SimpleNamespace(now=lambda: now.s, late_s=0.0, sleeps=1, slept_s=1.0)
    watcher = health.Health(clock, None, [OneCore()])
    for now.s in range(11):
        watcher.sample()
    watcher.conclude([])
    return watcher


@pytest.mark.parametrize(
    ("stolen", "workers_busy", "saturated"), [(0.15, 0.9, True), (0.15, 0.1, False), (0.02, 1.0, False)]
)
def test_stolen_time_spoils_only_a_run_that_needed_the_cpu(monkeypatch, stolen, workers_busy, saturated):
    watcher = watch(monkeypatch, stolen, workers_busy)
    assert watcher.stolen == stolen
    assert ["took 15%" in complaint for complaint in watcher.complaints] == [True] * saturated
