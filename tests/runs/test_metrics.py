"""Counters, rates and histograms, from files and from a real Prometheus."""

import json
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pytest import approx

from workerplan.errors import InputError
from workerplan.runs import import_run, read_arrivals

ZERO = 1_800_000_000
TOKEN = "WORKERPLAN_PROMETHEUS_TOKEN"
EXPORTERS = {
    "celery-exporter": ("celery_task_succeeded_total", {}, "celery_task_runtime", "name"),
    "Flower": ("flower_events_total", {"type": "task-succeeded"}, "flower_task_runtime_seconds", "task"),
    "yabeda-sidekiq": ("sidekiq_jobs_success_total", {}, "sidekiq_job_runtime_seconds", "worker"),
}


def series(exporter, zero=ZERO):
    """2 jobs a second for an hour, of 1.5 s each on average. The exporter restarts once."""
    counter, labels, histogram, class_label = EXPORTERS[exporter]
    jobs = [(zero + 60 * minute, 120 * (minute if minute <= 40 else minute - 40)) for minute in range(61)]
    parts = [(counter, labels, 1), (f"{histogram}_count", {}, 1), (f"{histogram}_sum", {}, 1.5)]
    parts += [
        (f"{histogram}_bucket", {"le": le}, share) for le, share in (("1", 0.25), ("2.5", 1), ("+Inf", 1))
    ]
    return [
        (name, own | {class_label: "sync"}, [(at, count * factor) for at, count in jobs])
        for name, own, factor in parts
    ]


def as_json(all_series):
    result = [
        {"metric": labels | {"__name__": name}, "values": [[at, str(value)] for at, value in samples]}
        for name, labels, samples in all_series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def as_text(all_series, per_s=1000):
    return "".join(
        f"{name}{{{','.join(f'{key}={json.dumps(text)}' for key, text in labels.items())}}} {value} {at * per_s}\n"
        for name, labels, samples in all_series
        for at, value in samples
    )


def assert_two_a_second(run):
    timed = run.counts.timed.sum()
    assert run.metrics()["throughput_per_s"] == approx(2, 0.03)
    assert run.counts.timed_s.sum() / timed == approx(1.5, 0.001)
    assert list(run.histogram.jobs / run.histogram.jobs.sum()) == approx([0.25, 0.75, 0], abs=0.001)


@pytest.mark.parametrize("dialect", [as_json, as_text])
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_each_exporter_is_read_through_a_reset_and_once_only(write, exporter, dialect):
    text = dialect(series(exporter))
    run = import_run([write(text), write(text)])

    assert_two_a_second(run)
    assert run.metrics()["jobs"] == 7200


def grafana(title, cell):
    rows = "".join(f"2027-01-31 10:{minute:02}:00,{cell}\r\n" for minute in range(60))
    return f'\ufeffsep=,\r\n"Time","{title}"\r\n{rows}'


@pytest.mark.parametrize(
    ("title", "cell", "unit"),
    [
        ("sync", "2 ops/s", None),
        ("sync", "120", "jobs/min"),
        ("sync", "120", "jobs"),
        ("sum(rate(celery_task_sent_total[5m]))", "2", None),
        ("increase(celery_task_sent_total[5m])", "600", None),
    ],
)
def test_grafana_rates_say_their_unit_or_are_told_it(write, title, cell, unit):
    assert import_run(write(grafana(title, cell)), unit=unit).metrics()["jobs"] == 7200


def test_a_series_of_rates_is_taken_neither_for_jobs_nor_for_arrivals(write):
    file = write(grafana("sync", "2.5"))
    with pytest.raises(InputError, match="no unit"):
        import_run(file)
    with pytest.raises(InputError, match="series of rates"):
        read_arrivals(file)


def test_other_metrics_are_refused_with_what_was_lacking(write):
    with pytest.raises(InputError, match="none of the counters or histograms of jobs"):
        import_run(write(as_json([("node_load1", {}, [(ZERO, 1), (ZERO + 60, 2)])])))


@pytest.fixture
def prometheus(tmp_path):
    """A real one, on loopback, that holds the last hour."""
    samples = tmp_path / "samples.txt"
    samples.write_text(as_text(series("celery-exporter", int(time.time()) - 3600), per_s=1) + "# EOF\n")
    (tmp_path / "prometheus.yml").write_text("")
    fill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", samples, tmp_path / "data"]
    subprocess.run(fill, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["prometheus", f"--web.listen-address={address}", "--config.file=prometheus.yml"]
    with subprocess.Popen(
        [*command, "--storage.tsdb.path=data"], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(300):
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{address}/-/ready"
                    )
                    break
                except OSError:
                    time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.needs("prometheus", "promtool")
def test_a_real_prometheus_is_read_and_the_token_is_not_stored(prometheus, tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN, "SECRET")
    assert_two_a_second(import_run(prometheus, since="7d", output=tmp_path / "run"))
    assert_two_a_second(import_run(f"{prometheus}/graph?name=sync", since="50min"))
    assert not any("SECRET" in file.read_text() for file in (tmp_path / "run").iterdir())
    with pytest.raises(InputError):
        import_run(f"{prometheus}?name=other")


def test_a_redirect_is_not_followed(monkeypatch):
    asked = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path.partition("?")[0], self.headers["Authorization"]))
            self.send_response(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    monkeypatch.setenv(TOKEN, "SECRET")
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(InputError, match="Redirects are not followed") as refusal:
            import_run(f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert asked == [("/api/v1/query_range", "Bearer SECRET")]
    assert "SECRET" not in str(refusal.value)


def panel(titles, cells):
    rows = "".join(f"2027-01-31 10:{minute:02}:00,{cells(minute)}\n" for minute in range(60))
    return f"Time,{titles}\n{rows}"


def test_a_rate_under_a_counters_name_is_refused_until_it_has_its_unit(write):
    file = write(panel("celery_task_sent_total", lambda minute: 1.5 + minute % 2))
    with pytest.raises(InputError, match="falls too often"):
        import_run(file)
    assert import_run(file, unit="jobs/s").metrics()["jobs"] == 7200


def test_series_of_outcomes_are_not_added_up_as_classes(write):
    file = write(panel("Tasks sent,received,started,succeeded,failed", lambda _: "2,2,2,1.5,0.5"))
    metrics = import_run(file, unit="jobs/s").metrics()
    assert (metrics["jobs"], metrics["failed_share"]) == (7200, approx(0.25))
