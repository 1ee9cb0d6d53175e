"""The programs that run a scenario's jobs, one per runtime. The Python ones import no part of workerplan."""
