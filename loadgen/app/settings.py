"""Checks `[app]` against the rest of the scenario and against this machine, before anything starts."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from workerplan.errors import suggest
from workerplan.scenario import Scenario
from workerplan.scenario.app import App


def check_downstreams(scenario: Scenario, app: App) -> None:
    """Every downstream is mocked, or declared not to be."""
    declared = [*app.mock, *app.not_mocked]
    for name in declared:
        if name not in scenario.downstream:
            raise scenario.error(
                "app", f"there is no [downstream.{name}]. {suggest(name, scenario.downstream)}"
            )
    if undeclared := [name for name in scenario.downstream if name not in declared]:
        raise scenario.error(
            "app",
            f"your worker would call the real {', '.join(undeclared)}. Add [app.mock.{undeclared[0]}], "
            "or list it in app.not_mocked if real calls are safe",
        )


def environment(scenario: Scenario, app: App) -> dict[str, str]:
    """The variables that the user gives the worker."""
    for name in app.pass_env:
        if name not in os.environ:
            raise scenario.error("app.pass_env", f"{name} is not set. Set it, or take it off the list")
    return {name: os.environ[name] for name in app.pass_env} | app.env


def command_lines(scenario: Scenario, app: App, env: dict[str, str]) -> dict[str, list[str]]:
    """Each fleet's command as words, with its program as a full path."""
    if not Path(app.directory).is_dir():
        raise scenario.error("app.directory", f"there is no folder {app.directory}")
    fleets = scenario.fleets
    if len(fleets) > 1 and app.commands.keys() != fleets.keys():
        example = ", ".join(f'{name} = "..."' for name in fleets)
        raise scenario.error("app.commands", f"give each fleet its own, as in commands = {{ {example} }}")
    lines = {}
    for name in fleets:
        command = app.command_of(name)
        if command is None:
            raise scenario.error("app.commands", "there is one fleet, so give its command as app.command")
        program, *arguments = shlex.split(command)
        lines[name] = [_find(scenario, app, program, env), *arguments]
    return lines


def _find(scenario: Scenario, app: App, program: str, env: dict[str, str]) -> str:
    """Look on the worker's own PATH if it has one, and otherwise beside this Python and on ours."""
    our_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    name = os.path.join(app.directory, program) if "/" in program else program
    path = shutil.which(name, path=env.get("PATH", our_path))
    if path is None:
        raise scenario.error("app.command", f"there is no program '{program}'. Install it, or give its path")
    return os.path.abspath(path)
