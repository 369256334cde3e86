"""A snapshot, as the destination of a driver's pages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from serpcrawl.archive.partition import FULL_JOURNAL
from serpcrawl.archive.records import Entry
from serpcrawl.snapshots.calls import Call
from serpcrawl.snapshots.follower import Follower
from serpcrawl.snapshots.intake import append_to_snapshot
from serpcrawl.snapshots.plan import Need


class SnapshotDestination:
    def __init__(self, call: Call, follower: Follower) -> None:
        self._call, self._follower = call, follower

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._call.snapshot.locked():
            yield
            if self._call.snapshot.journal_size >= FULL_JOURNAL:
                self._follower.seal()

    def append(self, entries: Sequence[Entry]) -> None:
        append_to_snapshot(self._call.snapshot, self._call.queue.batch, entries)

    def catch_up(self) -> list[Need]:
        return self._follower.catch_up()

    def recover(self, holder: str) -> None:
        self._call.recover(holder)
