"""What a watch remembers: the hits that it has seen, and those that it has yet to deliver.

A hit is noted as seen and put in the outbox in one transaction, so a kill neither loses nor repeats it.
"""

import hashlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from serpcrawl.archive import files
from serpcrawl.archive.files import Damaged
from serpcrawl.archive.folder import DAY
from serpcrawl.errors import UserError

FORMAT = 1
HITS_KEPT, DAYS_KEPT = 1000, 30
_SCHEMA = """
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS searches (search INTEGER PRIMARY KEY, listed_at REAL, showings INTEGER);
CREATE TABLE IF NOT EXISTS seen (search INTEGER, id TEXT, showing INTEGER, PRIMARY KEY (search, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, row BLOB);
"""


def memory_path(archive: Path, name: str) -> Path:
    return archive / "watches" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.sqlite"


class Memory:
    def __init__(self, archive: Path, name: str) -> None:
        self.path = path = memory_path(archive, name)
        with files.writing(archive):
            files.make_folder(path.parent)
            if not (held := files.take_lock(path.with_suffix(".lock"), wait=False)):
                raise UserError(f"Watch {name} is running already. Stop it, or give this one another --name.")
        self._held, self._turn = held, threading.RLock()
        with self._errors():
            self._db = sqlite3.connect(path, check_same_thread=False)
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"Watch {name} is stored in format {version}, which needs a newer serpcrawl.")
            self._db.executescript(f"PRAGMA user_version = {FORMAT}; {_SCHEMA}")
        if not self.note("id"):
            self.set_note("id", secrets.token_hex(8))

    def close(self) -> None:
        with self._turn, self._held:
            self._db.close()

    def note(self, name: str) -> Any:
        with self._transaction() as db:
            found = db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return orjson.loads(found[0]) if found else None

    def set_note(self, name: str, value: Any) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO notes VALUES (?, ?)", (name, orjson.dumps(value)))

    def list_searches(self, keys: Iterable[int]) -> None:
        """Those of this round. One that has not been listed for long is forgotten."""
        upsert = "INSERT INTO searches VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET listed_at = excluded.listed_at"
        now, old = time.time(), "FROM searches WHERE listed_at < ?"
        with self._transaction() as db:
            db.executemany(upsert, ((key, now) for key in keys))
            db.execute(f"DELETE FROM seen WHERE search IN (SELECT search {old})", (now - DAYS_KEPT * DAY,))
            db.execute(f"DELETE {old}", (now - DAYS_KEPT * DAY,))

    def add(self, pages: Iterable[tuple[int, int, Mapping[str, dict[str, Any]]]]) -> int:
        """Each page is its search's key, that search's depth, and its rows by id. Returns how many rows are new."""
        new = 0
        with self._transaction() as db:
            for key, depth, rows in pages:
                upsert = "INSERT INTO searches VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET showings = showings + 1"
                db.execute(upsert, (key, time.time()))
                [showing] = db.execute("SELECT showings FROM searches WHERE search = ?", (key,)).fetchone()
                again = "UPDATE seen SET showing = ? WHERE search = ? AND id = ?"
                if unseen := [id_ for id_ in rows if not db.execute(again, (showing, key, id_)).rowcount]:
                    db.executemany("INSERT INTO seen VALUES (?, ?, ?)", [(key, id_, showing) for id_ in unseen])
                    db.executemany(
                        "INSERT INTO outbox (row) VALUES (?)", [(orjson.dumps(rows[id_]),) for id_ in unseen]
                    )
                    # Those shown longest ago go first, so a hit that stays in the results is never new again.
                    oldest = "SELECT id FROM seen WHERE search = ?1 ORDER BY showing DESC LIMIT -1 OFFSET ?2"
                    db.execute(f"DELETE FROM seen WHERE search = ?1 AND id IN ({oldest})", (key, HITS_KEPT * depth))
                    new += len(unseen)
        return new

    def waiting(self) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT count(*) FROM outbox").fetchone()[0])

    def oldest(self, count: int) -> list[bytes]:
        with self._transaction() as db:
            return [row for (row,) in db.execute("SELECT row FROM outbox ORDER BY number LIMIT ?", (count,))]

    def delivered(self, count: int) -> None:
        with self._transaction() as db:
            db.execute(
                "DELETE FROM outbox WHERE number IN (SELECT number FROM outbox ORDER BY number LIMIT ?)", (count,)
            )
            db.execute("DELETE FROM notes WHERE name = 'writing'")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._errors(), self._db:
            yield self._db

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise UserError(f"Cannot write {self.path}: {error}.") from None
        except sqlite3.DatabaseError as error:
            raise Damaged(self.path, f"cannot be read ({error})", ", or delete it to start the watch anew") from None


def forget(archive: Path, name: str) -> None:
    """The caller has checked that it exists."""
    path = memory_path(archive, name)
    with files.writing(archive):
        if not (held := files.take_lock(path.with_suffix(".lock"), wait=False)):
            raise UserError(f"Watch {name} is running. Stop it first.")
        with held:
            for file in (path, path.with_suffix(".sqlite-journal")):
                file.unlink(missing_ok=True)
