"""The scenario's own jobs, as real workers run them.

The supervisor draws every step and decides every outcome (`runner`), so that a worker stays thin in any
language. A worker only burns CPU, sleeps and makes HTTP calls (`steps`, which imports no part of workerplan):

    worker: start {job: "j7"}           runner: {ticket: 3, steps: [["cpu", 0.02], ["call", 1, 1]]}
    worker: call {ticket: 3, step: 1}   runner, after the mock's latency: {again: false, failed: false}
    worker: end {ticket: 3}             runner: {outcome: "ok"}

Fetching, acknowledging and retrying are left to the worker's library. The children of an `enqueue` step
go through Locust, as all jobs do, so they can cross from one library to another.
"""
