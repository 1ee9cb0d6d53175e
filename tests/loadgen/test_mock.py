"""The mock alone, and its token bucket beside the real nginx."""

import json
import shutil
import socket
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from loadgen.network import free_port
from workerplan.models.limiters import NO_COSTS, Limits, admit, limiter_for
from workerplan.scenario import Limit

pytestmark = pytest.mark.real

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  log_format decisions '$msec $status';
  access_log decisions.log decisions;
  limit_req_zone $server_port zone=api:1m rate=50r/s;
  server { listen 127.0.0.1:PORT; location / { limit_req zone=api burst=9 nodelay; empty_gif; } }
}
"""


def test_the_mock_answers_any_path_until_its_limit(mock):
    scenario = """
    downstream.api = { limits = [{ rate = "2/min", burst = 2 }], reject_latency = "50ms" }
    [app]
    command = "worker {concurrency}"
    task = "t"
    mock.api = { variable = "API_URL", body = "hello", content_type = "text/plain", status = 201 }
    """
    port = free_port()
    with mock(scenario, "--port", str(port)) as urls:
        assert urls == {"api": f"http://127.0.0.1:{port}"}
        connection = HTTPConnection(urlsplit(urls["api"]).netloc)
        for method, path, body in [("GET", "/", None), ("PUT", "/v2/things/7?full=1", b"x" * 3_000_000)]:
            connection.request(method, path, body)
            response = connection.getresponse()
            assert (response.status, response.read()) == (201, b"hello")
            assert response.headers["Content-Type"] == "text/plain"
        began = time.monotonic()
        connection.request("GET", "/")
        response = connection.getresponse()
        assert time.monotonic() - began >= 0.05
        assert response.status == 429 and 1 <= int(response.headers["Retry-After"]) <= 30


ROUTES = """
downstream.api = {}
[app]
command = "worker {concurrency}"
task = "t"
[app.mock.api]
variable = "API_URL"
status = 404
[[app.mock.api.routes]]
method = "GET"
path = "/accounts/{id}/contacts"
status = 200
pages = 2
body = '{"account": "{id}", "page": {page}, "next": {next_page}, "more": {has_more}}'
[[app.mock.api.routes]]
method = "post"
path = "/accounts/*/notes"
status = 201
latency = "80ms"
body = '{"note": 9}'
[[app.mock.api.routes]]
path = "/search/**"
status = 200
pages = 3
page_parameter = "offset"
page_size = 50
body = '[{page}, {next_page}]'
"""


def test_routes_have_their_own_answers_and_lists_come_in_pages(mock):
    with mock(ROUTES) as urls:
        connection = HTTPConnection(urlsplit(urls["api"]).netloc)

        def ask(method, path, body=None):
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, json.loads(response.read()), response.headers["Link"]

        link = f'<{urls["api"]}/accounts/7/contacts?page=2>; rel="next"'
        first = {"account": "7", "page": 1, "next": 2, "more": True}
        assert ask("GET", "/accounts/7/contacts") == (200, first, link)
        last = {"account": 'a"b', "page": 2, "next": None, "more": False}
        assert ask("GET", "/accounts/a%22b/contacts/?page=2") == (200, last, None)
        assert ask("GET", "/accounts/7/contacts?page=3") == (200, [], None)
        assert ask("POST", "/search/a/b", '{"offset": 50}')[1] == [2, 100]
        assert ask("DELETE", "/accounts/7/contacts") == (404, {}, None)
        began = time.monotonic()
        assert ask("POST", "/accounts/7/notes", "{}") == (201, {"note": 9}, None)
        assert time.monotonic() - began >= 0.08


def test_each_tenant_has_its_own_limit_on_named_costs(mock):
    scenario = """
    tenants.count = 5
    downstream.api.limits = [{ rate = "1000/h", counts = "output", per = "tenant", algorithm = "rolling-window" }]
    [app]
    command = "worker {concurrency}"
    task = "t"
    [app.mock.api]
    variable = "API_URL"
    cost = { output = 400 }
    tenant_header = "Authorization"
    routes = [{ path = "/shops/{tenant}" }]
    """
    with mock(scenario) as urls:
        connection = HTTPConnection(urlsplit(urls["api"]).netloc)

        def status(path, **headers):
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                response.read()
                return response.status

        assert [status("/shops/a") for _ in range(3)] == [200, 200, 429]
        assert status("/shops/b") == 200
        assert [status("/", Authorization=key) for key in "xxxy"] == [200, 200, 429, 200]


@pytest.mark.needs("nginx")
def test_the_token_bucket_keeps_step_with_nginx(tmp_path):
    """nginx logs the millisecond of each decision, so the bucket can be asked at the very same times."""
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    command = [shutil.which("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as nginx:
        try:
            for _ in range(200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            connection = HTTPConnection("127.0.0.1", port)
            for pause_s in [0.0] * 30 + [0.007] * 100 + [0.3] + [0.0] * 30 + [0.03] * 15 + [0.002] * 100:
                time.sleep(pause_s)
                connection.request("GET", "/")
                connection.getresponse().read()
        finally:
            nginx.terminate()

    log = [line.split() for line in (tmp_path / "decisions.log").read_text().splitlines()]
    theirs = [status == "200" for _, status in log]
    milliseconds = [int(at.replace(".", "")) for at, _ in log]
    bucket = limiter_for(Limit.model_validate({"rate": "50/s", "burst": 10}))  # nginx's burst + 1
    ours = [
        admit(Limits([bucket], 1, 0), 0, (at - milliseconds[0]) / 1000, NO_COSTS)[0] for at in milliseconds
    ]

    # nginx limits by a monotonic clock and logs by the wall clock. Their milliseconds turn at different
    # moments, so a call on the edge can swap places with the next. The running totals never part by more.
    assert 30 < sum(theirs) < len(theirs) - 30
    assert all(abs(sum(ours[:count]) - sum(theirs[:count])) <= 1 for count in range(len(log) + 1))
