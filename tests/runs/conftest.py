import json

import pytest

# Two exports of 2 s, and a job that fails once after 1 s and then succeeds, as each source records them.
SAMPLES = {
    "celery": """\
[2027-01-31 10:00:00,000: INFO/MainProcess] celery@w1 ready.
[2027-01-31 10:00:00,000: INFO/MainProcess] Task export[a] received
[2027-01-31 10:00:00,000: INFO/MainProcess] Received task: export[b]
[2027-01-31 10:00:01,000: WARNING/ForkPoolWorker-1] [2027-01-31 10:00:01,000: INFO/X] Task SECRET[z] retry:
[2027-01-31 10:00:02,000: INFO/ForkPoolWorker-1] Task export[a] succeeded in 2.0s: 'SECRET'
[2027-01-31 10:00:02,000: INFO/MainProcess] Task export[b] succeeded in 2.0s: None
[2027-01-31 10:00:03,000: INFO/ForkPoolWorker-1] Task flaky[c] retry: Retry in 1s: ValueError('SECRET')
Traceback (most recent call last): SECRET
[2027-01-31 10:00:05,000: INFO/ForkPoolWorker-1] Task flaky[c] succeeded in 1.0s: None
""",
    "table": """\
id,task,payload,start_time,duration_ms,status
a,export,"SECRET, too",2027-01-31T10:00:00Z,2000,success
b,export,SECRET,2027-01-31T10:00:00Z,2000,success
c,flaky,SECRET,2027-01-31T10:00:02Z,1000,error
c,flaky,SECRET,2027-01-31T10:00:04Z,1000,success
""",
}
ATTEMPTS = [("export", "a", 0, 2, True), ("export", "b", 0, 2, True), ("flaky", "c", 2, 3, False)]
ATTEMPTS += [("flaky", "c", 4, 5, True)]
TIME_ZERO = 1_801_389_600


def lines(start, end):
    """A log with a line for each start and each end, each given as a function of the event's fields."""
    text = ""
    for job, jid, began, ended, ok in ATTEMPTS:
        fields = {"job": job, "jid": jid, "s": float(ended - began), "word": "done" if ok else "fail"}
        fields["event"] = "succeeded" if ok else "retried"
        for template, second in ((start, began), (end, ended)):
            at = {"iso": f"2027-01-31T10:00:0{second}.000Z", "epoch": TIME_ZERO + second}
            text += template % (fields | at) + "\n"
    return text


def sidekiq(prefix, start, end):
    return lines(prefix + start, f"{prefix} INFO: SECRET: done\n{prefix}{end}")


SAMPLES |= {
    "sidekiq 5": sidekiq("%(iso)s 7 TID-x %(job)s JID-%(jid)s", " INFO: start", " INFO: %(word)s: %(s)s sec"),
    "sidekiq 6 and 7": sidekiq(
        "%(iso)s pid=7 tid=x class=%(job)s jid=%(jid)s tags=a,b",
        " INFO: start",
        " elapsed=%(s)s INFO: %(word)s",
    ),
    "sidekiq 8": sidekiq(
        "\x1b[1;34mINFO \x1b[0m %(iso)s pid=7 tid=x jid=%(jid)s class=%(job)s",
        ": start",
        " elapsed=%(s)s: %(word)s",
    ),
    "sidekiq on heroku": sidekiq(
        "%(iso)s app[worker.1]: pid=2 tid=x class=%(job)s jid=%(jid)s",
        " INFO: start",
        " elapsed=%(s)s INFO: %(word)s",
    ),
    "sidekiq json": "Booting SECRET\n"
    + lines(
        '{"ts":"%(iso)s","pid":7,"tid":"x","msg":"start","ctx":{"class":"%(job)s","jid":"%(jid)s"}}',
        '{"ts":"%(iso)s","pid":7,"tid":"x","msg":"SECRET"}\n'
        '{"ts":"%(iso)s","pid":7,"tid":"x","msg":"%(word)s","ctx":{"class":"%(job)s","jid":"%(jid)s","elapsed":%(s)s}}',
    ),
    "celery dump": lines(
        "w@h [%(iso)s] task started: %(job)s(%(jid)s) args=('SECRET',) kwargs={} clock=1",
        "w@h [%(iso)s] task %(event)s: %(job)s(%(jid)s) args=('SECRET',) kwargs={} result='SECRET'",
    ),
    "celery events": lines(
        '{"type":"task-sent","uuid":"%(jid)s","name":"%(job)s","args":"SECRET","hostname":"p","timestamp":%(epoch)s}\n'
        '{"type":"task-started","uuid":"%(jid)s","hostname":"w@h","timestamp":%(epoch)s}',
        '{"type":"task-%(event)s","uuid":"%(jid)s","hostname":"w@h","result":"SECRET","timestamp":%(epoch)s}',
    ),
}
LAST = [
    (job, jid, TIME_ZERO + a, TIME_ZERO + b, int(job == "flaky")) for job, jid, a, b, ok in ATTEMPTS if ok
]
SAMPLES["flower"] = json.dumps(
    {
        jid: {"uuid": jid, "name": job, "args": "SECRET", "state": "SUCCESS", "retries": retries}
        | {"sent": None, "received": began, "started": began, "succeeded": ended}
        for job, jid, began, ended, retries in LAST
    },
    indent=2,
)
SAMPLES["bullmq"] = json.dumps(
    [
        {"id": jid, "name": job, "data": {"name": "SECRET"}, "attemptsMade": retries + 1}
        | {"timestamp": TIME_ZERO * 1000, "processedOn": began * 1000, "finishedOn": ended * 1000}
        | {"stacktrace": ["SECRET"] * retries, "failedReason": "SECRET" if retries else None}
        for job, jid, began, ended, retries in LAST
    ]
)


@pytest.fixture(scope="session")
def samples():
    return SAMPLES


@pytest.fixture(scope="session", params=SAMPLES)
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Write text or bytes to a new file, whose name says nothing of its format."""
    folder = tmp_path_factory.mktemp("inputs")
    numbers = iter(range(10**9))

    def write(content):
        path = folder / f"file{next(numbers)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
