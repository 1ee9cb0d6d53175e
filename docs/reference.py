"""Writes docs/scenario.md from the scenario's own types and presets. Run `make docs`; a test keeps it current."""

import ast
import inspect
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Any

from workerplan.scenario import (
    app,
    distributions,
    downstream,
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

PAGE = Path(__file__).with_name("scenario.md")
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

Change any key without editing the file: `--set work.backlog=200000` on the command line, or
`scenario.set({"work.backlog": 200_000})` in Python. Lists go by index, as in `downstream.api.limits.0.rate=150/s`.
An empty value, or `None`, removes the key.
"""


def _sentence(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _described(table: Any) -> dict[str, str]:
    body = ast.parse(textwrap.dedent(inspect.getsource(table))).body[0].body
    return {
        field.target.id: _sentence(doc.value.value)
        for field, doc in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }


def _value(value: Any) -> str:
    if value in (None, "", [], {}) or isinstance(value, dict | list):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else f'{value:g}' if isinstance(value, float) else value}`"


def _section(title: str, table: Any) -> str:
    defaults, described = (
        table.model_construct().model_dump(mode="json", warnings=False)
        if table is not distributions.Distribution
        else {},
        _described(table),
    )
    parent = next(
        (name for name, other in TABLES.items() if other is not table and issubclass(table, other)), None
    )
    own = [name for name in table.model_fields if name in table.__annotations__]
    rows = [
        (
            f"| `{field.alias or name}` | "
            f"{'required' if field.is_required() else _value(defaults.get(name))} | {described[name]} |"
        )
        for name in own
        for field in [table.model_fields[name]]
    ]
    also = f" It also takes the keys of {parent}." if parent else ""
    return "\n".join(
        [
            f"## {title}\n",
            textwrap.fill(_sentence(table.__doc__) + also, 118),
            "",
            "| Key | Default | Meaning |",
            "|---|---|---|",
            *rows,
            "",
        ]
    )


def _presets(title: str, rows: dict[str, Any], leave_out: tuple[str, ...] = ()) -> str:
    dumped = {name: row.model_dump(mode="json") for name, row in rows.items()}
    keys = [
        key
        for key in next(iter(dumped.values()))
        if key not in leave_out and len({str(d[key]) for d in dumped.values()}) > 1
    ]
    lines = [f"| `{key}` | {' | '.join(_value(d[key]) for d in dumped.values())} |" for key in keys]
    return "\n".join(
        [f"### {title}\n", f"| | {' | '.join(rows)} |", "|---" * (len(rows) + 1) + "|", *lines, ""]
    )


def _sizes() -> str:
    lines = []
    for name in hosts.HOSTS:
        host = hosts.host_preset(name)
        sizes = "; ".join(
            f"{size.name}{f' ${size.cost_per_month:g}' if size.cost_per_month else ''}" for size in host.sizes
        )
        lines.append(
            f"| {name} | {sizes} | {host.prices} | {', '.join(f'`{key}`' for key in hosts.UNVERIFIED[name])} |"
        )
    everywhere = " and ".join(f"`{key}`" for key in hosts.UNVERIFIED_EVERYWHERE)
    header = ["| Host | Sizes, and price a month | Prices | Unverified |", "|---|---|---|---|"]
    return "\n".join(
        [
            "### Sizes and assumptions\n",
            *header,
            *lines,
            "",
            f"{everywhere} are assumptions on every host.",
            "",
        ]
    )


def page() -> str:
    names, exponential = runtimes.RUNTIMES, retries.QueueRetry(backoff="exponential")
    parts = [
        INTRODUCTION,
        *(_section(title, table) for title, table in TABLES.items()),
        "## Presets\n\nOnly the values that differ are shown. "
        + _sentence(runtimes.__doc__.split("name. ")[1])
        + "\n",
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
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
