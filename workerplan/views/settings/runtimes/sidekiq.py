"""Sidekiq: `config/sidekiq.yml`, and an initializer for what that file cannot say."""

import re
from collections.abc import Iterator
from fractions import Fraction
from math import lcm
from textwrap import indent
from typing import Any

from workerplan.views.settings import manual
from workerplan.views.settings.delays import RUBY, delay_lines, same_delays
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.runtimes import redis_pacer
from workerplan.views.settings.setting import Manual, Part, Setting
from workerplan.views.settings.syntax import ruby_quoted, whole, yaml_file

WEIGHT_STEPS = 100  # Sidekiq's weights are whole numbers

_PACER = """\
class PaceJobs
  # The Redis key and the milliseconds between starts, by job class.
  PACES = {{
{paces}
  }}
  BOOK_A_START = <<~LUA
{script}
  LUA

  def call(_job, payload, _queue)
    pace = PACES[payload["wrapped"] || payload["class"]] || PACES["*"]
    sleep(Sidekiq.redis {{ |redis| redis.call("EVAL", BOOK_A_START, 1, *pace) }} / 1000.0) if pace
    yield
  end
end
Sidekiq.configure_server {{ |config| config.server_middleware {{ |chain| chain.add PaceJobs }} }}"""
_DELAYS = """\
class RetryDelays
  def call(job, _payload, _queue)
    job.class.sidekiq_retry_in do |retries, error|
{body}
      [delay.ceil, 1].max # Sidekiq adds its own jitter
    end
    yield
  end
end
Sidekiq.configure_server {{ |config| config.server_middleware {{ |chain| chain.add RetryDelays }} }}"""


def write(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a fleet on Sidekiq."""
    yield yaml_file("config/sidekiq.yml", "sidekiq.yml", _options(planned))
    if blocks := list(_initializer(planned)):
        yield Setting("config/initializers/sidekiq.rb", "ruby", "\n\n".join(blocks), "sidekiq.rb")
    if lines := [*_routes(planned), *_throttles(planned)]:
        where = "Once the job classes are loaded, wherever jobs are run or enqueued"
        yield Setting(where, "ruby", "\n".join(lines), "job_classes.rb")
    pasted = ["ack", "stop_timeout"]
    if planned.runtime.poll_every:
        pasted.append("poll_every")
    yield from manual.unset_behaviours(planned, "Sidekiq", pasted)
    yield from manual.age_limit(planned)
    yield from redis_pacer.held_slots(planned, "the name of a job class")
    if planned.has_priorities:
        yield from manual.unset_weights(planned, "Sidekiq has either weights or a strict order")
    if planned.class_caps:
        yield from manual.tenant_cap(planned, "With sidekiq-throttled, add it to each class's own cap.")
    retry = planned.retry
    if retry.max_retries and retry.honour_retry_after:
        yield Manual(
            "retry.honour_retry_after", "On a 429, raise an error whose retry_after is the header's value."
        )
    if retry.max_retries and retry.jitter != "added-seconds":
        yield Manual("retry.jitter", "Sidekiq adds up to 10 (k + 1) s to retry k, which the plan leaves out.")


def _options(planned: PlannedFleet) -> dict[str, Any]:
    runtime = planned.runtime
    options: dict[str, Any] = {
        ":concurrency": planned.fleet.concurrency,
        ":timeout": whole(runtime.stop_timeout or 0),
    }
    if planned.retry.max_retries != planned.default_retry.max_retries:
        options[":max_retries"] = planned.retry.max_retries
    if planned.changed("poll_every") and runtime.poll_every:
        options[":average_scheduled_poll_interval"] = float(runtime.poll_every)
    if planned.has_weights and not planned.has_priorities:
        options[":queues"] = _weighted_queues(planned)
    elif planned.routes:
        options[":queues"] = [queue.name for queue in planned.queues]
    return options


def _weighted_queues(planned: PlannedFleet) -> list[list[str | int]]:
    least = min(queue.weight for queue in planned.queues)
    ratios = [Fraction(queue.weight / least).limit_denominator(WEIGHT_STEPS) for queue in planned.queues]
    scale = min(WEIGHT_STEPS, lcm(*(ratio.denominator for ratio in ratios)))
    return [[queue.name, round(ratio * scale)] for queue, ratio in zip(planned.queues, ratios, strict=True)]


def _initializer(planned: PlannedFleet) -> Iterator[str]:
    retry = planned.retry
    if planned.runtime.ack == "late":
        yield "Sidekiq.configure_server { |config| config.super_fetch! } # needs Sidekiq Pro"
    if retry.max_retries and not same_delays(retry, planned.default_retry):
        if retry.jitter == "added-seconds":
            retry = retry.but(jitter="none")
        lines = delay_lines(retry, RUBY)
        if retry.honour_retry_after:
            lines.insert(0, "asked = error.respond_to?(:retry_after) ? error.retry_after.to_f : 0")
        yield _DELAYS.format(body=indent("\n".join(lines), " " * 6))
    if planned.pacers:
        yield _PACER.format(paces="\n".join(_paces(planned)), script=indent(redis_pacer.SCRIPT, " " * 4))


def _paces(planned: PlannedFleet) -> Iterator[str]:
    for name, (key, pacer) in redis_pacer.paces(planned).items():
        literal = ruby_quoted(key)
        if pacer.per == "instance":
            literal += " + Socket.gethostname"
        yield f"    {ruby_quoted(name)} => [{literal}, {redis_pacer.gap_ms(pacer)}],"


def _constant(name: str) -> str:
    """A class's name as Ruby would have it. A wrong one raises NameError."""
    if re.fullmatch(r"[A-Z]\w*(::[A-Z]\w*)*", name, re.ASCII):
        return name
    camel_case = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))
    if camel_case[:1].isalpha():
        return camel_case
    return f"Job{camel_case}"


def _routes(planned: PlannedFleet) -> Iterator[str]:
    for name, queue in planned.routes.items():
        yield f"{_constant(name)}.sidekiq_options(queue: {ruby_quoted(queue)})"


def _throttles(planned: PlannedFleet) -> Iterator[str]:
    if not planned.class_caps and not planned.tenant_cap:
        return
    yield 'require "sidekiq/throttled" # needs the gem sidekiq-throttled'
    for name, cap in planned.class_caps.items():
        yield f"{_constant(name)}.include(Sidekiq::Throttled::Job).sidekiq_throttle(concurrency: {{ limit: {cap} }})"
    if planned.class_caps:
        return
    yield "# A job's first argument is taken for its tenant."
    strategy = f"concurrency: {{ limit: {planned.tenant_cap}, key_suffix: ->(tenant, *) {{ tenant }} }}"
    yield f"Sidekiq::Throttled::Registry.add(:tenant, {strategy})"
    for name in planned.spec.jobs:
        yield f"{_constant(name)}.include(Sidekiq::Throttled::Job).sidekiq_throttle_as(:tenant)"
