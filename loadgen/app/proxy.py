"""Tells the run's jobs from anyone else's, on a broker that the user names.

A job carries no sure sign of who enqueued it. So Locust and the user's workers reach the broker through this
proxy, and a job is the run's own if it went in through here. A reply that would hand a worker any other job
is withheld: the job is put back where it was, and the run ends.
"""

import asyncio
import contextlib
import ssl
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from loadgen.app import resp
from loadgen.clock import wait_for
from loadgen.network import LOOPBACK

CLAIM_WITHIN_S = 1.0
"""A job can reach a worker on one connection before the reply to its enqueuing arrives on another."""
DRAIN_WITHIN_S = 2 * CLAIM_WITHIN_S
_SUBSCRIPTIONS = ("SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE")
_HANG_UPS = (asyncio.IncompleteReadError, OSError)


class JobProtocol(ABC):
    """How one library's commands and replies carry jobs."""

    @abstractmethod
    def added(self, command: list[str], reply: Any) -> list[str]:
        """The ids of the jobs that a command put in Redis."""

    @abstractmethod
    def delivered(self, command: list[str], reply: Any) -> list[str]:
        """The ids of the jobs that a reply hands over."""

    @abstractmethod
    def put_back(self, redis: Any, command: list[str], reply: Any) -> None:
        """Undo a command whose reply handed over a job."""


class JobsAsMessages(JobProtocol):
    """For libraries that send each job whole, as one message of JSON."""

    def __init__(self, id_in: Callable[[str], str]) -> None:
        self._id_in = id_in

    def added(self, command: list[str], reply: Any) -> list[str]:
        """Every job that is sent. A worker can send back only what it was let to fetch."""
        return list(self._ids(command))

    def delivered(self, command: list[str], reply: Any) -> list[str]:
        """Every job that is received."""
        return list(self._ids(reply))

    def put_back(self, redis: Any, command: list[str], reply: Any) -> None:
        """A pop goes back to the front of its list, and a job that was due to the front of its sorted set."""
        name = command[0].upper()
        if name == "BRPOP":
            redis.rpush(*reply)
        elif name == "RPOP" and isinstance(reply, str):
            redis.rpush(command[1], reply)
        elif name in ("EVAL", "EVALSHA") and command[3:4] in (["retry"], ["schedule"]):
            redis.zadd(command[3], {reply: 0})

    def _ids(self, value: Any) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self._ids(item)
        elif isinstance(value, str) and value.startswith(("{", "[")) and (job_id := self._id_in(value)):
            yield job_id


class BrokerProxy:
    """A loopback port that leads to the user's broker."""

    def __init__(
        self, url: str, redis: Any, protocol: JobProtocol, on_stranger: Callable[[str], None]
    ) -> None:
        self.ours: set[str] = set()
        """The jobs that went in through here."""
        self.stopped = False
        """Once set, no more commands are passed on."""
        self.protocol = protocol
        self._url = urlsplit(url)
        self._redis = redis
        self._on_stranger = on_stranger
        self._connections: set[asyncio.Task[Any]] = set()

    async def open(self) -> str:
        """Begin to listen. Returns the URL for the run's processes, which still need the broker's password."""
        self._tls = self._tls_context()
        self._server = await asyncio.start_server(self._serve, LOOPBACK, backlog=4096)
        port = self._server.sockets[0].getsockname()[1]
        credentials, at, _ = self._url.netloc.rpartition("@")
        database = self._redis.get_connection_kwargs().get("db", 0)
        return f"redis://{credentials}{at}{LOOPBACK}:{port}/{database}"

    async def close(self) -> None:
        """Once the run's processes have gone, see to the replies that are still on their way."""
        self._server.close()
        if self._connections:
            await asyncio.wait(self._connections, timeout=DRAIN_WITHIN_S)

    async def is_ours(self, job_id: str) -> bool:
        """Whether a job went in through here."""
        return await wait_for(lambda: job_id in self.ours, CLAIM_WITHIN_S, every_s=0.001)

    async def inspect(self, exchanges: list[tuple[list[str], Any]]) -> bool:
        """Learn from some commands and their replies. Returns whether the replies may be passed on."""
        for command, reply in exchanges:
            self.ours.update(self.protocol.added(command, reply))
        strangers = []
        for command, reply in exchanges:
            for job_id in self.protocol.delivered(command, reply):
                if not await self.is_ours(job_id):
                    self.stopped = True
                    self.protocol.put_back(self._redis, command, reply)
                    strangers.append(job_id)
                    break
        if strangers:
            self._on_stranger(strangers[0])
        return not strangers

    def _tls_context(self) -> ssl.SSLContext | None:
        if self._url.scheme != "rediss":
            return None
        options = self._redis.get_connection_kwargs()
        context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        unverified = options.get("ssl_cert_reqs") == "none"
        if unverified or options.get("ssl_check_hostname") is False:
            context.check_hostname = False
        if unverified:
            context.verify_mode = ssl.CERT_NONE
        if options.get("ssl_certfile"):
            context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"))
        return context

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        address = self._url.hostname or "localhost", self._url.port or 6379
        with contextlib.closing(to_client), contextlib.suppress(asyncio.CancelledError, *_HANG_UPS):
            from_server, to_server = await asyncio.open_connection(*address, ssl=self._tls)
            connection = _Connection(self)
            commands = asyncio.create_task(connection.pass_commands(from_client, to_server))
            try:
                await connection.pass_replies(from_server, to_client)
            finally:
                commands.cancel()
                to_server.close()


class _Connection:
    """One client's commands, each paired with its reply."""

    def __init__(self, proxy: BrokerProxy) -> None:
        self._proxy = proxy
        self._unanswered: deque[list[str]] = deque()
        self._transaction: list[list[str]] = []
        self._subscribed = False

    async def pass_commands(self, client: asyncio.StreamReader, server: asyncio.StreamWriter) -> None:
        """When the client goes, so does its wait for a job, but any reply under way is still read."""
        with contextlib.suppress(*_HANG_UPS):
            while True:
                raw = bytearray()
                command = await resp.read_value(client, raw)
                if self._proxy.stopped or not command or not isinstance(command, list):
                    break
                self._unanswered.append(command)
                server.write(raw)
        with contextlib.suppress(OSError):
            if server.can_write_eof():
                server.write_eof()
            else:
                server.close()

    async def pass_replies(self, server: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        """Pass on each reply, up to the first that holds a stranger's job."""
        withholding = False
        while True:
            raw = bytearray()
            reply = await resp.read_value(server, raw)
            exchanges = self._pair(reply, is_push=raw.startswith(resp.PUSH))
            if not await self._proxy.inspect(exchanges):
                withholding = True
            if not withholding and not client.is_closing():
                client.write(raw)

    def _pair(self, reply: Any, is_push: bool) -> list[tuple[list[str], Any]]:
        """The commands that a reply answers: one, all those of a transaction, or none."""
        if self._unanswered and self._unanswered[0][0].upper() in _SUBSCRIPTIONS:
            self._subscribed = True
        if self._subscribed:  # such a connection carries only published messages
            self._unanswered.clear()
        if is_push or not self._unanswered:
            return []
        command = self._unanswered.popleft()
        name = command[0].upper()
        if name == "MULTI":
            self._transaction = []
        elif name == "EXEC":
            return list(zip(self._transaction, reply or [], strict=False))
        elif reply == "QUEUED":
            self._transaction.append(command)
            return []
        return [(command, reply)]
