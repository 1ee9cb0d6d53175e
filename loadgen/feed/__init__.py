"""The load: Locust enqueues each job when it is due, whether or not the workers keep up.

`Feed` is the supervisor's side, and `locustfile` is Locust's. Locust puts jobs on a queue with the producer of
that queue's runtime.

    feed.send(backlog)                      # at once
    feed.send(arrivals, clock.time_zero)    # each at its own time
"""
