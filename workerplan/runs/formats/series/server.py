"""Asking a Prometheus for the metrics of jobs.

Only the address that the user gave is contacted: no redirect is followed and no proxy is used. A token comes from
the environment, and appears in no message or file.
"""

import ipaddress
import json
import os
import re
import time
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from workerplan.errors import InputError
from workerplan.runs.formats.series.dialects import series_in_answer
from workerplan.runs.formats.series.exporters import METRICS, Series
from workerplan.runs.reading.stream import MAX_DOCUMENT_CHARS
from workerplan.spelling import option

TOKEN_VARIABLE = "WORKERPLAN_PROMETHEUS_TOKEN"
TIMEOUT_S = 130  # a little longer than Prometheus allows a query
POINTS = 2016  # a week, at five minutes
BUCKET_POINTS = 168  # buckets are many, and only their totals are used
SHORTEST_STEP_S = 15


def is_url(name: object) -> bool:
    """Whether what the user named is a server, and not a file."""
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


def address_of(url: str) -> str:
    """The server's host and port, which is all that messages and the run say of it."""
    return _checked(url).netloc


def fetch(url: str, since_s: float) -> list[Series]:
    """The series of the last `since_s` seconds. The URL's query selects labels, as in `?namespace=prod`."""
    parts = _checked(url)
    labels = ",".join(f"{label}={json.dumps(value)}" for label, value in parse_qsl(parts.query))
    now = int(time.time())
    series = []
    for metric in METRICS:
        points = POINTS
        if metric.endswith("_bucket"):
            points = BUCKET_POINTS
        steps = max(min(points, int(since_s // SHORTEST_STEP_S)), 1)
        query = {"query": f"{metric}{{{labels}}}", "start": now - since_s, "end": now}
        query["step"] = max(int(since_s * 1000 / steps), 1) / 1000
        series += series_in_answer(_get(parts, urlencode(query)), parts.netloc)
    return series


def _checked(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        has_address = parts.hostname and parts.port != 0
    except ValueError:
        has_address = False
    if not has_address:
        raise InputError("The URL names no server. Write it as in http://localhost:9090.")
    if "@" in parts.netloc:
        raise InputError(
            f"The URL holds a user or a password. Remove them, and put a token in {TOKEN_VARIABLE}."
        )
    if not all(re.fullmatch(r"[A-Za-z_]\w*", label) for label, _ in parse_qsl(parts.query)):
        raise InputError("After the URL's ? come only labels to select, as in ?namespace=prod.")
    return parts


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _headers(parts: SplitResult) -> dict[str, str]:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token:
        return {}
    if not re.fullmatch(r"[ -~]+", token):
        raise InputError(f"{TOKEN_VARIABLE} holds characters that no token has. Set it to the token alone.")
    if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
        raise InputError(
            f"{parts.netloc}: a token is not sent unencrypted. Use https, or unset {TOKEN_VARIABLE}."
        )
    if token.startswith(("Bearer ", "Basic ")):
        return {"Authorization": token}
    return {"Authorization": f"Bearer {token}"}


def _get(parts: SplitResult, query: str) -> bytes:
    headers = _headers(parts)
    root = re.sub(r"(?:/api/v1(?:/\w+)?|/graph|/query)?/*$", "", parts.path, count=1)
    try:
        connection = HTTPConnection(parts.netloc, timeout=TIMEOUT_S)
        if parts.scheme == "https":
            connection = HTTPSConnection(parts.netloc, timeout=TIMEOUT_S)
        try:
            connection.request("GET", f"{root}/api/v1/query_range?{query}", headers=headers)
            response = connection.getresponse()
            body = response.read(MAX_DOCUMENT_CHARS + 1)
        finally:
            connection.close()
    except (OSError, HTTPException, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"{parts.netloc}: cannot be read: {reason}. Check the URL.") from None
    if response.status != 200:
        raise InputError(f"{parts.netloc}: it answered {response.status}. {_advice_for(response.status)}")
    if len(body) > MAX_DOCUMENT_CHARS:
        raise InputError(
            f"{parts.netloc}: its answer is over {MAX_DOCUMENT_CHARS // 2**20} MiB. {_advice_for(422)}"
        )
    return body


def _advice_for(status: int) -> str:
    if status in (401, 403):
        return f"Put a token that may read it in {TOKEN_VARIABLE}."
    if 300 <= status < 400:
        return "Redirects are not followed. Give the URL of Prometheus itself."
    if status == 404:
        return "Give the URL under which /api/v1/query_range is served."
    return f"Try a shorter {option('since')}, or select fewer series, as in ?namespace=prod."
