"""The first stage: a run in the fit's own terms.

    runs, hosts = with_scenario_names(runs, scenario, notes)     # "crm.tasks.Export" is the scenario's "export"
    jobs = read_jobs(run, scenario, notes)                       # a row for each job, with its parent
    evidence = read_evidence(run, jobs, scenario, notes)         # attempts, their calls, and what ran them

Only a *whole* attempt, one that ran every step, shows what a job does. `weights` undoes the bias in those.
"""

from workerplan.fitting.evidence.families import Jobs, read_jobs
from workerplan.fitting.evidence.names import with_scenario_names
from workerplan.fitting.evidence.reading import Evidence, read_evidence
from workerplan.fitting.evidence.workers import Workers

__all__ = ["Evidence", "Jobs", "Workers", "read_evidence", "read_jobs", "with_scenario_names"]
