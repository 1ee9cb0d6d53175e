"""BullMQ, from a folder in which npm has installed it."""

RUNTIMES = ("bullmq",)
