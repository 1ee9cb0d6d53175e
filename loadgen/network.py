"""Listening on loopback, which is the only place where a run listens."""

import asyncio
import socket
from collections.abc import Callable

from workerplan.errors import RunError

LOOPBACK = "127.0.0.1"


async def listen(protocol: Callable[[], asyncio.Protocol], port: int = 0) -> str:
    """Serve HTTP on this port, or any, for as long as the event loop lasts. Returns the base URL."""
    try:
        server = await asyncio.get_running_loop().create_server(protocol, LOOPBACK, port, backlog=4096)
    except (OSError, OverflowError):
        raise RunError(f"Cannot listen on port {port}. Choose a free one, from 1024 to 65535.") from None
    return f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"


def free_port(port: int = 0) -> int:
    """A port for a child to listen on: this one, or any."""
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError):
        raise RunError(f"Port {port} is not free. Choose another, from 1024 to 65535.") from None
