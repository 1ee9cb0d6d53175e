"""Commands that make things to read: demo, init, report and notebook."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    Only,
    Replications,
    RunSeconds,
    ScenarioFile,
    Seed,
    Settings,
    keep_inputs,
    load_scenario,
    load_simulator,
)

OVERSIZED_BY = 3


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")] = Path("workerplan-demo"),
    seconds: RunSeconds = 40,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """The whole chain on a bundled scenario: measure, fit, plan, verify, report."""
    import workerplan as wp
    from workerplan import bundle, views
    from workerplan.views import terminal

    scenario, runs = load_scenario(bundle.data_dir() / "demo.toml", settings), output / "runs"
    load_simulator()
    terminal.heading(f"1/5 Measure today's fleet, {scenario.fleet}")
    with terminal.progress() as watcher:
        measured = wp.measure(scenario, None, runs, seconds=seconds * 0.75, seed=seed, on_progress=watcher)
    terminal.show_run(measured[0])

    terminal.heading("2/5 Fit")
    fitted = wp.fit(scenario, *measured, seed=seed)
    terminal.show_fit(fitted, wp.save(fitted.scenario, output / "fitted.toml"))

    terminal.heading("3/5 Plan")
    plan = wp.plan(fitted.scenario, seed=seed)
    terminal.show_plan(plan)

    verifications = []
    if pick := plan.pick:
        oversized = wp.Fleet(OVERSIZED_BY * pick.instances, pick.concurrency)
        terminal.heading(f"4/5 Verify the pick, {pick.fleet}, and an oversized fleet, {oversized}")
        for fleet in (pick.fleet, oversized):
            with terminal.progress() as watcher:
                verifications.append(
                    wp.verify(pick.scenario, fleet, runs, seconds=seconds, seed=seed, on_progress=watcher)
                )
            terminal.show_verification(verifications[-1])
        terminal.show_contrast(*verifications)

    terminal.heading("5/5 Report")
    print(views.report(plan, output / "report.html", verifications=verifications, runs=measured, seed=seed))


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """A starter scenario, the example data and the notebooks, ready to open."""
    from workerplan import bundle

    bundle.init(folder)
    print(
        f"Ready in {folder}. Edit scenario.toml there, then run `workerplan plan scenario.toml` or "
        "`jupyter lab notebooks`."
    )


def report(
    scenario: ScenarioFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="FILE.html, or FILE.md for a pull request's summary."
        ),
    ] = Path("report.html"),
    runs: Annotated[Path, typer.Option(metavar="DIR", help="Where `verify` put its runs.")] = Path("runs"),
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
) -> None:
    """The design-review document: one HTML file that opens offline."""
    loaded = load_scenario(scenario, settings, only)
    keep_inputs(output, scenario)
    from workerplan import planning, views
    from workerplan.files import write_text
    from workerplan.planning.verifying import recorded

    load_simulator()
    plan = planning.plan(loaded, seed=seed, replications=replications)
    verifications = recorded([loaded, (plan.pick or plan.closest).scenario], runs, seed)
    if output.suffix.lower() == ".md":
        print(write_text(output, views.summary(plan, verifications)))
    else:
        print(views.report(plan, output, verifications=verifications, seed=seed))


def notebook(
    name: Annotated[str, typer.Argument(metavar="NOTEBOOK", help="Its number, name or path.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html")],
    scenario: Annotated[
        Path | None, typer.Argument(metavar="[SCENARIO]", help="Default: the notebook's own.")
    ] = None,
    run: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Recorded runs to use. Repeatable.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Run a notebook on a scenario, and export it as offline HTML."""
    from workerplan import views
    from workerplan.scenario.edits import read_settings

    keep_inputs(output, scenario, Path(name))
    print(
        views.export_notebook(name, scenario, output, runs=run or (), changes=read_settings(settings or ()))
    )
