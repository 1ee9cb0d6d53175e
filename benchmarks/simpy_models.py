"""The benchmark model and an M/G/c queue in idiomatic SimPy. They share no code with workerplan."""

import math
import random

import simpy

RATE, BURST, REJECT_S = 100.0, 50.0, 0.010
MEDIAN_S, SIGMA, CALLS = 0.120, 0.5, 3
RETRIES, BACKOFF_S = 5, 0.100
CONNECTIONS, DB_S, CPU_S = 20, 0.030, 0.015


class Bucket:
    def __init__(self, env: simpy.Environment) -> None:
        self.env, self.tokens, self.filled_at = env, BURST, 0.0
        self.calls = self.rejected = 0

    def allows(self) -> bool:
        self.tokens = min(BURST, self.tokens + (self.env.now - self.filled_at) * RATE)
        self.filled_at = self.env.now
        self.calls += 1
        if self.tokens < 1:
            self.rejected += 1
            return False
        self.tokens -= 1
        return True


def backlog(instances: int, concurrency: int, jobs: int = 50_000, seed: int = 0) -> dict[str, float]:
    env, rng = simpy.Environment(), random.Random(seed)
    api, database = Bucket(env), simpy.Resource(env, CONNECTIONS)
    waiting, failed = iter(range(jobs)), []

    def call():
        for retry in range(RETRIES + 1):
            if api.allows():
                yield env.timeout(rng.lognormvariate(math.log(MEDIAN_S), SIGMA))
                return True
            yield env.timeout(REJECT_S)
            if retry < RETRIES:
                yield env.timeout(rng.uniform(0, BACKOFF_S * 2**retry))
        return False

    def slot(core):
        for job in waiting:
            for _ in range(CALLS):
                if not (yield from call()):
                    failed.append(job)
                    break
            else:
                for resource, seconds in ((database, DB_S), (core, CPU_S)):
                    with resource.request() as turn:
                        yield turn
                        yield env.timeout(seconds)

    for _ in range(instances):
        core = simpy.Resource(env, 1)
        for _ in range(concurrency):
            env.process(slot(core))
    env.run()
    calls = api.calls + jobs - len(failed)
    return {
        "drain_s": env.now,
        "throttled_share": api.rejected / calls,
        "failed_share": len(failed) / jobs,
    }


def mgc(
    servers: int, per_s: float, mean_s: float, sigma: float, duration_s: float, seed: int = 0
) -> list[float]:
    """The wait of each job."""
    env, rng = simpy.Environment(), random.Random(seed)
    slots, waits = simpy.Resource(env, servers), []

    def job():
        arrived = env.now
        with slots.request() as turn:
            yield turn
            waits.append(env.now - arrived)
            yield env.timeout(rng.lognormvariate(math.log(mean_s) - sigma**2 / 2, sigma))

    def source():
        while env.now < duration_s:
            yield env.timeout(rng.expovariate(per_s))
            env.process(job())

    env.process(source())
    env.run()
    return waits
