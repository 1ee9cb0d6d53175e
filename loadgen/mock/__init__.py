"""The mock: a stand-in for each downstream, with the scenario's limits, connections, latency and faults.

A `Service` decides what becomes of a call, and takes as long over it as the real thing would:

    call = Call(started_at=clock.epoch(), latency_s=0.12, cost=1)
    if await service.connect(call, "w1"):
        await service.answer(call)
        service.disconnect("w1")
    call.status    # "ok", "throttled" or "error"

The scenario's own jobs reach it through the control server. The user's code reaches it through an `Endpoint`,
which speaks plain HTTP and has a body for each route.
"""
