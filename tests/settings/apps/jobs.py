"""The job of each Python app: it logs its start and its end in Redis, and calls a URL between them."""

import json
import os
import time
from urllib.request import ProxyHandler, build_opener

import redis

REDIS_URL = os.environ["REDIS_URL"]


def run(name, url):
    log = redis.Redis.from_url(REDIS_URL)
    log.rpush("log", json.dumps(["start", name, time.time()]))
    try:
        build_opener(ProxyHandler({})).open(url).read()
    finally:
        log.rpush("log", json.dumps(["end", name, time.time()]))
