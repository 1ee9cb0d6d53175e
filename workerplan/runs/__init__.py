"""Runs: what a fleet really did, as a folder of plain files.

A run has a row for each attempt of each job, and for each call that an attempt made. `measure` records one,
and `import_run` makes one from logs, traces, metrics or a table of jobs:

    run = import_run("worker.log", fleet=(2, 4), output="runs/monday")
    run.attempts                     # a DataFrame
    run.metrics()["wait_p95_s"]      # None where the rows cannot tell

`reading` turns files into cells, `formats` has one importer for each outside format, and `importing` does
what is the same for all of them. Names load on first use, so that a worker process can write a run without
importing pandas.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
