"""The mock: a stand-in for each downstream, with the scenario's limits, connections, latency and faults.

A `Service` decides what becomes of a call, and takes as long over it as the real thing would:

    call = Call(started_at=clock.epoch(), latency_s=0.12, charge=Charge(), instance="w1")
    await service.serve(call)
    call.status    # "ok", "throttled" or "error"

The scenario's own jobs reach it through the control server. The user's code reaches it through an `Endpoint`,
which speaks plain HTTP and has a body for each route.
"""
