"""Each library's text holds the simulated values, as the library itself reads them."""

import json
import random
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from celery import Celery

from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.scenario import QueueRetry
from workerplan.scenario.runtimes import RUNTIMES
from workerplan.views.settings import delays, settings

STEP = [{"wait": "1s"}]
HOSTILE = "\"'}; #{exit} `${process.exit(1)}` <%= 1 %> \n\u2028 import os #"
TWO_FLEETS = """
work.backlog = 10
worker.host = "k8s"
worker.runtime = "celery"
job = { notify.steps = [{ wait = "1s" }], export.steps = [{ wait = "9s" }] }
fleet.fast = { jobs = ["notify"], runtime = { visibility_timeout = "30s" } }
fleet."Bulk work" = { jobs = ["export"] }
"""
POLICIES = [
    QueueRetry.model_validate({"max_retries": 8, "backoff": backoff, "base": "2s", "jitter": jitter} | more)
    for backoff in ("fixed", "exponential", "polynomial")
    for jitter in ("none", "full", "half", "quarter", "whole-seconds", "added-seconds")
    for more in ({}, {"cap": "20s", "honour_retry_after": True})
]


def do_nothing():
    pass


def celery_app(config, *tasks):
    names = {}
    exec(config, names)
    if "check_task_names" in names:
        names["worker_init"].disconnect(names["check_task_names"])
    app = Celery(set_as_current=False, broker="memory://")
    app.config_from_object({key: value for key, value in names.items() if not key.startswith("_")})
    for name in tasks:
        app.task(name=name, shared=False, lazy=False)(do_nothing)
    return app


def test_celery_reads_every_changed_value(pasted):
    runtime = {
        "ack": "late",
        "prefetch": 0,
        "visibility_timeout": "5min",
        "stop_timeout": "20s",
        "job_timeout": "1min",
    }
    retry = {"max_retries": 5, "backoff": "exponential", "base": "2s"}
    files = pasted({"worker": {"runtime": "celery", "pace": "30/min"}, "runtime": runtime, "retry": retry})
    app = celery_app(files["celeryconfig.py"], "shop.tasks.any_name")
    task = app.tasks["shop.tasks.any_name"]
    assert (task.rate_limit, task.acks_late, task.soft_time_limit or app.conf.task_soft_time_limit) == (
        "30/m",
        True,
        60,
    )
    assert (task.max_retries, task.retry_backoff, task.retry_backoff_max, task.retry_jitter) == (
        5,
        2,
        600,
        True,
    )
    assert app.conf.broker_transport_options == {"visibility_timeout": 300}
    assert (
        app.conf.worker_disable_prefetch and "needs Celery 5.6 and a Redis broker" in files["celeryconfig.py"]
    )
    assert app.conf.worker_soft_shutdown_timeout == 20
    assert files["start.sh"].startswith("env REMAP_SIGTERM=SIGQUIT celery")
    assert "left-to-your-code.txt" not in files


def test_celery_honours_retry_after(pasted, monkeypatch):
    files = pasted({"worker.runtime": "celery", "retry": {"base": "2s", "honour_retry_after": True}})
    monkeypatch.setattr("celery.Task.retry", lambda task, exc, countdown: countdown)
    task = celery_app(files["celeryconfig.py"], "any").tasks["any"]
    throttled = SimpleNamespace(response=SimpleNamespace(headers={"Retry-After": "7.5"}))
    assert (task.retry(exc=throttled), task.retry(exc=ValueError())) == (7.5, 2)


def test_each_fleet_reads_its_own_queue_and_keeps_its_own_timeout(pasted):
    files = pasted({}, "fast=1x3,Bulk work=2x6", TWO_FLEETS)
    assert files["fast/start.sh"].endswith("--concurrency=3 --queues=fast")
    assert files["bulk-work/start.sh"].endswith("--concurrency=6 --queues=bulk-work")
    fast, bulk = (celery_app(files[f"{name}/celeryconfig.py"]) for name in ("fast", "bulk-work"))
    assert fast.amqp.router.route({}, "export")["queue"].name == "bulk-work"
    assert bulk.amqp.router.route({}, "notify")["queue"].name == "fast"
    assert (
        fast.conf.broker_transport_options["unacked_key"] != bulk.conf.broker_transport_options["unacked_key"]
    )
    assert yaml.safe_load(files["bulk-work/deployment.yaml"])["spec"]["replicas"] == 2


@pytest.mark.needs("node")
def test_bullmq_options(pasted):
    runtime = {"visibility_timeout": "1min", "sweep_every": "5s", "max_redeliveries": 3}
    retry = {"max_retries": 9, "backoff": "exponential", "cap": "10s", "give_up_after": "1h"}
    worker = {"runtime": "bullmq", "pace": "50/10s"}
    files = pasted({"worker": worker, "runtime": runtime, "retry": retry, "job.send.max_running": 4})
    script = f"""
    const [queueName, processor, connection, seen] = ["q", null, null, {{}}];
    class Worker {{ constructor(name, run, options) {{ seen.worker = options; }} }}
    class Queue {{
      constructor(name, options) {{ seen.job = options.defaultJobOptions; }}
      setGlobalConcurrency(cap) {{ seen.cap = cap; }}
    }}
    {files["worker.js"]}
    {files["queue.js"]}
    const delay = (attempts, age) => seen.worker.settings.backoffStrategy(attempts, "", {{}}, {{ timestamp: Date.now() - age }});
    console.log(JSON.stringify({{ ...seen, delays: [delay(1, 0), delay(3, 0), delay(9, 0), delay(1, 4e6)] }}));
    """  # noqa: E501
    seen = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", script]))
    assert seen["worker"]["limiter"] == {"max": 50, "duration": 10_000}
    assert [seen["worker"][key] for key in ("lockDuration", "stalledInterval", "maxStalledCount")] == [
        60_000,
        5000,
        3,
    ]
    assert (seen["job"], seen["cap"]) == ({"attempts": 10, "backoff": {"type": "custom"}}, 4)
    assert seen["delays"] == [1000, 4000, 10_000, -1]


def test_node_in_a_container_gets_a_handler_even_to_exit(pasted):
    assert 'process.on("SIGTERM"' in pasted({"worker": {"runtime": "bullmq", "host": "k8s"}})["worker.js"]


def test_sidekiq_weights_are_whole_numbers_in_proportion(pasted):
    files = pasted({"worker.runtime": "sidekiq", "job.send_mail": {"weight": 1.5, "steps": STEP}})
    assert yaml.safe_load(files["sidekiq.yml"])[":queues"] == [["a1-send-mail", 3], ["default", 2]]
    assert files["job_classes.rb"] == 'SendMail.sidekiq_options(queue: "a1-send-mail")'


def test_rq_enqueues_with_the_cap_and_the_delays(pasted, monkeypatch):
    retry = {"max_retries": 3, "backoff": "exponential", "base": "10s"}
    changes = {"worker.runtime": "rq", "retry": retry, "job.send.max_running": 2, "runtime.job_timeout": "1h"}
    monkeypatch.setattr("rq.Queue.enqueue", lambda queue, function, **options: options)
    names = {}
    exec(pasted(changes)["enqueuing.py"], names)
    options = names["enqueue"](object(), SimpleNamespace(__name__="send"))
    assert (options["retry"].intervals, options["rate_limit"].concurrency) == ([10, 20, 40], 2)
    assert options["job_timeout"] == 3600


def test_rq_rounds_a_short_delay_up_and_not_to_zero(pasted):
    names = {}
    exec(
        pasted({"worker.runtime": "rq", "retry": {"max_retries": 1, "base": "500ms"}})["enqueuing.py"], names
    )
    assert names["delay_before"](0) == 1


def simulated_delays(uniform):
    return [
        backoff_s(backoff_for(policy), retries, uniform, 9.0) for policy in POLICIES for retries in (0, 2, 7)
    ]


def test_python_delays_are_the_simulated_ones():
    uniform = random.Random(0).random()
    found = []
    for policy in POLICIES:
        for retries in (0, 2, 7):
            names = {"retries": retries, "asked": 9.0, "random": SimpleNamespace(random=lambda: uniform)}
            exec("\n".join(delays.delay_lines(policy, delays.PYTHON)), names)
            found.append(names["delay"])
    assert found == pytest.approx(simulated_delays(uniform))


@pytest.mark.parametrize(
    ("program", "language", "opening", "loop"),
    [
        pytest.param(
            "node",
            delays.JAVASCRIPT,
            "Math.random = () => 0.7; const asked = 9;",
            "for (const retries of [0, 2, 7]) {{\n{}\nconsole.log(String(delay)); }}",
            marks=pytest.mark.needs("node"),
        ),
        pytest.param(
            "ruby",
            delays.RUBY,
            "def rand; 0.7; end; asked = 9",
            "[0, 2, 7].each do |retries|\n{}\nputs delay; end",
            marks=pytest.mark.needs("ruby"),
        ),
    ],
    ids=["javascript", "ruby"],
)
def test_other_languages_delays_are_the_simulated_ones(program, language, opening, loop):
    loops = [loop.format("\n".join(delays.delay_lines(policy, language))) for policy in POLICIES]
    printed = subprocess.check_output([program, "-e", "\n".join([opening, *loops])], text=True)
    assert [float(line) for line in printed.split()] == pytest.approx(simulated_delays(0.7))


@pytest.mark.needs("node", "ruby")
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_name_stays_text(make, runtime):
    job = {"pace": "2/s", "priority": 1, "max_running": 2, "steps": STEP}
    changes = {
        "job": {HOSTILE: job, "other": {"steps": STEP}},
        "fleet": {HOSTILE.replace("=", "").replace(";", ""): {"jobs": [HOSTILE, "other"]}},
        "worker": {"runtime": runtime, "host": "k8s"},
        "retry": {"max_retries": 2, "backoff": "polynomial", "jitter": "half"},
    }
    checkers = {"js": ["node", "--check", "--input-type=module"], "ruby": ["ruby", "-c"]}
    for setting in settings(make("work.backlog = 1", changes), "1x2"):
        assert not any(line.lstrip().startswith("import os") for line in setting.text.splitlines())
        assert ".." not in setting.file and " " not in setting.file
        if setting.language == "python":
            compile(setting.text, setting.file, "exec")
        elif setting.language in ("yaml", "sh"):
            assert "exit(" not in setting.text and "<%" not in setting.text
        elif setting.language in checkers and runtime != "vercel-workflows":  # `await using` needs Node 24
            assert "#{exit}" not in setting.text.replace("\\#{", "") or setting.language == "js"
            subprocess.run(
                checkers[setting.language], input=setting.text.encode(), check=True, capture_output=True
            )


def test_celery_paces_a_class_by_its_exact_name(pasted):
    files = pasted(
        {"worker.runtime": "celery", "job": {HOSTILE: {"pace": "2/s", "steps": STEP}, "b": {"steps": STEP}}}
    )
    tasks = celery_app(files["celeryconfig.py"], HOSTILE, "b").tasks
    assert (tasks[HOSTILE].rate_limit, tasks["b"].rate_limit) == ("2/s", None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"worker.runtime": "celery-threads", "runtime.job_timeout": "9s"},
            "runtime.job_timeout: The plan assumes 9s",
        ),
        ({"worker.runtime": "bullmq", "runtime.prefetch": 2}, "runtime.prefetch: The plan assumes 2"),
        ({"worker.runtime": "celery", "job.send.max_running": 3}, 'Run at most 3 of "send" at once'),
        (
            {"worker.runtime": "bullmq", "tenants": {"count": 9, "max_running": 2}},
            "at most 2 of one tenant's",
        ),
        ({"worker.runtime": "celery", "retry.resume": True}, "retry.resume"),
        (
            {"downstream.db.pool": 4, "job.send.steps": [{"call": "db", "latency": "1s"}]},
            'a pool of 4 connections to "db"',
        ),
    ],
)
def test_what_no_setting_gives_is_listed(pasted, changes, expected):
    assert expected in pasted(changes)["left-to-your-code.txt"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_defaults_need_one_snippet(pasted, runtime):
    assert len(pasted({"worker.runtime": runtime})) == 1
