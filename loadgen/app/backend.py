"""The user's worker as a backend: its environment, its broker, and the record of what it is seen to do."""

import asyncio
import contextlib
import signal
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from loadgen.app import settings
from loadgen.app.gaps import gaps
from loadgen.app.payloads import read_payloads
from loadgen.app.proxy import BrokerProxy, JobProtocol
from loadgen.context import RunContext
from loadgen.instances.instance import Instance
from loadgen.mock.endpoint import Endpoint
from loadgen.processes import Command
from loadgen.recorder import Attempt
from loadgen.runtimes.gaps import Gap
from loadgen.runtimes.redis_backend import QueuedJob, RedisBackend
from workerplan.errors import RunError
from workerplan.scenario import FleetSpec

BLOCKING_POPS = ("brpop", "bzpopmin", "brpoplpush", "blmove")
LOOK_FOR_STRANGERS_EVERY_S = 0.25
LOOKING_SHARE = 0.05
"""The most of the run's time that may go into reading the queues for strangers' jobs."""
USE_A_VACANT_BROKER = (
    "Leave out the broker to get a private one, or use a Redis database that nothing else does."
)


class AppBackend(RedisBackend):
    """All of the user's fleets, on one broker. A library's subclass reports what it sees with the `saw_` methods."""

    default_queue: str | None = None
    seen_if: str
    """What a worker must have turned on for its attempts to be seen."""
    broker_variables: tuple[str, ...] = ()
    """Variables from which the library itself takes a broker. They are all pointed at the run's."""
    protocol: JobProtocol

    def __init__(self, run: RunContext, fleet: FleetSpec) -> None:
        super().__init__(run, fleet)
        assert self.scenario.app
        self.app = self.scenario.app
        self.queue = self.app.queue or self.default_queue or ""
        self.worker_url = ""
        """The broker's address as the run's processes are given it."""
        self.user_env: dict[str, str] = {}
        self.endpoints: dict[str, Endpoint] = {}
        self.mock_urls: dict[str, str] = {}
        self.instances: list[Instance] = []
        self.planned_ids: set[str] = set()
        self._proxy: BrokerProxy | None = None
        self._open_attempts: dict[tuple[str, Instance | None], Attempt] = {}

    @abstractmethod
    def task_producer(self) -> dict[str, Any]:
        """The producer for `app.task`, but for its broker and payloads."""

    def observe(self) -> None:
        """Begin to listen for the library's events."""
        return None

    def fetching_connections(self, instance: Instance) -> int:
        """How many of an idle instance's connections wait for a job."""
        return 1

    def recorded_id(self, job_id: str) -> str:
        """The id that a run folder gives to a job of `in_redis`."""
        return job_id

    @property
    def database(self) -> int:
        """The number of the Redis database."""
        return int(self.redis.get_connection_kwargs().get("db", 0))

    @property
    def mock_calls(self) -> int:
        """The calls that all the mocks have received."""
        return sum(endpoint.calls for endpoint in self.endpoints.values())

    @property
    def how_to_use_the_broker(self) -> str:
        """The fix for a worker that goes to another broker."""
        return (
            f"Make it take its broker from {self.app.broker_variable}, "
            "and check that no .env file, option or setting overrides that."
        )

    def check_installed(self) -> None:
        """`[app]` is whole, and its program and files are there."""
        settings.check_downstreams(self.scenario, self.app)
        if not self.queue:
            raise self.scenario.error("app.queue", "name the queue that your worker reads")
        self.user_env = settings.environment(self.scenario, self.app)
        self._command_lines = settings.command_lines(self.scenario, self.app, self.user_env)
        self._payloads = []
        if self.app.payloads:
            self._payloads = read_payloads(Path(self.app.directory, self.app.payloads))

    def check_vacant(self) -> None:
        """The broker holds no jobs, and has no other workers."""
        if self.fetching_now():
            problem = "Other workers are connected to this broker, and would take the jobs."
            raise RunError(f"{problem} {USE_A_VACANT_BROKER}")
        if job := next(self.in_redis(), None):
            problem = f"The broker's queue '{job.key}' is not empty, and your worker would run its jobs."
            raise RunError(f"{problem} {USE_A_VACANT_BROKER}")

    async def open(self) -> None:
        """Bring up the broker and the mocks."""
        await super().open()
        self.worker_url = self.url
        if not self.private:
            proxy = BrokerProxy(self.url, self.redis, self.protocol, self._stop_for_stranger)
            self.worker_url = await proxy.open()
            self._proxy = proxy
            self.run.spawn(self._look_for_strangers(proxy))
        for name in self.app.mock:
            await self._open_mock(name)
        if self.app.not_mocked:
            names = ", ".join(self.app.not_mocked)
            self.remarks.append(f"Not mocked, so really called and not recorded: {names}.")
        self.observe()

    def worker_command(self, instance: Instance) -> Command:
        """The user's command, with only the variables that `[app]` lists and those that the run sets."""
        blanks = {"{concurrency}": str(instance.concurrency), "{instance}": instance.name}
        program, *arguments = self._command_lines[instance.fleet.name]
        argv = [program, *(_fill(argument, blanks) for argument in arguments)]
        return Command(argv, self._environment(blanks), self.app.directory)

    def producer(self) -> dict[str, Any]:
        """The library's own producer, or the user's function."""
        if self.app.enqueue is None:
            return self.task_producer() | {"broker": self.worker_url, "payloads": self._payloads}
        return {
            "module": f"{__package__}.producer",
            "function": self.app.enqueue,
            "directory": self.app.directory,
            "payloads": self._payloads,
        }

    def producer_env(self) -> dict[str, str]:
        """The user's function gets the variables that a worker does."""
        if self.app.enqueue is None:
            return {}
        return self._environment({"{concurrency}": str(self.size.concurrency), "{instance}": "producer"})

    async def queued(self) -> set[str]:
        """The jobs that the broker holds, by their recorded ids."""
        return {self.recorded_id(job_id) for job_id in await super().queued()}

    def gaps(self) -> Iterator[Gap]:
        """See `gaps.py`."""
        return gaps(self.scenario)

    def started(self, instance: Instance) -> None:
        """Wake an instance that was paused while the backlog went in."""
        if instance.child:
            instance.child.signal_all(signal.SIGCONT)

    async def close(self) -> None:
        """The proxy goes first, since its last replies can name jobs of the run."""
        if self._proxy:
            await self._proxy.close()
        await super().close()

    def ours(self) -> set[str]:
        """On the user's broker, the jobs that Locust or the run's workers put there."""
        return self._proxy.ours if self._proxy else set()

    def clean(self) -> None:
        """Take back the run's jobs that are still there, and no others."""
        ours = self.ours()
        self.remove([job for job in self.in_redis() if job.job_id in ours])

    def remove(self, jobs: list[QueuedJob]) -> None:
        """Take jobs out of the lists, hashes and sorted sets that hold them."""
        types = {key: self.redis.type(key) for key in {job.key for job in jobs}}
        with self.redis.pipeline(transaction=False) as pipeline:
            for key, member, _ in jobs:
                if types[key] == "list":
                    pipeline.lrem(key, 1, member)
                elif types[key] == "hash":
                    pipeline.hdel(key, member)
                else:
                    pipeline.zrem(key, member)
            pipeline.execute()

    def fetching_now(self) -> int:
        """How many connections wait for a job in the broker's database."""
        clients = [client for client in self.redis.client_list() if client["db"] == str(self.database)]
        return sum(client["cmd"] in BLOCKING_POPS for client in clients)

    def error(self, message: str) -> RunError:
        """An error that ends with the last one that a worker printed, if any did."""
        children = [instance.child for instance in self.instances if instance.child]
        said = (child.last_words(only_errors=True) for child in children)
        return RunError(message + next(filter(None, said), ""))

    def saw_job(self, job_id: str, name: str, parent_id: str | None) -> None:
        """Record a job's class, and the job that enqueued it where the library says."""
        job = self.run.recorder.job(job_id)
        job.name = name
        if parent_id != job_id:  # Celery makes a retry the child of itself
            job.parent_id = job.parent_id or parent_id

    def saw_start(self, job_id: str, instance: Instance | None, at: float) -> None:
        """Record the start of an attempt. One that the same instance never ended was interrupted."""
        self.saw_end(job_id, instance, "interrupted", None)
        recorder = self.run.recorder
        job = recorder.job(job_id)
        if instance:
            job.fleet = instance.recorded_fleet
        self._open_attempts[job_id, instance] = recorder.start(job, instance.name if instance else None, at)

    def saw_end(self, job_id: str, instance: Instance | None, outcome: str, at: float | None) -> None:
        """Record the end of an attempt, if its start was seen."""
        if attempt := self._open_attempts.pop((job_id, instance), None):
            self.run.recorder.end(attempt, outcome, at and max(at, attempt.started_at or at))

    def relay(self, source: Iterable[Any], listener: Callable[[Any], None]) -> None:
        """Read a blocking source in a thread, and hand each item to a listener in the event loop."""
        loop = asyncio.get_running_loop()

        def read() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                try:
                    for item in source:
                        loop.call_soon_threadsafe(listener, item)
                except Exception as error:
                    loop.call_soon_threadsafe(
                        self.run.fail, RunError(f"The broker's events stopped: {error}")
                    )

        threading.Thread(target=read, daemon=True).start()

    def _environment(self, blanks: dict[str, str]) -> dict[str, str]:
        env = {name: _fill(value, blanks) for name, value in self.user_env.items()}
        env |= dict.fromkeys((self.app.broker_variable, *self.broker_variables), self.worker_url)
        return env | {self.app.mock[name].variable: url for name, url in self.mock_urls.items()}

    async def _open_mock(self, name: str) -> None:
        run = self.run
        endpoint = Endpoint(self.scenario, run.services[name], run.recorder, run.clock, run.order.seed)
        if not endpoint.knows_latency:
            raise self.scenario.error(f"app.mock.{name}.latency", 'say how long a call takes, as in "120ms"')
        if problem := endpoint.unmet_limit():
            raise self.scenario.error(f"app.mock.{name}", problem)
        self.endpoints[name] = endpoint
        self.mock_urls[name] = await endpoint.open()

    async def _look_for_strangers(self, proxy: BrokerProxy) -> None:
        """The proxy sees a stranger's job only when a worker is about to get it. This sees those that wait."""
        while True:
            began = time.monotonic()
            in_redis = await RedisBackend.queued(self)
            took_s = time.monotonic() - began
            for job_id in in_redis - proxy.ours:
                if not await proxy.is_ours(job_id):
                    self._stop_for_stranger(job_id)
                    return
            await asyncio.sleep(max(LOOK_FOR_STRANGERS_EVERY_S, took_s / LOOKING_SHARE))

    def _stop_for_stranger(self, job_id: str) -> None:
        recorder = self.run.recorder
        if stranger := recorder.jobs.pop(self.recorded_id(job_id), None):
            recorder.running -= {attempt for attempt in recorder.running if attempt.job is stranger}
        problem = "Something else put a job on the broker, so the run was stopped. That job was left there, not run."
        self.run.fail(RunError(f"{problem} {USE_A_VACANT_BROKER}"))


def _fill(text: str, blanks: dict[str, str]) -> str:
    for blank, value in blanks.items():
        text = text.replace(blank, value)
    return text
