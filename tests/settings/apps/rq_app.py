"""A small RQ app. Run as a script, it enqueues the jobs that its argument lists."""

import json
import sys

import jobs
import redis
from enqueuing import enqueue

if __name__ == "__main__":
    for _, name, url in json.loads(sys.argv[1]):
        enqueue(redis.Redis.from_url(jobs.REDIS_URL), jobs.run, name, url)
