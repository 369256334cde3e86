"""Queues the keywords of files in a batch."""

import hashlib
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import redis

from serpcrawl.config import Config
from serpcrawl.errors import UserError
from serpcrawl.keywords.listing import KeywordList
from serpcrawl.keywords.reader import KeywordOptions
from serpcrawl.policy.credits import to_units
from serpcrawl.providers import Provider, Search, load_provider
from serpcrawl.providers.identity import Identity, recipe_of
from serpcrawl.providers.serving import most_for, scope_of, why_unservable
from serpcrawl.redact import redact
from serpcrawl.store import disk
from serpcrawl.store.limiter.budget import set_budget, warn_of_fraction
from serpcrawl.store.queue.announcing import Announcement
from serpcrawl.store.queue.batch import Batch, Pushed
from serpcrawl.store.queue.jobs import PUSHED, NewJob
from serpcrawl.wording import count

logger = logging.getLogger(__name__)

_CHUNK = 500
_ALL_PUSHES = 10**13


class _Abandoned(Exception):
    pass


class Push:
    is_endless = False
    for_pool = True
    keeps_cap = True  # with no cap set, it leaves the batch's, as someone else may have given that

    def __init__(
        self, paths: Sequence[str], options: KeywordOptions, *, pages: int = 1, again: bool = False, move: bool = True
    ) -> None:
        self._list = KeywordList(paths, options)
        self.report, self.kept_names = self._list.report, self._list.kept_names
        self.abandoned = threading.Event()
        self.kind = options.type or "search"
        self.pages = pages
        self.again = again
        self._move = move
        self.can_reread = all(path != "-" and os.path.isfile(path) for path in paths)
        """False for a pipe, which may bring other rows each time."""
        self.is_complete = False
        self._paths, self._options = paths, options
        self._source = hashlib.sha256(ascii([os.path.abspath(path) for path in paths]).encode()).hexdigest()[:16]
        self._before_further_parts: Callable[[], object] | None = None
        self.on_kept: Callable[[str, dict[str, str]], None] = lambda search_id, cells: None
        self.most_calls = self.most_units = 0
        """Counted by a dry run only."""
        self._chunk: list[NewJob] = []
        self._warned: set[str] = set()
        self._withdraw: Callable[[], None] = lambda: None

    def run(self, batch: Batch, config: Config, on_wait: Callable[[], None] = lambda: None) -> None:
        """`on_wait` is called when the backlog is full, or the input has nothing for now."""
        provider = _provider_if_known(config)
        opened = batch.open(identity=recipe_of(provider))
        record_terms(batch, provider, config, for_pool=self.for_pool, keeps_cap=self.keeps_cap)
        number, unfinished = opened.push, batch.refetch_since(self._source)
        if self.again and self.can_reread:
            batch.begin_refetch(self._source, number)
        elif unfinished and not self.again:
            logger.info("An earlier --again was stopped before it had queued these keywords. This push finishes it.")
        again_since = number if self.again else unfinished
        args = {"move": self._move, "again_since": again_since, "push": number, "max_backlog": config.max_backlog}
        # A node of format 1 would drop these parts without a word.
        self._before_further_parts = lambda: batch.open(migrate=True)
        said_waiting = False

        def let_calls_start() -> None:
            self._warn_of_unservable()
            on_wait()

        def flush() -> None:
            nonlocal said_waiting
            while self._chunk:
                self._tally(self._send(batch, config, args))
                if self._chunk and not said_waiting:
                    said_waiting = True
                    logger.info("The backlog is at SERPCRAWL_MAX_BACKLOG, so the push keeps pace with the crawl.")
                if self._chunk:
                    let_calls_start()
                    self._pause(0.1)

        def input_is_quiet() -> None:
            flush()
            let_calls_start()

        self._withdraw = Announcement(batch, number).withdraw
        try:
            with suppress(_Abandoned):
                self._read(Identity(opened.identity, provider), provider, flush, input_is_quiet)
                self.is_complete = True
                if again_since:
                    batch.end_refetch(self._source)
                with suppress(redis.RedisError):  # the command checks again as it ends
                    disk.confirm_stored(batch.client)
                logger.info("Pushed to batch %s: %s.", batch.name, self.report)
                self._warn_of_unservable()
        finally:
            self._withdraw()

    def abandon(self) -> None:
        self.abandoned.set()
        self._withdraw()

    def resume_advice(self, *, all_queued: bool) -> tuple[str, str]:
        # The rest of a pipe's refetch is not remembered.
        resumes = self.again and (self.can_reread or all_queued)
        command = "the same command without --again" if resumes else "the same command again"
        return command, "" if all_queued else " The rest of the keyword file is not queued yet."

    def why_quiet(self) -> str | None:
        return "this node's input (its keyword file) has not ended, and gives no work"

    @property
    def rows_differ(self) -> bool:
        return self._list.rows_differ

    def kept_rows(self, identity: Identity) -> Iterator[tuple[str, dict[str, str]]]:
        """Every row's search and kept cells, from a fresh reading."""
        return ((identity.of(row[0]), row[3] or {}) for row in KeywordList(self._paths, self._options).quiet_rows())

    def dry_run(self, batch: Batch, config: Config, provider: Provider) -> None:
        seen: set[str] = set()
        again_since = _ALL_PUSHES if self.again else batch.refetch_since(self._source)

        def flush() -> None:
            fresh = {job.id: job for job in self._chunk if job.id not in seen}
            seen.update(fresh)
            by_cost, added = defaultdict(list), 0
            for job in fresh.values():
                search = Search.from_payload(job.payload)
                by_cost[
                    (0, 0) if why_unservable(provider, search) else most_for(provider, search, 0, self.pages)
                ].append(job)
            for (calls, units), jobs in by_cost.items():
                added += (new := batch.push(jobs, again_since=again_since, dry_run=True).added)
                self.most_calls, self.most_units = self.most_calls + new * calls, self.most_units + new * units
            self._tally(Pushed(len(self._chunk), added, 0))

        self._read(identity_of(batch, config), provider, flush, flush)

    def _read(
        self,
        identity: Identity,
        provider: Provider | None,
        flush: Callable[[], None],
        input_is_quiet: Callable[[], None],
    ) -> None:
        for search, priority, volume, kept in self._list.rows(provider, input_is_quiet, after_file=flush):
            if self._before_further_parts and search.further:
                self._before_further_parts()
                self._before_further_parts = None
            search_id = identity.of(search)
            if kept is not None and not self.abandoned.is_set():
                self.on_kept(search_id, kept)
            self._chunk.append(NewJob(PUSHED + search_id, search.to_payload(), priority, volume, self.pages))
            if len(self._chunk) >= _CHUNK:
                flush()

    def _warn_of_unservable(self) -> None:
        """Each cause once while the push goes on, which is with the count so far."""
        for reason, warning in zip(self.report.unservable_reasons, self.report.warnings(), strict=True):
            if reason not in self._warned:
                self._warned.add(reason)
                logger.warning("%s", warning)

    def _tally(self, pushed: Pushed) -> None:
        del self._chunk[: pushed.read]
        self.report.add_pushed(pushed)

    def _send(self, batch: Batch, config: Config, args: dict[str, Any]) -> Pushed:
        give_up_at = time.monotonic() + config.redis_timeout
        while True:
            self._pause(0)
            try:
                pushed = batch.push(self._chunk, **args)
                batch.tell_pool()
                return pushed
            except (redis.RedisError, OSError) as error:
                if time.monotonic() > give_up_at or disk.refuses_writes(error):
                    raise UserError(
                        f"Redis stopped taking keywords after {count(self.report.read, 'row')} "
                        f"({redact(str(error)).rstrip('.')}). Once it is well, push the same file again."
                    ) from None
                self._pause(0.2)

    def _pause(self, seconds: float) -> None:
        if self.abandoned.wait(seconds):
            raise _Abandoned


def record_terms(
    batch: Batch, provider: Provider | None, config: Config, *, for_pool: bool = True, keeps_cap: bool = False
) -> None:
    """The provider, account, cap and budget that are set, for a pool to keep to."""
    name, scale = (provider.name, provider.credit_scale) if provider else (str(config.provider), 1)
    scope = scope_of(provider, config.account) if provider else "@".join(filter(None, (name, config.account)))
    batch.set_terms(
        name,
        scope,
        None if config.max_credits is None else to_units(config.max_credits, scale),
        for_pool=for_pool,
        keeps_cap=keeps_cap,
    )
    if scale != 1:
        batch.set_field("credit_scale", str(scale))
    if provider:
        if config.max_credits:
            warn_of_fraction("SERPCRAWL_MAX_CREDITS", config.max_credits, scale)
        set_budget(batch.client, scope, config.budget, scale)


def identity_of(batch: Batch, config: Config) -> Identity:
    provider = _provider_if_known(config)
    return Identity(batch.identity_recipe(recipe_of(provider)), provider)


def _provider_if_known(config: Config) -> Provider | None:
    """A machine that only pushes need not have the provider's class."""
    with suppress(UserError):
        return load_provider(config.provider)
    return None
