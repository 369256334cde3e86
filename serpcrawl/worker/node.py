"""One crawl process: the parts that its components share."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import redis

import serpcrawl
from serpcrawl.config import Config
from serpcrawl.errors import UserError
from serpcrawl.store.async_client import AsyncClient
from serpcrawl.store.connection import Address, check_server
from serpcrawl.store.queue.batch import Batch, OldNodesAtWork, Opened
from serpcrawl.store.queue.keys import Keys
from serpcrawl.store.queue.status import Status
from serpcrawl.store.queue.worker_client import Claim, WorkerClient
from serpcrawl.worker.engine import Engine
from serpcrawl.worker.leases import LeaseTable
from serpcrawl.worker.lifecycle import Lifecycle
from serpcrawl.worker.memory_queue import MemoryQueue
from serpcrawl.worker.meter import Meter
from serpcrawl.worker.outbox import Outbox
from serpcrawl.worker.pipeline_guard import PipelineGuard
from serpcrawl.worker.scopes import Scopes
from serpcrawl.worker.source import JobSource
from serpcrawl.worker.wakeup import Wakeup

logger = logging.getLogger(__name__)

_KILLED_NODE_LINGERS = 11


class Node:
    def __init__(
        self,
        config: Config,
        address: Address,
        engine: Engine,
        source: JobSource,
        count_stat: Callable[[str, int], None],
        scrapyd_job: str | None = None,
    ) -> None:
        self.id = secrets.token_hex(4)
        self.config = config
        self.engine = engine
        self.source = source
        self.count_stat = count_stat
        self._scrapyd_job = scrapyd_job

        self.blocking_redis = address.connect()
        check_server(self.blocking_redis)
        seconds, micros = self.blocking_redis.time()
        self.clock_offset = seconds + micros / 1e6 - time.time()  # add it to this node's clock to get Redis's
        self.redis = AsyncClient(address)
        self.batch: WorkerClient | None = None  # stays None when the limiter is used alone

        self.wakeup = Wakeup()  # set when the claim loop may have something to do
        self.lifecycle = Lifecycle(config, engine, self.redis, self.wakeup)
        self.meter = Meter()
        self.scopes = Scopes(config.limits, source.account)
        self.leases = LeaseTable(engine, self.scopes)
        self.memory = MemoryQueue(self)
        self.pipelines = PipelineGuard(config, self.lifecycle)
        self.outbox = Outbox()
        self.last_claim = Claim()
        self.open_breakers: Mapping[str, str] = {}  # each scope's last error
        self.claim_listeners: list[Callable[[Claim], None]] = []

    @property
    def has_work_in_hand(self) -> bool:
        return bool(len(self.leases) or self.outbox or self.source.unqueued_work)

    def join(self, keys: Keys) -> None:
        try:
            Batch.find(self.blocking_redis, keys.spider, keys.batch)
            opened = self._open(batch := Batch(self.blocking_redis, keys))
            self.source.joined(batch, opened.identity)
        except redis.RedisError as error:
            raise UserError(f"Redis at {self.redis.address} refused to open batch {keys.batch}: {error}") from None
        self.batch = WorkerClient(keys, opened, self.id, self.config, one_scope=self.source.account is not None)

    def record(self) -> dict[str, Any]:
        """This node, as `status` shows it."""
        return {
            "node": self.id,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "scrapyd_job": self._scrapyd_job,
            "uptime": round((time.monotonic() - serpcrawl._LOADED_AT) * 1000),
            "rate_limit": self.limit_text,
            "rate_found": self.scopes.rate_found,
            "concurrency": self.config.concurrency,
            "calls": self.meter.calls,
            "done": self.meter.done,
        }

    @property
    def limit_text(self) -> str:
        """The account's limit, or that of a host with none of its own."""
        account = self.scopes.account
        return (account.limit if account else self.config.limits.limit_for("")).text

    async def batch_status(self) -> Status:
        assert self.batch
        return Status.parse(self.batch.keys.batch, await self.redis.run(self.batch.status()))

    async def disconnect(self) -> None:
        await self.redis.close()
        with suppress(redis.RedisError, OSError):
            self.blocking_redis.close()

    def _open(self, batch: Batch) -> Opened:
        provider, scope = self.source.account[:2] if self.source.account else ("", "")
        for waited in range(_KILLED_NODE_LINGERS):
            with suppress(OldNodesAtWork):
                return batch.open(provider, scope, identity=self.source.identity_recipe)
            if not waited:
                message = "Batch %s has a node of an older serpcrawl. Waiting up to %d s, in case it was killed."
                logger.info(message, batch.name, _KILLED_NODE_LINGERS)
            time.sleep(1)
        return batch.open(provider, scope, identity=self.source.identity_recipe)
