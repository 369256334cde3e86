"""Tells someone, through Apprise, that a run or a batch has stopped with work left, or that a budget runs out."""

import asyncio
import logging
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from serpcrawl.errors import UserError
from serpcrawl.scheduler.node import node_of
from serpcrawl.store.async_client import Unavailable
from serpcrawl.store.queue.keys import Keys
from serpcrawl.store.queue.pool_client import first_to_alert
from serpcrawl.worker.lifecycle import FAULT
from serpcrawl.worker.node import Node

logger = logging.getLogger(__name__)

PATIENCE = 3.0


class Targets:
    def __init__(self, urls: Any) -> None:
        import apprise  # slow to import, and most runs send no alert

        # Its log would show the URLs, which hold tokens.
        logging.getLogger("apprise").disabled = True
        logging.getLogger("urllib3.connectionpool").disabled = True
        # In async mode, or with a time limit, it sends from a thread pool, for which the process would wait at exit.
        targets = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
        if not targets.add(urls) or not len(targets):
            raise UserError("SERPCRAWL_ALERT_URL is not valid: give Apprise URLs such as json://host/path or slack://…")
        self._targets = [apprise.Apprise(target) for target in targets]

    def send(self, title: str, body: str) -> None:
        """Blocks for PATIENCE at most."""
        delivered: list[bool] = []

        def notify(target: Any) -> None:
            delivered.append(bool(target.notify(title=title, body=body, body_format="text")))

        # Daemons, one for each target, so that one that never answers holds up neither the others nor the exit.
        senders = [threading.Thread(target=notify, args=[target], daemon=True) for target in self._targets]
        for sender in senders:
            sender.start()
        give_up_at = time.monotonic() + PATIENCE
        for sender in senders:
            sender.join(max(0, give_up_at - time.monotonic()))
        if sum(delivered) < len(senders):
            logger.warning("An alert was not confirmed within %g s. Check SERPCRAWL_ALERT_URL.", PATIENCE)


class Alerts:
    def __init__(self, crawler: Crawler, node: Node) -> None:
        self._node = node
        self._targets = Targets(node.config.alert_urls)
        self._sending: set[asyncio.Task[None]] = set()
        node.alert = self._send_soon
        crawler.signals.connect(self._alert, signal=signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Alerts":
        node = node_of(crawler)
        if not node.config.alert_urls:
            raise NotConfigured
        return cls(crawler, node)

    def _send_soon(self, event: str, message: str, once: tuple[Keys, str] | None) -> None:
        task = asyncio.ensure_future(self._send(event, message, once))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def _send(self, event: str, message: str, once: tuple[Keys, str] | None) -> None:
        with suppress(Unavailable):
            if once and not await self._node.redis.run(first_to_alert(*once)):
                return
        await asyncio.to_thread(self._targets.send, f"serpcrawl: {event}", f"On {socket.gethostname()}: {message}.")

    async def _alert(self) -> None:
        await asyncio.gather(*self._sending)
        result, batch = self._node.lifecycle.result, self._node.batch
        if not (result and batch and self._node.lifecycle.sends_alert and self._node.source.wants_progress):
            return
        if result.exit_code != FAULT and result.reason not in ("credit_cap", "closespider_timeout"):
            return
        title = f"serpcrawl: batch {batch.keys.batch} of {batch.keys.spider} stopped ({result.reason})"
        body = f"Stopped on {socket.gethostname()}: {result.message}."
        if status := result.status:
            body += f" {status.done} done, {status.failed} failed, {status.left} left, {status.credits} credits."
        await asyncio.to_thread(self._targets.send, title, body)
