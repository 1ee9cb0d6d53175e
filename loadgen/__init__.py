"""Real runs: Locust feeds a queue, real workers run the jobs, and a mock stands in for what they call.

`workerplan` starts this package as a child process and never imports it. An `Order` goes in on standard
input, and a run folder comes out:

    workerplan.experiments.launch ─▶ supervisor ─┬▶ Locust          feed/
                                                 ├▶ the queues      runtimes/
                                                 ├▶ the workers     instances/
                                                 └▶ the run folder  recorder.py

The workers run either the scenario's own jobs (`jobs/`) or the user's code (`app/`). Both call the mock
(`mock/`), which lives in the supervisor's event loop. To add a runtime, add a folder under `runtimes/`.
"""
