"""Readings of a node's memory and of Redis's scripts."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from redis import Redis

from tests.rig.cli import Process


def peak_megabytes(pid: int) -> float:
    """Of a live process. Its ru_maxrss would not do, as that starts at the size of its parent."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def final_peak(process: Process, each: Callable[[], None] = lambda: None) -> float:
    """Waits for it to end well. `each` is called at each look."""
    peak, deadline = 0.0, time.monotonic() + 3600
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, IndexError):
            peak = peak_megabytes(process.pid)
        each()
        time.sleep(0.02)
    process.ends_with(0, timeout=1)
    return peak


class ScriptLog:
    """Times the nodes' scripts by Redis's slow log, from now on."""

    def __init__(self, client: Redis) -> None:
        self._client = client
        client.config_set("slowlog-log-slower-than", 100, "slowlog-max-len", 1_000_000)
        client.slowlog_reset()

    def take(self) -> list[float]:
        """Milliseconds for each since the last take. The rig's own come by the unix socket, and are left out."""
        entries = self._client.slowlog_get(-1)
        self._client.slowlog_reset()
        return [
            entry["duration"] / 1000
            for entry in entries
            if entry["command"].startswith(b"EVAL") and entry["client_address"].startswith(b"127.0.0.1:")
        ]


def nth_longest(times: list[float], rank: int) -> float:
    return sorted(times)[-rank]
