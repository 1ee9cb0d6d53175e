"""A fluid model of a whole system, with queueing corrections. It gives estimates, and never a verdict.

Jobs are treated as a liquid that flows through every ceiling in steps of time, so its cost does not depend on how many
there are. `network` lays a deployment out as arrays, `stepping` moves the jobs through them, and `flow` adds what
chance would: waits at nearly full slots, and bursts of calls at a nearly full limit.

    flow = Flow(PreparedScenario(scenario), deployment)
    print(flow.p95_wait_s(["send_email"]))
"""
