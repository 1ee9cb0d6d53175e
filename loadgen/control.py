"""The control server, through which Locust and our own workers talk to the supervisor."""

import asyncio
import json
import re
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from loadgen.network import listen

Message = dict[str, Any]
_REQUEST_HEAD = re.compile(rb"POST ([!-~]+) .*?\r\nContent-Length: (\d{1,9}).*?\r\n\r\n", re.DOTALL)


class Response(NamedTuple):
    """A message with an HTTP status and headers of its own."""

    message: Message
    status: int
    headers: dict[str, str]


Handler = Callable[[Message], Awaitable[Message | Response]]


class ControlServer:
    """JSON in, JSON out, under a secret path that only the run's own children are told.

    Its time is part of every attempt and every call, so it speaks only the HTTP that our own clients do.
    """

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self.handlers: dict[str, Handler] = {}
        self.url = ""
        self._fail = fail
        self._secret = secrets.token_hex(8)

    async def open(self) -> None:
        """Begin to listen, and set `url`."""
        base_url = await listen(lambda: _Connection(self._respond))
        self.url = f"{base_url}/{self._secret}"

    async def _respond(self, path: str, body: bytes, transport: asyncio.Transport) -> None:
        try:
            message, status, headers = await self._handle(path, body)
        except Exception as error:
            self._fail(error)
            return
        text = json.dumps(message)
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        transport.write(f"HTTP/1.1 {status} \r\n{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())

    async def _handle(self, path: str, body: bytes) -> Response:
        handler = self.handlers.get(path.removeprefix(f"/{self._secret}/"))
        if handler is None:
            return Response({}, 404, {})
        result = await handler(json.loads(body))
        if isinstance(result, Response):
            return result
        return Response(result, 200, {})


class _Connection(asyncio.Protocol):
    """One connection, with one request at a time. A client that hangs up cancels its handler."""

    def __init__(self, respond: Callable[[str, bytes, asyncio.Transport], Coroutine[Any, Any, None]]) -> None:
        self._respond = respond
        self._received = b""
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head = _REQUEST_HEAD.match(self._received)
        if head is None:
            if b"\r\n\r\n" in self._received:  # not one of our clients
                self._transport.close()
            return
        body = self._received[head.end() :]
        if len(body) >= int(head[2]):
            self._received = b""
            self._task = asyncio.create_task(self._respond(head[1].decode(), body, self._transport))

    def connection_lost(self, error: Exception | None) -> None:
        if self._task:
            self._task.cancel()
