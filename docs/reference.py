"""Writes docs/scenario.md from the scenario's own types and presets. Run `make docs`; a test keeps it current."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from workerplan.scenario import (
    app,
    distributions,
    downstream,
    fitted,
    hosts,
    jobs,
    retries,
    runtimes,
    scalers,
    tenants,
    work,
    worker,
)
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.system import System
from workerplan.words import duration, listed, percent

PAGE = Path(__file__).with_name("scenario.md")
LINE_WIDTH = 118
TABLES = {
    "Top level": Scenario,
    "`[work]`": work.Work,
    "`work.arrivals`": work.Arrivals,
    "`work.batches`": work.Batch,
    "`[worker]`": worker.Worker,
    "Any worker": worker.WorkerKeys,
    "`[fleet.NAME]`": worker.FleetTable,
    "`autoscale`": scalers.Autoscale,
    "`pace`": jobs.Pace,
    "`[job.NAME]`": jobs.Job,
    "`steps`": jobs.Step,
    "Distributions": distributions.Distribution,
    "`[downstream.NAME]`": downstream.Downstream,
    "`limits`": downstream.Limit,
    "`outages`": downstream.Outage,
    "`downstream.NAME.retry`": retries.Retry,
    "`[retry]`": retries.QueueRetry,
    "`[tenants]`": tenants.Tenants,
    "`job.NAME.goal`": jobs.JobGoal,
    "`[goal]`": jobs.Goal,
    "`[search]`": worker.Search,
    "`[[event]]`": worker.Event,
    "`[runtime]`": runtimes.Runtime,
    "`[host]`": hosts.Host,
    "`host.sizes`": hosts.Size,
    "`[app]`": app.App,
    "`[app.mock.NAME]`": app.Mock,
    "`routes`": app.Route,
    "Any reply": app.Reply,
    "`[fit]`": fitted.FitRecord,
    "`fit.goodness`": fitted.Goodness,
    "`[fit.replay]`": fitted.Replay,
    "`fit.replay.figures`": fitted.Figure,
}
INTRODUCTION = """\
# Scenario reference

<!-- Written by docs/reference.py from workerplan/scenario. Edit those, then run `make docs`. -->

A scenario is one UTF-8 TOML file of at most 4 MiB. Keys and keywords may be in any letter case. An unknown key is an
error that suggests the nearest one.

| Quantity | Written as |
|---|---|
| Duration | `"120ms"`, `"30min"`, `"1h30min"`, `"2day"`. The unit is required; at most 400 days |
| Rate | `"100/s"`, `"500,000/day"`, `"44/30min"` |
| Share | `"0.1%"` or `0.001` |
| Size | `"512MiB"`, `"2GiB"`, `"2GB"` |
| Cores | `2`, `0.5` or `"500m"` |

Change any key without editing the file: `--set work.backlog=200000` on the command line, or
`scenario.set({"work.backlog": 200_000})` in Python. Lists go by index, as in `downstream.api.limits.0.rate=150/s`.
An empty value, or `None`, removes the key.
A plain rate for `work.arrivals` keeps its profile and its burstiness.
To add a class, set its `steps` whole, and to add a fleet, its `jobs`. A new downstream needs a job that calls it.
"""
EXAMPLES = {
    worker.FleetTable: """\
[worker]  # what the fleets share
runtime = "celery"
host = "kubernetes"

[fleet.fast]
jobs = ["notify"]
instances = 2
concurrency = 4

[fleet.bulk]
jobs = ["export"]
runtime = { name = "celery-threads", ack = "late" }
host = { grace = "5min" }""",
    scalers.Autoscale: """\
[worker]
host = "kubernetes"
autoscale = { scaler = "keda", min = 0, max = 30, target = 20 }""",
    jobs.Step: """\
[job.account]
steps = [{ wait = "300ms" }, { enqueue = "contact", times = { median = 200, p95 = 3000 } }]

[job.contact]
share = 0  # only other jobs enqueue it
max_running = 30
steps = [{ cpu = "20ms" }]""",
    downstream.Limit: """\
[downstream.llm]
limits = [
  { rate = "400,000/min", burst = 400_000, counts = "input" },
  { rate = "80,000/min", burst = 80_000, counts = "output" },
]

[job.summarise]
steps = [{ call = "llm", latency = "8s", cost = { input = 2000, output = 500 }, reserve = { output = 4096 } }]""",
    tenants.Tenants: """\
[tenants]
count = 200
largest = "40%"

[downstream.crm]
limits = [{ rate = "100/10s", per = "tenant", algorithm = "rolling-window" }, { rate = "500/s" }]""",
}


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def _docstrings(table: Any) -> dict[str, str]:
    """The text under each of a class's own fields."""
    body = ast.parse(textwrap.dedent(inspect.getsource(table))).body[0].body
    return {
        field.target.id: _one_line(doc.value.value)
        for field, doc in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }


def _value(value: Any) -> str:
    if value in (None, "") or isinstance(value, dict | list):
        return ""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{value}`"


def _key_rows(table: Any) -> Iterable[list[str]]:
    defaults = {}
    if table is not distributions.Distribution:
        defaults = table.model_construct().model_dump(mode="json", warnings=False)
    owner = System if table is Scenario else table
    docstrings = _docstrings(owner)
    for name, field in table.model_fields.items():
        if name in owner.__annotations__:
            default = "required" if field.is_required() else _value(defaults.get(name))
            yield [f"`{field.alias or name}`", default, docstrings[name]]


def _section(title: str, table: Any) -> str:
    opening = _one_line(table.__doc__)
    for other_title, other in TABLES.items():
        if other is not table and issubclass(table, other):
            opening += f' It also takes the keys under "{other_title}".'
    parts = [
        f"## {title}",
        textwrap.fill(opening, LINE_WIDTH),
        _table(["Key", "Default", "Meaning"], _key_rows(table)),
    ]
    if table in EXAMPLES:
        parts.append(f"```toml\n{EXAMPLES[table]}\n```")
    return "\n\n".join(parts)


def _presets(title: str, presets: dict[str, Any], leave_out: tuple[str, ...] = ()) -> str:
    """A column for each preset, and a row for each key in which they differ."""
    columns = [preset.model_dump(mode="json") for preset in presets.values()]
    rows = []
    for key in columns[0]:
        values = [_value(column[key]) for column in columns]
        if key not in leave_out and len(set(values)) > 1:
            rows.append([f"`{key}`", *values])
    return f"### {title}\n\n{_table(['', *presets], rows)}"


def _scalers() -> str:
    header = [
        "Scaler",
        "On",
        "Watches",
        "Decides every",
        "Grows after",
        "Shrinks after",
        "Tolerance",
        "Unverified",
    ]
    rows = [
        [
            f"`{name}`",
            listed(host for host, offered in hosts.SCALERS_ON.items() if name in offered),
            _code(rule.metrics),
            duration(rule.every_s),
            duration(rule.scale_up_after_s),
            duration(rule.scale_down_after_s),
            f"{percent(rule.tolerance_up)} above, {percent(rule.tolerance_down)} below",
            _code(rule.unverified),
        ]
        for name, rule in scalers.SCALERS.items()
    ]
    poll = duration(scalers.SCALERS["keda"].zero_poll_s or 0)
    fixed = listed(host for host, offered in hosts.SCALERS_ON.items() if not offered)
    closing = f"KEDA scales to and from zero only when it polls the queue, every {poll}. "
    closing += f"On {fixed}, `autoscale` is refused."
    return f"### Scalers\n\n{_table(header, rows)}\n\n{closing}"


def _priced(size: hosts.Size) -> str:
    name = f"{size.name} ({size.alias})" if size.alias else size.name
    if size.cost_per_month is None:
        return name
    return f"{name} ${size.cost_per_month:g}"


def _sizes() -> str:
    rows = []
    for name in hosts.HOSTS:
        host = hosts.host_preset(name)
        rows.append([name, "; ".join(map(_priced, host.sizes)), host.prices, _code(hosts.UNVERIFIED[name])])
    table = _table(["Host", "Sizes, and price a month", "Prices", "Unverified"], rows)
    everywhere = listed(f"`{key}`" for key in hosts.UNVERIFIED_EVERYWHERE)
    return f"### Sizes and assumptions\n\n{table}\n\n{everywhere} are assumptions on every host."


def page() -> str:
    """The text of the page."""
    names = runtimes.RUNTIMES
    exponential = retries.QueueRetry(backoff="exponential")
    versions = _one_line(runtimes.__doc__.split("name. ")[1])
    parts = [
        INTRODUCTION.rstrip(),
        *(_section(title, table) for title, table in TABLES.items()),
        "## Presets",
        textwrap.fill(f"Only the values that differ are shown. {versions}", LINE_WIDTH),
        _presets("Runtimes", {name: runtimes.runtime_preset(name) for name in names}),
        _presets(
            "Retries, with no `[retry]` table", {name: runtimes.retry_policy(name, None) for name in names}
        ),
        _presets(
            'Retries, with `backoff = "exponential"`',
            {name: runtimes.retry_policy(name, exponential) for name in names},
        ),
        _presets("Hosts", {name: hosts.host_preset(name) for name in hosts.HOSTS}, ("sizes", "prices")),
        _sizes(),
        _scalers(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
