"""Time and peak memory of importing a million jobs, in each format. Exits 1 if one misses the target.

    python benchmarks/import_speed.py [--jobs N] [FORMAT ...]

Each import runs in a new process, and its time includes starting Python and writing the run folder.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TARGET_S, TARGET_BYTES = 15, 10**9
TIME_ZERO, GAP_S, JOB_S = 1_798_761_600, 0.05, 0.4
CHILD = """
import resource, sys
from workerplan.runs import import_run
run = import_run(sys.argv[1], output=sys.argv[2])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print((run.attempts.outcome == "ok").sum(), peak)
"""


def stamp(seconds: float, spelling: str) -> str:
    return time.strftime(spelling, time.gmtime(seconds)) + f"{int(seconds % 1 * 1000):03d}"


def celery(job: str, start: float) -> str:
    received, ended = (stamp(at, "%Y-%m-%d %H:%M:%S,") for at in (start, start + JOB_S))
    task = f"Task crm.tasks.export[{job[:8]}-{job[8:12]}-{job[12:16]}-{job[16:20]}-{job[20:]}]"
    return (
        f"[{received}: INFO/MainProcess] {task} received\n"
        f"[{ended}: INFO/ForkPoolWorker-3] {task} succeeded in 0.4000211500002042s: None\n"
    )


def sidekiq(job: str, start: float) -> str:
    began, ended = (stamp(at, "%Y-%m-%dT%H:%M:%S.") for at in (start, start + JOB_S))
    context = f"pid=5213 tid=3fl class=Crm::Export jid={job[8:]}"
    return f"{began}Z {context} INFO: start\n{ended}Z {context} elapsed={JOB_S} INFO: done\n"


def sidekiq_json(job: str, start: float) -> str:
    line = (
        '{"ts":"%sZ","pid":5213,"tid":"3fl","lvl":"INFO","msg":"%s","ctx":{"class":"Export","jid":"%s"%s}}\n'
    )
    began, ended = (stamp(at, "%Y-%m-%dT%H:%M:%S.") for at in (start, start + JOB_S))
    return line % (began, "start", job[8:], "") + line % (ended, "done", job[8:], f',"elapsed":{JOB_S}')


def bullmq(job: str, start: float) -> str:
    ms = int(start * 1000)
    return (
        f'{{"name":"export","data":{{"account":"{job}"}},"opts":{{"attempts":5}},"id":"{job[-12:]}",'
        f'"returnvalue":null,"stacktrace":[],"delay":0,"attemptsStarted":1,"attemptsMade":1,'
        f'"timestamp":{ms - 900},"processedOn":{ms},"finishedOn":{ms + 400}}}'
    )


def table(job: str, start: float) -> str:
    return f"{job},export,{start - 1:.3f},{start:.3f},{start + JOB_S:.3f},ok\n"


# The text before the jobs, a job's text, and the text between jobs and after them.
FORMATS: dict[str, tuple[str, Callable[[str, float], str], str, str]] = {
    "celery": ("", celery, "", ""),
    "sidekiq": ("", sidekiq, "", ""),
    "sidekiq-json": ("", sidekiq_json, "", ""),
    "bullmq": ("[", bullmq, ",", "]"),
    "csv": ("job_id,job,enqueued_at,started_at,finished_at,outcome\n", table, "", ""),
}


def measure(name: str, jobs: int) -> bool:
    before, text, between, after = FORMATS[name]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("w") as file:
            for i in range(jobs):
                job = f"{i * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"
                file.write((between if i else before) + text(job, TIME_ZERO + i * GAP_S))
            file.write(after)
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", CHILD, log, Path(scratch, "run")])
        seconds, (read, peak) = time.perf_counter() - began, map(int, printed.split())
        met = read == jobs and seconds < TARGET_S and peak < TARGET_BYTES
        print(
            f"{name:13} {read:>10,} jobs  file {log.stat().st_size / 1e6:4.0f} MB  "
            f"{seconds:5.1f} s  peak {peak / 1e6:5.0f} MB  {'met' if met else 'MISSED'}"
        )
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--jobs", type=int, default=1_000_000)
    arguments = parser.parse_args()
    results = [measure(name, arguments.jobs) for name in arguments.formats or FORMATS]
    sys.exit(0 if all(results) else 1)
