"""A small Celery app. Run as a script, it enqueues the jobs that its argument lists."""

import json
import sys
from importlib.util import find_spec

import jobs
from celery import Celery

app = Celery(broker=jobs.REDIS_URL)
if find_spec("celeryconfig"):
    app.config_from_object("celeryconfig")
app.conf.worker_enable_remote_control = False  # saves a second of looking for other workers


@app.task(name="Routine")
def routine(name, url):
    jobs.run(name, url)


@app.task(name="Urgent")
def urgent(name, url):
    jobs.run(name, url)


if __name__ == "__main__":
    for task, name, url in json.loads(sys.argv[1]):
        app.tasks[task].delay(name, url)
