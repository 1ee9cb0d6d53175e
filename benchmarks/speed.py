"""The simulator and the command line against SimPy and Ciw, side by side, with a check that the models agree."""

import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import ciw

import workerplan as wp
from benchmarks import simpy_models
from benchmarks.harness import MODEL, command, cpu_timed, hold
from workerplan.models.sim import running, simulate

ROOT = Path(__file__).parents[1]
VERDICTS = ROOT / "tests/data/verdicts"
REPLICATIONS = 20
SERVERS, LOAD, SIGMA, DURATION_S = 32, 0.9, 0.5, 7200


def _ours(scenario, fleet):
    """CPU seconds per replication, set-up included, and the mean of each metric."""
    with mock.patch.object(running, "CORES", 1):
        cpu_s, outcomes = cpu_timed(lambda: simulate(scenario, fleet, 0, range(REPLICATIONS)))
    return cpu_s / REPLICATIONS, {name: values.mean() for name, values in outcomes.metrics.items()}


def benchmark_model() -> float:
    """Returns the CPU seconds of one SimPy run of 2x8."""
    simpy_s = {}
    for fleet, target in {wp.Fleet(2, 8): 70, wp.Fleet(4, 16): 50}.items():
        simpy_s[fleet], theirs = cpu_timed(lambda fleet=fleet: simpy_models.backlog(*fleet))
        cpu_s, ours = _ours(wp.load(MODEL), fleet)
        ratio = simpy_s[fleet] / cpu_s
        hold(
            f"Benchmark model, {fleet}",
            f"{50_000 / cpu_s:,.0f} jobs per CPU-second, {ratio:.0f}x SimPy",
            f"{target}x",
            ratio >= target,
        )
        gaps = [
            abs(ours["drain_s"] / theirs["drain_s"] - 1),
            *(abs(ours[k] - theirs[k]) for k in ("throttled_share", "failed_share")),
        ]
        hold("  the two agree", f"drain, throttled and failed within {max(gaps):.2%}", "1%", max(gaps) < 0.01)
    return simpy_s[wp.Fleet(2, 8)]


def _ciw_waits() -> list[float]:
    ciw.seed(0)
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(SERVERS * LOAD)],
        service_distributions=[ciw.dists.Lognormal(-(SIGMA**2) / 2, SIGMA)],
        number_of_servers=[SERVERS],
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(DURATION_S)
    return [record.waiting_time for record in simulation.get_all_records()]


def one_queue() -> None:
    scenario = wp.Scenario.from_dict(
        {
            "work": {"arrivals": f"{SERVERS * LOAD}/s", "duration": f"{DURATION_S}s"},
            "job": {"one": {"steps": [{"wait": {"mean": "1s", "sigma": SIGMA}}]}},
        }
    )
    cpu_s, ours = _ours(scenario, wp.Fleet(1, SERVERS))
    others = {
        "SimPy": (50, lambda: simpy_models.mgc(SERVERS, SERVERS * LOAD, 1.0, SIGMA, DURATION_S)),
        "Ciw": (100, _ciw_waits),
    }
    for name, (target, run) in others.items():
        their_s, waits = cpu_timed(run)
        ratio = (ours["jobs"] / cpu_s) / (len(waits) / their_s)
        hold(
            "M/G/32 at 90%",
            f"{ours['jobs'] / cpu_s:,.0f} jobs per CPU-second, {ratio:.0f}x {name}",
            f"{target}x",
            ratio >= target,
        )
        gap = abs(statistics.mean(waits) / ours["wait_mean_s"] - 1)
        hold("  the two agree", f"mean wait within {gap:.1%}", "15%, for one run's chance", gap < 0.15)


def plans(simpy_s: float) -> None:
    grid = ("--set", "search.max_instances=50", "--set", "search.max_concurrency=64", "--json")
    small = command("plan", MODEL, *grid)
    slots = json.loads(small.output)["recommended"]["slots"]
    figure = (
        f"{small.wall_s:.1f} s; {small.cpu_s:.1f} s of CPU, or {small.cpu_s / simpy_s:.1f} SimPy runs; "
        f"{slots} slots"
    )
    hold(
        "plan over 50 x 64", figure, "5 runs; 13 to 15 slots", small.cpu_s < 5 * simpy_s and 13 <= slots <= 15
    )


def production_plans(simpy_s: float) -> None:
    for path in sorted((ROOT / "tests/data/answers").glob("slow-*.toml")):
        used = command("plan", path, "--json")
        runs = used.cpu_s / simpy_s
        hold(
            f"plan {path.stem}",
            f"{used.wall_s:.1f} s; the CPU of {runs:.1f} SimPy runs",
            "20 runs",
            runs <= 20,
        )
    for name, most_s in {"daily-peak": 10, "saas": 15, "saas-keda": 30}.items():
        used = command("plan", ROOT / f"data/examples/{name}.toml", "--json")
        hold(
            f"plan {name}", f"{used.wall_s:.1f} s, {used.peak_mb:.0f} MB", f"{most_s} s", used.wall_s < most_s
        )


def ten_million_a_day(simpy_s: float) -> None:
    cpu_s, outcomes = cpu_timed(lambda: simulate(wp.load(VERDICTS / "estate.toml"), None))
    per_s = outcomes.metrics["jobs"].sum() / cpu_s
    hold("A day of estate", f"{per_s:,.0f} jobs per CPU-second", "3.6 million", per_s >= 3.6e6)
    for name, most in {"check": 30, "plan": 120}.items():
        used = command(name, VERDICTS / "estate.toml", "--json")
        result = json.loads(used.output)
        verdict = result.get("recommended") or result.get("after_changes", {}).get("recommended") or result
        is_decided = verdict["confirmed"] and not verdict["too_close"]
        runs = used.cpu_s / simpy_s
        figure = f"{used.wall_s:.0f} s, {used.peak_mb:.0f} MB; the CPU of {runs:.0f} SimPy runs; decided: {is_decided}"
        hold(f"{name} estate", figure, f"{most} runs, decided", runs <= most and is_decided)


def first_estimates() -> None:
    for name in ("estate", "hundred-million"):
        started_at = time.perf_counter()
        arguments = [sys.executable, "-m", "workerplan", "plan", VERDICTS / f"{name}.toml"]
        with subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stderr if line.startswith("Estimate"))
            took_s = time.perf_counter() - started_at
            process.kill()
        hold(f"The first estimate of {name}", f"{took_s:.1f} s", "2 s", took_s <= 2)


def large_runs() -> None:
    def whole(fleet, *settings):
        options = [part for setting in settings for part in ("--set", setting)]
        return command("predict", MODEL, "--fleet", fleet, "--replications", 1, "--json", *options)

    start_s = whole("2x8", "work.backlog=1").cpu_s
    unlimited = ("downstream.api.limits=[]", "downstream.db.connections=10000")
    stream = ("work.backlog=0", "goal={}", "work.arrivals=100/s", *unlimited)
    cases = {
        "A backlog of 10 million": lambda part: whole("2x8", f"work.backlog={10_000_000 // part}"),
        "A week at 100/s": lambda part: whole("4x16", *stream, f"work.duration={168 / part}h"),
        "10,000 slots, 10 million jobs": lambda part: whole(
            "500x20", f"work.backlog={10_000_000 // part}", *unlimited
        ),
    }
    for name, run in cases.items():
        quarter, full = run(4), run(1)
        power = math.log((full.cpu_s - start_s) / (quarter.cpu_s - start_s), 4)
        figure = f"{full.wall_s:.1f} s, {full.peak_mb:.0f} MB; time grows as jobs^{power:.2f}"
        hold(name, figure, "linear, 500 MB", power < 1.15 and full.peak_mb < 500)


def start_up() -> None:
    help_s = min(command("--help").wall_s for _ in range(3))
    hold("--help", f"{help_s:.2f} s", "0.3 s", help_s < 0.3)


def main() -> None:
    simulate(wp.load(MODEL, {"work.backlog": 1}), wp.Fleet(1, 1))
    start_up()
    simpy_s = benchmark_model()
    one_queue()
    plans(simpy_s)
    production_plans(simpy_s)
    ten_million_a_day(simpy_s)
    first_estimates()
    large_runs()
