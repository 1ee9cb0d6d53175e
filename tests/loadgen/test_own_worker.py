"""Workers that know nothing of workerplan, and the guards around them."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from loadgen.app.payloads import read_payloads
from loadgen.feed.producers import producer_for
from loadgen.runtimes.bullmq.backend import find_packages, producer_settings
from workerplan.errors import InputError, RunError
from workerplan.scenario import dumps, load, save

EXAMPLE = Path(__file__).parents[2] / "data" / "example-app" / "scenario.toml"
real = [pytest.mark.real, pytest.mark.needs("redis-server")]

# Each worker calls the API once. The job for contact 1002 then fails every time.
CELERY = """
import json, os, urllib.request
from celery import Celery

exec(os.environ.get("AT_START", ""))
app = Celery(broker=os.environ["REDIS_URL"])

@app.task(autoretry_for=(KeyError,), max_retries=1, default_retry_delay=0)
def sync(contact_id):
    json.dump(sorted(os.environ), open("seen.json", "w"))
    if not os.environ.get("SKIP_CALL"):
        urllib.request.urlopen(os.environ["CRM_URL"]).read()
    if contact_id == int(os.environ.get("BAD_CONTACT", 1002)):
        raise KeyError(contact_id)
    if os.environ.get("FANS_OUT") and contact_id:
        child.apply_async(queue=os.environ.get("CHILD_QUEUE"))

@app.task
def child():
    urllib.request.urlopen(os.environ["CRM_URL"]).read()

def enqueue(payload):
    return sync.delay(**payload)
"""
BULLMQ = """
const { Queue, Worker } = require("bullmq");
const connection = { url: process.env.OTHER_URL ? atob(process.env.OTHER_URL) : process.env.REDIS_URL };
const queue = new Queue("crm", { connection });
new Worker("crm", async (job) => {
  await (await fetch(process.env.CRM_URL)).json();
  if (job.data.contact_id === 1002) throw new Error("no such contact");
  if (process.env.FANS_OUT && job.data.contact_id) await queue.add("child", {});
}, { connection, concurrency: Number(process.argv[2]),
     lockDuration: 1000, stalledInterval: 500 });
"""
SIDEKIQ = """
require "net/http"
class Sync
  include Sidekiq::Worker
  sidekiq_options retry: 0
  def perform(payload)
    Net::HTTP.get(URI(ENV["CRM_URL"]))
    raise "no such contact" if payload["contact_id"] == 1002
    Sync.perform_async({}) if ENV["FANS_OUT"] && payload["contact_id"]
  end
end
"""
ON_CELERY = {"app.command": "celery -A tasks worker -c {concurrency}", "app.task": "tasks.sync"}
ON_SIDEKIQ = {
    "worker.runtime": "sidekiq",
    "app.command": "sidekiq -r ./sync.rb -c {concurrency}",
    "app.task": "Sync",
}


def marked(test):
    return real[0](real[1](test))


@pytest.fixture
def app(tmp_path):
    """The example's scenario, moved to a folder that has a small worker for each library."""
    for name, source in {"tasks.py": CELERY, "worker.cjs": BULLMQ, "sync.rb": SIDEKIQ}.items():
        (tmp_path / name).write_text(source)
    payloads = str(EXAMPLE.with_name("payloads.jsonl"))
    changes = {"app.directory": str(tmp_path), "app.payloads": payloads, "work.backlog": 10}
    return load(EXAMPLE, changes | {"downstream.crm.limits": []} | ON_CELERY)


def on_bullmq():
    return {
        "worker.runtime": "bullmq",
        "app.command": "node worker.cjs {concurrency}",
        "app.env": {"NODE_PATH": str(find_packages() / "node_modules")},
        "app.queue": "crm",
        "app.options": {"attempts": 2},
    }


@marked
def test_the_example_app(run):
    result = run(load(EXAMPLE), "2x2", {"work.backlog": 20})
    attempts = result.attempts
    assert result.info.complete and result.metrics()["succeeded"] == len(attempts) == 20
    assert set(attempts.job) == {"crm_sync.sync_contact"} and set(attempts.instance) <= {"w1", "w2"}
    assert attempts.started_at.min() >= result.info.time_zero
    assert len(result.calls) == 40 and result.calls.job_id.isna().all()
    assert result.resources.groupby("instance").cpu_s.agg(lambda used: used.max() - used.min()).sum() > 0
    written = "".join(file.read_text() for file in result.path.iterdir())
    assert not any(
        secret in written for secret in ("celery -A", "CRM_URL", "contact_id", "redis:", "Example Ltd")
    )


@marked
def test_a_function_enqueues_and_the_worker_sees_only_listed_variables(run, app, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "production")
    monkeypatch.setenv("REGION", "north")
    result = run(app, changes={"app.task": None, "app.enqueue": "tasks:enqueue", "app.pass_env": ["REGION"]})
    assert result.attempts.outcome.value_counts().to_dict() == {"ok": 8, "retry": 2, "failed": 2}
    assert set(result.attempts.job) == {"tasks.sync"} and result.attempts.enqueued_at.notna().all()
    seen = set(json.loads((tmp_path / "seen.json").read_text()))
    assert {"REGION", "CRM_URL"} <= seen and not seen & {"DATABASE_URL", "HOME", "PATH"}


@marked
@pytest.mark.needs("node")
def test_a_bullmq_worker(run, app, broker):
    result = run(app, changes=on_bullmq(), broker=broker[0])
    assert result.attempts.outcome.value_counts().to_dict() == {"ok": 8, "retry": 2, "failed": 2}
    assert len(result.calls) == 12
    assert not broker[1].exists("bull:crm:completed", "bull:crm:failed", "bull:crm:wait")


@marked
@pytest.mark.needs("node")
def test_a_killed_worker_is_replaced(run, app):
    changes = {
        "work.backlog": 1,
        "app.payloads": None,
        "app.mock.crm.latency": "1s",
        "host.boot": "1s",
        "event": [{"kind": "kill", "at": "500ms"}],
    }
    assert run(app, changes=on_bullmq() | changes).attempts.outcome.tolist() == ["interrupted", "ok"]


@marked
@pytest.mark.needs("sidekiq")
def test_a_sidekiq_worker(run, app):
    result = run(app, changes=ON_SIDEKIQ)
    assert result.attempts.outcome.value_counts().to_dict() == {"ok": 8, "failed": 2}
    assert set(result.attempts.instance) == {"w1"} and len(result.calls) == 10


@marked
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"app.env": {"SKIP_CALL": "1"}}, "mock saw no call.*CRM_URL"),
        ({"app.env": {"BAD_CONTACT": "1001"}}, "trial job failed"),
        ({"app.broker_variable": "BROKER"}, "Worker w1 exited.*REDIS_URL"),
    ],
)
def test_a_run_goes_no_further_than_a_bad_start(run, app, tmp_path, changes, message):
    with pytest.raises(RunError, match=message):
        run(app, changes=changes)
    assert not (tmp_path / "run").exists()


@marked
def test_a_queue_that_is_not_empty_is_refused(run, app, broker):
    url, client = broker
    client.rpush("emails", json.dumps({"headers": {"id": "theirs"}}))
    with pytest.raises(RunError, match="'emails' is not empty"):
        run(app, broker=url)
    assert client.llen("emails") == 1


def enqueue_a_strangers_job(library, url):
    """Enqueue as another producer would, straight to the broker."""
    if library == "bullmq":
        settings = producer_settings("bull", "crm", find_packages()) | {"broker": url}
        job = {"name": "sync", "data": {"contact_id": 7}, "opts": {"jobId": "stranger"}}
        env = {"LOADGEN_SETTINGS": json.dumps(settings)}
        subprocess.run(settings["argv"], input=json.dumps([job]), text=True, env=env, check=True)
        return
    routes = {"celery": {"name": "tasks.sync"}, "sidekiq": {"class": "Sync", "queue": "default"}}
    settings = {"module": f"loadgen.runtimes.{library}.producer", "broker": url, "transport": {}}
    settings |= {"routes": {"theirs": routes[library]}, "payloads": [{"contact_id": 7}]}
    producer_for(settings)([("stranger", "theirs")])


def waiting_jobs(client):
    """Every entry of every list, and of the places where a library keeps a job that it has fetched."""
    lists = [entry for key in client.scan_iter(_type="list") for entry in client.lrange(key, 0, -1)]
    return lists + client.hvals("unacked") + client.zrange("bull:crm:delayed", 0, -1)


@pytest.mark.real
def test_a_strangers_job_stops_the_run_and_is_all_that_is_left(run, app, broker, library, tmp_path):
    """Celery's workers are idle when it comes, and reach for it. For the others it waits behind a backlog."""
    backlog = {"celery": 4}.get(library, 400)
    url, client = broker
    changes = dict({"celery": {}, "sidekiq": ON_SIDEKIQ}.get(library, {}))
    if library == "bullmq":
        changes = on_bullmq()
    changes["app.env.FANS_OUT"] = "1"
    changes["work"] = {"backlog": backlog, "batches": [{"jobs": 1, "at": "20s"}]}
    sent = []

    def interfere(progress):
        if progress.done >= 7 and not sent:  # by now, children of the run's jobs have been accepted
            sent.append(enqueue_a_strangers_job(library, url))

    with pytest.raises(RunError, match="Something else put a job on the broker"):
        run(app, changes=changes, broker=url, on_progress=interfere)
    (left,) = waiting_jobs(client)
    assert sent and "stranger" in left
    assert "stranger" not in (tmp_path / "run" / "attempts.csv").read_text()
    if library == "bullmq":
        assert json.loads(client.hget("bull:crm:stranger", "data")) == {"contact_id": 7}


@marked
def test_celerys_own_broker_variables_cannot_lead_elsewhere(run, app, broker, monkeypatch):
    url, client = broker
    enqueue_a_strangers_job("celery", url)
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    like_dotenv = f"os.environ.setdefault('CELERY_BROKER_WRITE_URL', {url!r})"
    env = {"CELERY_BROKER_READ_URL": url, "AT_START": like_dotenv}
    result = run(app, changes={"app.pass_env": ["CELERY_BROKER_URL"], "app.env": env})
    assert result.metrics()["succeeded"] == 8
    assert len(waiting_jobs(client)) == client.llen("celery") == 1


@marked
@pytest.mark.parametrize("name", ["CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"])
def test_a_celery_worker_that_insists_on_another_broker_is_ended_alone(run, app, broker, tmp_path, name):
    url, client = broker
    enqueue_a_strangers_job("celery", url)
    (tmp_path / ".env").write_text(f"{name}={url}")
    overriding = "open('starts', 'a').write('.'); os.environ.update([open('.env').read().split('=')])"
    changes = {
        "app.env": {"AT_START": overriding, "CACHE_URL": url.replace("/3", "/1")},
        "app.command": "celery -q -A tasks worker -c {concurrency}",
        "app.start_within": "15s",
    }
    with pytest.raises(RunError, match="another broker") as caught:
        run(app, "3x1", changes)
    assert "hunter2" not in str(caught.value)
    assert (tmp_path / "starts").read_text() == "."
    assert client.llen("celery") == 1 and not (tmp_path / "seen.json").exists()


@marked
@pytest.mark.needs("node")
def test_any_worker_that_connects_to_an_unknown_server_is_ended(run, app, broker):
    hidden = base64.b64encode(broker[0].encode()).decode()
    with pytest.raises(RunError, match=r"may be another broker, so it was ended.*may have run jobs"):
        run(app, changes=on_bullmq() | {"app.env.OTHER_URL": hidden})


@pytest.mark.real
def test_a_downstream_that_is_not_mocked_is_named(run, app):
    with pytest.raises(InputError, match="would call the real billing"):
        run(app, changes={"downstream.billing": {}})


@marked
def test_a_mock_that_the_trial_job_does_not_call_is_warned_of(run, app, caplog):
    mail = {"downstream.mail": {}, "app.mock.mail": {"variable": "MAIL_URL", "latency": "10ms"}}
    notes = run(app, changes=mail | {"work.backlog": 1}).info.notes
    assert "from MAIL_URL, it calls the real service" in caplog.text and caplog.messages[0] in notes


@pytest.mark.parametrize("name", ["tasks.py", "producer.py"])
def test_no_output_replaces_the_workers_code(app, tmp_path, name):
    (tmp_path / "producer.py").write_text("")
    scenario = app.set({"app.task": None, "app.enqueue": "producer:enqueue"})
    with pytest.raises(InputError, match="is an input"):
        save(scenario, tmp_path / name)


@marked
def test_a_limit_that_the_mock_could_not_apply_is_refused(run, app):
    with pytest.raises(InputError, match="needs tenant_header"):
        run(app, changes={"tenants.count": 3, "downstream.crm.limits": [{"rate": "5/s", "per": "tenant"}]})


@marked
def test_the_children_of_a_celery_task_cross_fleets_and_name_their_parent(run, app):
    command = ON_CELERY["app.command"] + " -n {instance}"
    changes = {
        "fleet": {"parents": {"jobs": ["tasks.sync"]}, "children": {"jobs": ["tasks.child"]}},
        "app.command": None,
        "app.commands": {"parents": command, "children": f"{command} -Q later"},
        "app.env": {"FANS_OUT": "1", "BAD_CONTACT": "-1", "CHILD_QUEUE": "later"},
    }
    attempts = run(app, "parents=1x2,children=1x1", changes).attempts
    parents = attempts[attempts.fleet == "parents"]
    children = attempts[attempts.fleet == "children"]
    assert len(parents) == 10 and sorted(children.parent_id) == sorted(parents.job_id)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"app.command": "celery worker"}, "{concurrency}"),
        ({"app.command": "A=1 celery worker -c {concurrency}"}, "without a shell"),
        ({"app.enqueue": "tasks:enqueue"}, "either task or enqueue"),
        ({"app.pass_env": ["CRM_URL"]}, "CRM_URL is named twice"),
        ({"app.mock.crm.variable": "$CRM_URL"}, "name of an environment variable"),
    ],
)
def test_a_faulty_app_table_says_how_to_mend_it(changes, message):
    with pytest.raises(InputError, match=message):
        load(EXAMPLE, changes)


def test_the_app_table_survives_saving(app, tmp_path):
    (tmp_path / "saved.toml").write_text(dumps(app, tmp_path))
    assert load(tmp_path / "saved.toml").app == app.app


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '\ufeff{"id": 1}\r\n\r\n[2]\r\n'),
        ("a.JSON", '[\n {"id": 1},\n [2]\n]'),
        ("a.json", '{"id": 1}\n[2]'),
    ],
)
def test_payloads_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_payloads(tmp_path / name) == [{"id": 1}, [2]]


def test_a_bad_payload_is_located_and_not_quoted(tmp_path):
    (tmp_path / "a.jsonl").write_text("{}\n{'token': 'secret'}")
    with pytest.raises(InputError, match="line 2 is not JSON") as caught:
        read_payloads(tmp_path / "a.jsonl")
    assert "secret" not in str(caught.value)
