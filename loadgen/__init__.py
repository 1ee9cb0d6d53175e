"""Real runs: Locust feeds a queue, real workers run the jobs, and a mock stands in for what they call.

    workerplan.experiments.launch ─▶ supervisor ─▶ Locust, workers, redis-server, the reaper
                                  (mock, conductor, ledger, embedded queue)

A scenario goes in and a run folder comes out. `workerplan` starts this as a child, and never imports it.
"""
