"""Open-source Sidekiq."""

RUNTIMES = ("sidekiq",)
