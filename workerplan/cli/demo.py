"""`workerplan demo`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import RunSeconds, Seed, Settings, load_scenario

OVERSIZED_BY = 3


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")] = Path("workerplan-demo"),
    seconds: RunSeconds = 30,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Measure, fit, plan and verify a bundled scenario, and write its report."""
    import workerplan as wp
    from workerplan import bundle, views
    from workerplan.views import terminal

    scenario = load_scenario(bundle.data_dir() / "demo.toml", settings)
    runs = output / "runs"
    terminal.heading(f"1/5 Measure today's fleet, {scenario.today}")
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
        oversized = pick.deployment
        for name, fleet in pick.deployment.items():
            oversized = oversized.but(name, wp.Fleet(OVERSIZED_BY * fleet.instances, fleet.concurrency))
        terminal.heading(f"4/5 Verify the pick, {pick.fleet}, and an oversized fleet, {oversized}")
        # A retry storm shows at once, so the second run is shorter.
        for deployment, run_s in (pick.deployment, seconds), (oversized, seconds / 2):
            with terminal.progress() as watcher:
                verifications.append(
                    wp.verify(pick.scenario, deployment, runs, seconds=run_s, seed=seed, on_progress=watcher)
                )
            terminal.show_verification(verifications[-1])
        terminal.show_contrast(*verifications)

    terminal.heading("5/5 Report")
    print(views.report(plan, output / "report.html", verifications=verifications, runs=measured, seed=seed))
