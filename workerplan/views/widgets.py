"""What moves in a notebook: sliders that simulate as they are set, and the progress of a real run."""

from typing import Any

import ipywidgets
from IPython.display import display
from markupsafe import Markup

from workerplan.analysis.base import Subject, focus
from workerplan.analysis.knobs import with_limits, with_load
from workerplan.errors import InputError
from workerplan.experiments.measuring import Watcher
from workerplan.experiments.order import Progress
from workerplan.planning.margins import with_latency
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Fleet
from workerplan.views.html import standalone, tag
from workerplan.views.pages import prediction_body


class Sliders(ipywidgets.VBox):
    """`controls` are the sliders by name, and `prediction` is the answer to their present values."""

    def __init__(self, base: Prediction) -> None:
        self.base = self.prediction = base
        scenario, retries = base.scenario, base.scenario.retry.max_retries
        limited = any(each.limits or each.connections for each in scenario.downstream.values())
        self.controls = {
            "load": _slider("Load (%)", 100, 25, 400, step=5),
            "latency": _slider("Latency (%)", 100, 25, 400, step=5, disabled=not any(scenario.calls())),
            "limits": _slider("Limits (%)", 100, 25, 400, step=5, disabled=not limited),
            "instances": _slider(
                "Instances", base.instances, 1, max(8, 3 * base.instances), disabled=scenario.runtime.pushed
            ),
            "concurrency": _slider("Concurrency", base.concurrency, 1, max(32, 3 * base.concurrency)),
            "retries": _slider("Retries", retries, 0, max(10, retries)),
        }
        self.readout = ipywidgets.HTML(standalone(prediction_body(base)))
        for control in self.controls.values():
            control.observe(self._update, "value")
        layout = {
            "grid_template_columns": "1fr 1fr",
            "grid_template_rows": "repeat(3, auto)",
            "grid_auto_flow": "column",
        }
        grid = ipywidgets.GridBox(list(self.controls.values()), layout=layout | {"max_width": "900px"})
        super().__init__([grid, self.readout])

    def _simulate(self) -> Prediction:
        now, scenario = {name: each.value for name, each in self.controls.items()}, self.base.scenario
        if now["retries"] != scenario.retry.max_retries:
            scenario = scenario.set({"retry.max_retries": now["retries"]})
        for name, turn in (("load", with_load), ("latency", with_latency), ("limits", with_limits)):
            scenario = turn(scenario, now[name] / 100) if now[name] != 100 else scenario
        fleet = Fleet(now["instances"], now["concurrency"])
        if (scenario, fleet) == (self.base.scenario, self.base.fleet):
            return self.base
        return predict(scenario, fleet, seed=self.base.seed, effort="quick")

    def _update(self, _change: object) -> None:
        try:
            self.prediction = self._simulate()
            self.readout.value = standalone(prediction_body(self.prediction))
        except InputError as error:
            self.readout.value = standalone(tag("p", error))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """An exported page has no kernel to answer a slider, so it gets the answer as it stands."""
        note = tag("p.soft", "The sliders need a running notebook. This is where they start.")
        still = standalone(note) + Markup(self.readout.value)
        return super()._repr_mimebundle_(**options) | {
            "text/plain": repr(self.prediction),
            "text/html": str(still),
        }


def _slider(label: str, value: int, low: int, high: int, **options: Any) -> ipywidgets.IntSlider:
    looks = {"style": {"description_width": "90px"}, "layout": {"width": "95%"}}
    return ipywidgets.IntSlider(
        value, low, high, description=label, continuous_update=False, **looks, **options
    )


def sliders(subject: Subject) -> Sliders:
    """Load, latency, limits, retries and the fleet, starting from a plan's pick."""
    return Sliders(focus(subject))


def live_progress() -> Watcher:
    """An `on_progress` for `measure` and `verify` that shows a bar for each fleet."""
    rows: dict[Fleet, tuple[ipywidgets.IntProgress, ipywidgets.Label]] = {}

    def watch(fleet: Fleet, now: Progress) -> None:
        if fleet not in rows:
            rows[fleet] = ipywidgets.IntProgress(description=str(fleet)), ipywidgets.Label()
            display(ipywidgets.HBox(rows[fleet]))
        bar, label = rows[fleet]
        bar.max, bar.value = max(1, now.total), now.done
        trouble = f"{now.throttled:,} calls throttled, {now.failed:,} jobs failed"
        label.value = f"{now.done:,} of {now.total:,} done, {trouble}"

    return watch
