"""Time and peak memory of `workerplan import` on a million jobs or spans, in each format, as a whole process."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.harness import command, hold

JOBS = 1_000_000
FEWER_JOBS = {"flower": 100_000, "otlp": 250_000}  # Flower keeps no more by default, and a job has four spans
TARGET_S, TARGET_MB = 15, 1000
TIME_ZERO, GAP_S, JOB_S = 1_798_761_600, 0.05, 0.4


def stamp(seconds: float, spelling: str) -> str:
    return time.strftime(spelling, time.gmtime(seconds)) + f"{int(seconds % 1 * 1000):03d}"


def celery(job: str, start: float) -> str:
    received, ended = (stamp(at, "%Y-%m-%d %H:%M:%S,") for at in (start, start + JOB_S))
    task = f"Task crm.tasks.export[{job[:8]}-{job[8:12]}-{job[12:16]}-{job[16:20]}-{job[20:]}]"
    return (
        f"[{received}: INFO/MainProcess] {task} received\n"
        f"[{ended}: INFO/ForkPoolWorker-3] {task} succeeded in 0.4000211500002042s: None\n"
    )


def celery_events(job: str, start: float) -> str:
    began, ended = (stamp(at, "%Y-%m-%d %H:%M:%S.") + "000+00:00" for at in (start, start + JOB_S))
    task = f"crm.tasks.export({job}) args=(7,) kwargs={{}}"
    return (
        f"celery@w1 [{began}] task received: {task} eta=None, retries=0\n"
        f"celery@w1 [{began}] task started: {task} clock=2, pid=5213\n"
        f"celery@w1 [{ended}] task succeeded: {task} result=None, runtime={JOB_S}\n"
    )


def flower(job: str, start: float) -> str:
    task = {"uuid": job, "name": "crm.tasks.export", "state": "SUCCESS", "worker": "celery@w1", "retries": 0}
    times = {"received": start, "started": start, "succeeded": start + JOB_S, "runtime": JOB_S}
    return f'"{job}": {json.dumps(task | times)}'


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


def otlp(job: str, start: float) -> str:
    """A producer, a consumer and two calls, with the attributes that Celery's and Requests' spans have."""

    def span(number: int, parent: int, kind: int, attributes: dict[str, str]) -> str:
        began = int((start + 0.01 * number) * 1e9)
        pairs = ",".join(
            f'{{"key":"{key}","value":{{"stringValue":"{text}"}}}}' for key, text in attributes.items()
        )
        return (
            f'{{"traceId":"{job}","spanId":"{number:016x}","parentSpanId":"{parent:016x}","name":"export",'
            f'"kind":{kind},"startTimeUnixNano":"{began}","endTimeUnixNano":"{began + int(JOB_S * 1e9 / number)}",'
            f'"attributes":[{pairs}],"status":{{}},"flags":256}}'
        )

    task = {
        "celery.task_name": "crm.tasks.export",
        "messaging.message.id": job,
        "messaging.destination": "celery",
    }
    call = {"http.method": "GET", "http.url": f"https://api.example.com/v1/{job}", "http.status_code": "200"}
    spans = [span(1, 0, 4, task), span(2, 1, 5, task | {"celery.state": "SUCCESS"})]
    spans += [span(3, 2, 3, call), span(4, 2, 3, call)]
    return '{"resourceSpans":[{"scopeSpans":[{"spans":[' + ",".join(spans) + "]}]}]}\n"


# The text before the jobs, a job's text, and the text between jobs and after them.
FORMATS: dict[str, tuple[str, Callable[[str, float], str], str, str]] = {
    "celery": ("", celery, "", ""),
    "celery-events": ("", celery_events, "", ""),
    "flower": ("{", flower, ",", "}"),
    "sidekiq": ("", sidekiq, "", ""),
    "sidekiq-json": ("", sidekiq_json, "", ""),
    "bullmq": ("[", bullmq, ",", "]"),
    "otlp": ("", otlp, "", ""),
    "csv": ("job_id,job,enqueued_at,started_at,finished_at,outcome\n", table, "", ""),
}
FORMATS["parquet"] = FORMATS["csv"]


def measure(name: str) -> None:
    before, text, between, after = FORMATS[name]
    jobs = FEWER_JOBS.get(name, JOBS)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("w") as file:
            for i in range(jobs):
                job = f"{i * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"
                file.write((between if i else before) + text(job, TIME_ZERO + i * GAP_S))
            file.write(after)
        if name == "parquet":
            pd.read_csv(log).to_parquet(log)
        used = command("import", log, "-o", Path(scratch, "run"), "--json")
        read = json.loads(used.output)["metrics"]["succeeded"]
        hold(
            name,
            f"{read:,} jobs from {log.stat().st_size / 1e6:.0f} MB in {used.wall_s:.1f} s, peak {used.peak_mb:.0f} MB",
            f"{jobs:,} jobs, {TARGET_S} s, {TARGET_MB} MB",
            read == jobs and used.wall_s < TARGET_S and used.peak_mb < TARGET_MB,
        )


def main() -> None:
    for name in FORMATS:
        measure(name)
