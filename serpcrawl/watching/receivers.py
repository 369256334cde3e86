"""Where a watch's hits go: a file, standard output or a URL. Each takes the oldest hits out of the outbox."""

import os
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import serpcrawl
from serpcrawl.errors import UserError
from serpcrawl.exports.appending import append, next_offset, unwritten
from serpcrawl.exports.output import Output, as_line
from serpcrawl.store.local import lock
from serpcrawl.watching.memory import Memory

_AT_ONCE, _POSTED_AT_ONCE = 1000, 100
_POST_TIMEOUT = 30


class NotDelivered(Exception):
    """The hits wait. The message says why."""


class Receiver(Protocol):
    name: str

    def deliver(self, memory: Memory) -> int:
        """Returns how many it has delivered."""


def receiver_for(given: str) -> Receiver:
    if "://" in given:
        return _Url(given)
    if given != "-" and not given.lower().endswith(".jsonl"):
        raise UserError(
            "A watch appends to a .jsonl file, writes to - or posts to an http(s) URL. Give -o one of them."
        )
    output = Output(given)
    return _File(output.name, output.path) if output.path else _Pipe()


class _File:
    """It is opened for each write, so it may be rotated."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path

    def deliver(self, memory: Memory) -> int:
        try:
            return _finish_interrupted(memory) or self._append(memory)
        except OSError as error:
            raise NotDelivered(error.strerror) from None

    def _append(self, memory: Memory) -> int:
        rows = memory.oldest(_AT_ONCE)
        with self._path.open("a+b") as file:
            if rows:
                lock(file)
                note = {"path": os.fsencode(self._path).hex(), "offset": next_offset(file), "count": len(rows)}
                memory.set_note("writing", note)
                append(file, b"".join(map(as_line, rows)))
                memory.delivered(len(rows))
        return len(rows)


def _finish_interrupted(memory: Memory) -> int:
    """A write that a kill or a full disk cut short. Returns how many hits it had."""
    if not (note := memory.note("writing")) or not (path := Path(os.fsdecode(bytes.fromhex(note["path"])))).is_file():
        return 0
    lines = list(map(as_line, memory.oldest(note["count"])))
    with path.open("a+b") as file:
        lock(file)
        if (rest := unwritten(file, note["offset"], b"".join(lines))) is None:
            # Nothing was written, or another watch has written to the file since.
            file.seek(note["offset"])
            missing = dict.fromkeys(lines)
            for line in file:
                missing.pop(line, None)
            next_offset(file)
            rest = b"".join(missing)
        append(file, rest)
    memory.delivered(len(lines))
    return len(lines)


class _Pipe:
    name = "standard output"

    def deliver(self, memory: Memory) -> int:
        for row in (rows := memory.oldest(_POSTED_AT_ONCE)):
            line = as_line(row)
            try:
                while line:  # past Python's buffer, whose lock a blocked thread would hold at exit
                    line = line[os.write(1, line) :]
            except BrokenPipeError:
                raise
            except OSError as error:
                raise NotDelivered(error.strerror) from None
        memory.delivered(len(rows))
        return len(rows)


class _Url:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UserError("-o is not a valid URL. Write it like https://example.com/hook.")
        # The rest of a webhook's URL is often its secret.
        self._url, self.name = url, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def deliver(self, memory: Memory) -> int:
        import requests  # slow to import

        if not (rows := memory.oldest(_POSTED_AT_ONCE)):
            return 0
        headers = {"Content-Type": "application/json", "User-Agent": f"serpcrawl/{serpcrawl.__version__}"}
        body = b"[" + b",".join(rows) + b"]"
        try:
            # A redirect would turn the POST into a GET, whose success proves nothing.
            with requests.post(
                self._url, body, headers=headers, timeout=_POST_TIMEOUT, allow_redirects=False, stream=True
            ) as response:
                status = response.status_code
        except requests.RequestException as error:
            raise NotDelivered(type(error).__name__) from None
        if not 200 <= status < 300:
            raise NotDelivered(f"HTTP {status}")
        memory.delivered(len(rows))
        return len(rows)
