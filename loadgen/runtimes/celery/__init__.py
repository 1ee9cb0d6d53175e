"""Celery on Redis, with the prefork, the thread or the gevent pool."""

RUNTIMES = ("celery", "celery-threads", "celery-gevent")
