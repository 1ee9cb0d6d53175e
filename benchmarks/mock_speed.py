"""How many calls a second the mock holds, and how exactly it keeps its limit meanwhile.

The mock runs alone, with a token bucket of 4,000 a second. This process offers it 5,000 calls a second on a
fixed schedule, over keep-alive connections, and then as many as it will take.
"""

import asyncio
import gc
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.harness import hold

OFFERED_PER_S, LIMIT_PER_S, BURST = 5000, 4000, 100
SECONDS, CONNECTIONS = 8.0, 400
SCENARIO = f"""
[downstream.api]
limits = [{{ rate = "{LIMIT_PER_S}/s", burst = {BURST} }}]
reject_latency = "20ms"

[job.call]
steps = [{{ call = "api", latency = "20ms" }}]
"""


async def offer(port: int, per_s: float) -> tuple[Counter[bytes], float]:
    """The statuses of the answers, and the time from the first call to the last."""
    statuses: Counter[bytes] = Counter()
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTIONS)]
    began, sent_at = time.monotonic(), []

    async def keep_calling(turn: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while turn / per_s < SECONDS and time.monotonic() - began < SECONDS:
            await asyncio.sleep(began + turn / per_s - time.monotonic())
            sent_at.append(time.monotonic())
            writer.write(b"GET /things HTTP/1.1\r\nHost: mock\r\n\r\n")
            statuses[(await reader.readuntil(b"}"))[9:12]] += 1
            turn += CONNECTIONS
        writer.close()

    await asyncio.gather(*(keep_calling(turn, *pair) for turn, pair in enumerate(connections)))
    return statuses, sent_at[-1] - sent_at[0]


def measure(per_s: float) -> tuple[float, float, float]:
    """Calls answered a second, the limit's relative error, and the part of a core that the mock used."""
    with tempfile.TemporaryDirectory() as folder:
        (scenario := Path(folder, "scenario.toml")).write_text(SCENARIO)
        with subprocess.Popen(
            [sys.executable, "-m", "loadgen", "mock", scenario], stdout=subprocess.PIPE
        ) as mock:
            try:
                assert mock.stdout
                port = urlsplit(mock.stdout.readline().split()[1].decode()).port or 0
                process = psutil.Process(mock.pid)
                process.cpu_percent()
                statuses, span_s = asyncio.run(offer(port, per_s))
                cpu = process.cpu_percent() / 100
            finally:
                mock.terminate()
                mock.communicate()
    return statuses.total() / span_s, statuses[b"200"] / (BURST + LIMIT_PER_S * span_s) - 1, cpu


def main() -> None:
    gc.disable()  # a pause in the calls would overflow the bucket, and look like a fault of the limit
    per_s, error, cpu = measure(OFFERED_PER_S)
    figure = f"{per_s:,.0f} calls/s on {cpu:.0%} of a core"
    hold("The mock keeps up", figure, f"the {OFFERED_PER_S:,} offered", per_s >= 0.99 * OFFERED_PER_S)
    hold("  and keeps its limit", f"{error:+.2%}", "1%", abs(error) <= 0.01)
    per_s, error, _ = measure(1e9)
    print(f"Flat out: {per_s:,.0f} calls/s, with the limit off by {error:+.2%}")
