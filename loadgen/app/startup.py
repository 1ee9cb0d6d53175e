"""Watches the user's first instance start, and ends it at once if it turns to another broker.

Its code, or a `.env` file, can override any variable that the run sets. It would then run real jobs against
the mock. Only its sockets show that for every library, so they are read until it waits for jobs on the run's
broker. Nothing is ever sent to the servers that they lead to.
"""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from loadgen.app.backend import AppBackend
from loadgen.clock import wait_for
from loadgen.instances.instance import Instance
from workerplan.errors import RunError

LOOK_EVERY_S = 0.003
# DNS, HTTP, SQL Server, Oracle, MySQL, OTLP, PostgreSQL, PgBouncer, Datadog, Cassandra, Elasticsearch,
# Memcached and MongoDB.
NOT_BROKER_PORTS = {53, 80, 443, 1433, 1521, 3306, 4317, 4318, 5432, 6432, 8126, 9042, 9200, 11211, 27017}
BROKER_PORTS = {"redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671, "sentinel": 26379}


class Peer(NamedTuple):
    """The far end of a TCP connection."""

    ip: str
    port: int

    def __str__(self) -> str:
        return f"port {self.port} of {self.ip}"

    @property
    def on_loopback(self) -> bool:
        """Whether it is on this machine."""
        return ipaddress.ip_address(self.ip.removeprefix("::ffff:")).is_loopback


def harmless_ports(values: Iterable[str]) -> set[int]:
    """The ports in some variables' values, but for those that may be a broker's: a cache can share its server."""
    brokers = set(BROKER_PORTS.values())
    ports: set[int] = set()
    for value in values:
        named = {int(digits) for digits in re.findall(r"(?:^|:|port=)(\d{2,5})(?:$|[\s/?,;])", value)}
        ports |= named
        if value.partition("://")[0].lower() in BROKER_PORTS:
            brokers |= named
    return ports - brokers


def peers_of(instance: Instance) -> set[Peer]:
    """The servers that an instance's processes are connected to, other than themselves."""
    assert instance.child
    sockets = []
    for process in instance.child.family():
        with contextlib.suppress(psutil.Error):
            sockets += process.net_connections("tcp")
    own_ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    outgoing = [each for each in sockets if each.raddr and each.laddr.port not in own_ports]
    peers = {Peer(*each.raddr) for each in outgoing}
    return {peer for peer in peers if not (peer.on_loopback and peer.port in own_ports)}


class StartupGuard:
    """Judges the connections of one starting instance."""

    def __init__(self, backend: AppBackend, instance: Instance) -> None:
        self._backend = backend
        self._instance = instance
        self._broker_port = urlsplit(backend.worker_url).port
        self._mock_ports = {urlsplit(url).port for url in backend.mock_urls.values()}
        self._allowed_ports = NOT_BROKER_PORTS | harmless_ports(backend.user_env.values())
        self._vouched_for = set(backend.app.allow_ports)
        self._reached_broker = False
        self._calls_before = backend.mock_calls

    async def watch(self, fetching_connections: int) -> None:
        """Return once this many connections wait for a job on the run's broker, or raise a `RunError`."""
        backend = self._backend

        def waiting_for_jobs() -> bool:
            waiting = backend.fetching_now() >= fetching_connections
            self._check_peers()
            return waiting

        if not await wait_for(waiting_for_jobs, backend.app.start_within, LOOK_EVERY_S):
            problem = (
                f"Your worker was not waiting for jobs within {backend.app.start_within:g} s. Check that it "
                f"takes its Redis URL from {backend.app.broker_variable} and uses the concurrency, "
                "or raise app.start_within."
            )
            if self._vouched_for and not self._reached_broker:
                problem += " If a server in app.allow_ports is its broker, it may have run jobs from there."
            raise backend.error(problem)

    def _check_peers(self) -> None:
        foreign = set()
        for peer in peers_of(self._instance):
            is_the_mock = peer.on_loopback and peer.port in self._mock_ports
            if peer.on_loopback and peer.port == self._broker_port:
                self._reached_broker = True
            elif not is_the_mock and peer.port not in self._allowed_ports:
                foreign.add(peer)
        for peer in foreign:
            if peer.port not in self._vouched_for or self._works_elsewhere():
                self._end(peer)

    def _works_elsewhere(self) -> bool:
        return self._backend.mock_calls > self._calls_before and not self._reached_broker

    def _end(self, peer: Peer) -> None:
        assert self._instance.child
        self._instance.child.kill()
        raise RunError(
            f"Your worker connected to {peer}, which may be another broker, so it was ended. If that server has "
            f"queues, check them: it may have run jobs from there first. {self._backend.how_to_use_the_broker} "
            f"Only if that server holds no jobs at all, add allow_ports = [{peer.port}] to [app]."
        )
