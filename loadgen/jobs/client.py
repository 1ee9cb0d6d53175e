"""Calls to the supervisor's control server. `http.client` would cost more CPU per call than many jobs do."""

import json
import os
import socket
from typing import Any
from urllib.parse import urlsplit


def settings() -> dict[str, Any]:
    """What the supervisor told this process when it started it."""
    return dict(json.loads(os.environ["LOADGEN_SETTINGS"]))


class Client:
    """Keeps its connections open, and is safe in threads and across a fork."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._idle: list[tuple[socket.socket, Any]] = []
        os.register_at_fork(after_in_child=self._idle.clear)

    def post(self, handler: str, **message: object) -> Any:
        """Send a message to one of the server's handlers, and return its answer."""
        try:
            connection, reader = self._idle.pop()
        except IndexError:
            connection = socket.create_connection((self._url.hostname, self._url.port or 0))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            reader = connection.makefile("rb")
        body = json.dumps(message)
        head = f"POST {self._url.path}/{handler} HTTP/1.1\r\nHost: {self._url.netloc}\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        length = 0
        while line := reader.readline().strip():
            if line.startswith(b"Content-Length:"):
                length = int(line.partition(b":")[2])
        answer = json.loads(reader.read(length))
        self._idle.append((connection, reader))
        return answer
