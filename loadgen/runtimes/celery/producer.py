"""Enqueues Celery tasks by name."""

from celery import Celery

from loadgen.feed.producers import Jobs, Producer, Settings, payloads_in_turn, positional_arguments


def connect(settings: Settings) -> Producer:
    """A payload that is an object is the task's keyword arguments, and a list its positional ones."""
    app = Celery(broker=settings["broker"])
    app.conf.broker_transport_options = settings["transport"]
    app.producer_pool.acquire(block=True).release()
    payloads = payloads_in_turn(settings)

    def put(jobs: Jobs) -> list[str]:
        with app.producer_or_acquire() as producer:
            for job_id, name in jobs:
                payload = next(payloads)
                options = dict(settings["routes"][name])
                if isinstance(payload, dict):
                    options["kwargs"] = payload
                else:
                    options["args"] = positional_arguments(payload)
                app.send_task(task_id=job_id, producer=producer, **options)
        return [job_id for job_id, _ in jobs]

    return put
