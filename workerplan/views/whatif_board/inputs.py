"""The board's inputs as widgets: for each control a slider, and a box that shows and takes its value."""

from collections.abc import Callable, Iterable
from itertools import groupby

import ipywidgets

from workerplan.analysis.board.controls import Control
from workerplan.scenario import Scenario


def styled(widget: ipywidgets.DOMWidget, css_class: str) -> ipywidgets.DOMWidget:
    """The widget, with a class from board.css."""
    widget.add_class(css_class)
    return widget


def button(text: str, tooltip: str, action: Callable[[], object]) -> ipywidgets.Button:
    """A button that calls `action`."""
    made = ipywidgets.Button(description=text, tooltip=tooltip)
    made.on_click(lambda _button: action())
    return made


class ControlRow(ipywidgets.HBox):
    """One control. `on_move` gets its name and its new value."""

    def __init__(self, control: Control, on_move: Callable[[str, str], None]) -> None:
        self.control = control
        self.on_move = on_move
        self.following = False
        self.slider = ipywidgets.IntSlider(max=len(control.stops) - 1, readout=False, continuous_update=False)
        self.box = ipywidgets.Text(continuous_update=False, tooltip=control.name)
        self.slider.observe(lambda change: self._moved(control.stops[change.new]), "value")
        self.box.observe(lambda change: self._moved(change.new), "value")
        super().__init__([ipywidgets.Label(control.label), self.slider, self.box])
        self.add_class("wp-control")

    def _moved(self, value: str) -> None:
        if not self.following:
            self.on_move(self.control.name, value)

    def follow(self, scenario: Scenario) -> None:
        """Show the control's value in this scenario."""
        self.following = True
        try:
            self.box.value = self.control.read(scenario)
            self.slider.value = self.control.nearest_stop(self.box.value)
        finally:
            self.following = False


def grouped(rows: Iterable[ControlRow]) -> list[ipywidgets.DOMWidget]:
    """The rows, under the names of their groups."""
    children = []
    for group, members in groupby(rows, key=lambda row: row.control.group):
        children += [styled(ipywidgets.Label(group), "wp-group"), *members]
    return children
