"""A batch on three nodes, through a seeded series of faults."""

import bisect
import json
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.release import Release
from benchmarks.report import Case, Figures
from benchmarks.service import Arrival
from benchmarks.trial import OURS, Tool, Trial
from tests.rig.cli import Process
from tests.rig.waiting import wait_for

_NODES, _LEASE = 3, 3
_SETTINGS = {"SERPCRAWL_LEASE": _LEASE, "DOWNLOAD_TIMEOUT": 4, "CONCURRENT_REQUESTS": 16}


def cases(release: Release) -> Iterator[Case]:
    for tool in (OURS, release):
        seeds = iter(range(1, 1000))  # each tool meets the same faults
        labels = {"tool": str(tool), "keywords": 20_000, "limit": 200}
        yield labels, partial(run, 20_000, faults=54, limit=200, seeds=seeds, tool=tool)


class Faults:
    """Each takes up to `longest` seconds."""

    def __init__(self, trial: Trial, limit: int, chance: random.Random, longest: float, *arguments: str) -> None:
        self._arguments = arguments
        self._trial, self._limit, self._chance, self._longest = trial, limit, chance, longest
        self.service = trial.serve(None, 0.05)
        self._path = trial.slow_path(trial.redis.port, 0)
        trial.cli.env["REDIS_URL"] = f"redis://127.0.0.1:{self._path.own_port()}"
        self.nodes = [self._node() for _ in range(_NODES)]
        self.kinds: list[Callable[[], None]] = [
            partial(self._end_node, signal.SIGKILL),
            partial(self._end_node, signal.SIGTERM),
            lambda: self._freeze(self._chance.choice(self.nodes).send_signal),
            partial(self._restart_redis, signal.SIGTERM),
            partial(self._restart_redis, signal.SIGKILL),
            lambda: self._freeze(trial.redis.process.send_signal),
            self._path.cut,
            lambda: self.service.fail_for(self._length() / 2),
            lambda: self.service.stall_for(self._length()),
        ]

    def _node(self) -> Process:
        return self._trial.cli.node(*self._arguments, SERPCRAWL_RATE_LIMIT=f"{self._limit}/s", **_SETTINGS)

    def _length(self) -> float:
        return self._chance.uniform(0.2, self._longest)

    def _end_node(self, how: signal.Signals) -> None:
        index = self._chance.randrange(_NODES)
        self.nodes[index].send_signal(how)
        self.nodes[index].wait(60)
        self.nodes[index] = self._node()

    def _freeze(self, send_signal: Callable[[signal.Signals], None]) -> None:
        send_signal(signal.SIGSTOP)
        time.sleep(self._length())
        send_signal(signal.SIGCONT)

    def _restart_redis(self, how: signal.Signals) -> None:
        self._trial.redis.stop(how)
        time.sleep(self._length() / 2)
        self._trial.redis.start()

    def replace_nodes_that_could_not_start(self) -> None:
        """As a supervisor would. A node that finds Redis down at its start exits 1."""
        self.nodes = [self._node() if node.poll() == 1 else node for node in self.nodes]


def busiest_second(arrivals: list[Arrival]) -> int:
    times = sorted(arrival.received_at for arrival in arrivals)
    return max(bisect.bisect_left(times, at + 1) - index for index, at in enumerate(times))


def run(
    keywords: int, *, faults: int, limit: int, seeds: Iterator[int], longest: float = 5, tool: Tool = OURS
) -> Figures:
    chance = random.Random(next(seeds))
    with Trial(tool) as trial:
        trial.load(keywords)
        chaos, client, started = Faults(trial, limit, chance, longest), trial.redis.client, time.monotonic()
        plan = [chaos.kinds[number % len(chaos.kinds)] for number in range(faults)]
        chance.shuffle(plan)
        struck = 0
        for number, fault in enumerate(plan, 1):
            # Faults are spaced by progress, so that each meets a crawl under way. Some still overlap.
            mark = 0.8 * keywords * number / faults
            wait_for(lambda mark=mark: chaos.replace_nodes_that_could_not_start() or client.llen("serp:items") >= mark)
            struck += client.llen("serp:items") < keywords
            fault()
        codes = Counter(node.wait(300) for node in chaos.nodes)
        assert codes.keys() <= {0, 1, 3}, [node.err for node in chaos.nodes]
        failed, arrivals = trial.status()["failed"], chaos.service.arrivals()
        stored = Counter(json.loads(item)["keyword"] for item in client.lrange("serp:items", 0, -1))
    return {
        "faults": struck,
        "lost": keywords - len(stored) - failed,
        "failed": failed,
        "stored twice": stored.total() - len(stored),
        "busiest second": busiest_second(arrivals),
        "repeated calls": sum(arrival.served for arrival in arrivals) - len(stored),
        "seconds": time.monotonic() - started,
    }
