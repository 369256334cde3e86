"""`collect` beside `run`, and a watch over many rounds."""

import json
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import psutil

from benchmarks.report import Case, Figures
from benchmarks.trial import Trial
from tests.rig.cli import Process
from tests.rig.waiting import wait_for

_COLLECT = """
import pathlib, sys, time, serpcrawl
for _ in range(2):
    started = time.monotonic()
    assert len(serpcrawl.collect(pathlib.Path(sys.argv[1]), settings={"CONCURRENT_REQUESTS": 32})) == 2000
    print(time.monotonic() - started, flush=True)
"""
_KEYWORDS, _ROUNDS, _KILLS = 20, 1000, 20


def collect() -> Iterator[Case]:
    for tool in ("run", "collect"):
        yield {"tool": tool}, partial(_collect, tool)


def watch() -> Iterator[Case]:
    yield {"kills": 0}, _long_watch
    yield {"kills": _KILLS}, _killed_watch


def _collect(tool: str) -> Figures:
    """2,000 keywords at 50 a second. Each is timed from the start of its interpreter."""
    with Trial() as trial:
        service, path = trial.serve(50, 0.2), trial.keyword_file(2000)
        trial.cli.env["SERPCRAWL_RATE_LIMIT"] = "50/s"
        started, figures = time.monotonic(), {}
        if tool == "run":
            trial.cli.run("run", path, "-o", "out.jsonl", CONCURRENT_REQUESTS=32)
        else:
            script = trial.cli.start("-c", _COLLECT, path, program=[sys.executable])
            wait_for(lambda: script.out, timeout=120)
        elapsed = time.monotonic() - started
        if tool == "collect":
            figures["again s"] = float(script.ends_with(0).out.split()[1])
        arrivals = service.arrivals()
    return {"s": elapsed, "calls": len(arrivals), "refused": sum(not call.accepted for call in arrivals), **figures}


def _start(trial: Trial, *more: object) -> Process:
    arguments = ("watch", trial.folder / "k.txt", "--every", "0.01s", "-o", "out.jsonl", *more)
    return trial.cli.start(*arguments, SERPCRAWL_RATE_LIMIT="1000/s")


def _set_up(trial: Trial) -> Any:
    service = trial.serve(None, 0)
    service.serve_news()
    trial.keyword_file(_KEYWORDS).rename(trial.folder / "k.txt")
    return service


def _long_watch() -> Figures:
    with Trial() as trial:
        service, figures = _set_up(trial), {}
        process = psutil.Process((watcher := _start(trial)).pid)
        for number in (10, _ROUNDS):
            wait_for(lambda: f"Round {number}:" in watcher.err, timeout=1200, step=0.1)  # noqa: B023
            figures[f"MB at {number}"] = process.memory_info().rss / 2**20
            figures[f"Redis KB at {number}"] = _data_size(trial) / 1024
            figures[f"files at {number}"] = statistics.median(time.sleep(0.05) or process.num_fds() for _ in range(9))
            starts = [call.at for call in service.arrivals()[::_KEYWORDS]][-10:]
            figures[f"round s at {number}"] = statistics.median(after - before for before, after in pairwise(starts))
        watcher.terminate()
        watcher.wait(60)
        return {**figures, **_check_file(trial, service)}


def _killed_watch() -> Figures:
    with Trial() as trial:
        service, chance = _set_up(trial), random.Random(1)
        for kill in range(1, _KILLS + 1):
            watcher = _start(trial)
            wait_for(lambda: min(service.articles_shown().values(), default=0) >= kill * _ROUNDS / _KILLS, timeout=300)  # noqa: B023
            time.sleep(chance.random() / 2)
            watcher.kill()
            watcher.wait()
        return _check_file(trial, service)


def _data_size(trial: Trial) -> float:
    """Redis's own counters and buffers are left out, as they would hide a growth."""
    client = trial.redis.client
    return statistics.median(
        time.sleep(0.05) or sum(client.memory_usage(key, 0) or 0 for key in client.scan_iter()) for _ in range(9)
    )


def _check_file(trial: Trial, service: Any) -> Figures:
    _start(trial, "--rounds", 1).ends_with(0)
    with (trial.folder / "out.jsonl").open() as file:
        given = Counter((row["keyword"], int(row["title"])) for row in map(json.loads, file))
    shown = {(word, number + 1) for word, newest in service.articles_shown().items() for number in range(newest)}
    return {"hits": len(shown), "missed": len(shown - given.keys()), "repeated": given.total() - len(given)}
