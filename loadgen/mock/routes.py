"""What the mock says to the user's code: a body for each method and path, and lists that come in pages."""

import json
import random
import re
from pathlib import Path
from typing import Any

from yarl import URL

from loadgen.draws import draws
from workerplan.files import read_text
from workerplan.scenario import Step
from workerplan.scenario.app import Mock, Reply, Route

MAX_BODY_BYTES = 16 * 2**20
_WILDCARD = re.compile(r"(\*\*|\*|\{\w+\}|(?<=/):\w+)")
_PLACEHOLDER = re.compile(r'("?)\{(\w+)\}\1')


class Responder:
    """One route, ready to answer. What it leaves out comes from its mock, and then from a step."""

    def __init__(
        self, route: Route, mock: Mock, step: Step | None, directory: str, rng: random.Random
    ) -> None:
        self.route = route
        self.reply = _with_defaults(route, mock)
        self.step = step or Step.model_construct()
        """It gives the cost of a call."""
        if self.reply.cost:
            self.step = self.step.model_copy(update={"cost": self.reply.cost})
        self.latency = self.reply.latency or self.step.latency
        self.latencies = draws(self.latency, rng)
        self._pattern, self.part_names = _compile(route.path)
        self._body = self.reply.body
        if self.reply.body_file:
            self._body = read_text(Path(directory, self.reply.body_file), MAX_BODY_BYTES)

    def match(self, method: str, path: str) -> dict[str, str] | None:
        """The named parts of a path that this route answers, or None if it does not."""
        match = self._pattern.fullmatch(path.rstrip("/"))
        if match is None or self.route.method not in (None, method):
            return None
        return dict(zip(self.part_names, match.groups(), strict=True))

    def render(self, url: URL, parts: dict[str, str], request_body: bytes) -> tuple[str, dict[str, str]]:
        """The body and the headers of the answer to a request that matched."""
        headers = {"Content-Type": self.reply.content_type, **self.reply.headers}
        body = self._body
        values: dict[str, Any] = dict(parts)
        if self.route.pages:
            values |= _paging(self.route, url, request_body)
            if values["next_url"]:
                headers["Link"] = f'<{values["next_url"]}>; rel="next"'
            if values["page"] > self.route.pages:
                body = self.route.empty_body
        if values:
            body = _fill(body, values, is_json="json" in self.reply.content_type.lower())
        return body, headers


def _with_defaults(route: Route, mock: Mock) -> Reply:
    keys = {key: getattr(mock, key) for key in Reply.model_fields}
    if "body" in route.model_fields_set:
        keys["body_file"] = None
    keys |= {key: getattr(route, key) for key in route.model_fields_set & keys.keys()}
    keys["headers"] = mock.headers | route.headers
    return Reply.model_construct(**keys)


def _compile(path: str) -> tuple[re.Pattern[str], list[str]]:
    """A regular expression for a route's path, and the name of each of its groups."""
    pattern = ""
    names = []
    for piece in _WILDCARD.split(path.rstrip("/")):
        if piece == "**":
            pattern = pattern.removesuffix("/") + "(?:/.*)?"
        elif piece == "*":
            pattern += "[^/]+"
        elif re.fullmatch(r"\{\w+\}|:\w+", piece) and (piece[0] == "{" or pattern.endswith("/")):
            pattern += "([^/]+)"
            names.append(piece.strip("{}:"))
        else:
            pattern += re.escape(piece)
    return re.compile(pattern, re.DOTALL), names


def _paging(route: Route, url: URL, request_body: bytes) -> dict[str, Any]:
    """The value of each placeholder, for the page that a request asks for."""
    assert route.pages
    asked = url.query.get(route.page_parameter) or _from_json(request_body, route.page_parameter)
    number = int(asked) if re.fullmatch(r"[0-9]{1,12}", asked) else 0
    if route.page_size:
        page = number // route.page_size + 1
        following = page * route.page_size
    else:
        page = max(1, number)
        following = page + 1
    values = {"page": page, "pages": route.pages, "has_more": False, "next_page": None, "next_url": None}
    if page < route.pages:
        next_url = url.update_query({route.page_parameter: following})
        return values | {"has_more": True, "next_page": following, "next_url": str(next_url)}
    return values


def _from_json(body: bytes, key: str) -> str:
    """A key's value in a JSON request, at the top or among GraphQL's `variables`. Empty if it has none."""
    try:
        request = json.loads(body)
        return str(request.get(key) or request["variables"][key])
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
        return ""


def _fill(body: str, values: dict[str, Any], is_json: bool) -> str:
    """Fill in each `{name}`. In JSON, a missing value is null, in quotes or not, and a URL is always a string."""

    def replacement(match: re.Match[str]) -> str:
        quote, name = match.groups()
        if name not in values:
            return match[0]
        value = values[name]
        if is_json and (value is None or isinstance(value, bool) or name == "next_url"):
            return json.dumps(value)
        text = "" if value is None else str(value)
        if isinstance(value, bool):
            text = text.lower()
        if is_json:
            text = json.dumps(text)[1:-1]
        return f"{quote}{text}{quote}"

    return _PLACEHOLDER.sub(replacement, body)
