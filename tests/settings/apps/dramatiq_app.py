"""A small Dramatiq app. Run as a script, it enqueues the jobs that its argument lists."""

import json
import sys
from importlib import import_module

import dramatiq
import jobs
from actor_options import OPTIONS
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=jobs.REDIS_URL))
import_module("pacing")
routine = dramatiq.actor(jobs.run, **OPTIONS)

if __name__ == "__main__":
    for _, name, url in json.loads(sys.argv[1]):
        routine.send(name, url)
