"""Spider middlewares: what a callback raises, and the requests that it yields."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator
from typing import Any, Self, cast

from itemadapter import is_item
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError

from serpcrawl.scheduler.node import node_of
from serpcrawl.scheduler.request_source import ORIGIN
from serpcrawl.scheduler.scheduler import Scheduler
from serpcrawl.worker.leases import MARKER
from serpcrawl.worker.loop import TICK

logger = logging.getLogger(__name__)

_MAX_OUTBOX = 1000
_VALUES_COMPARED = 20
_NEVER_CHANGED = ("handle_httpstatus_list", "redirect_urls", "redirect_reasons")


class _Component:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._node = node_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


class CallbackErrors(_Component):
    """Notes that a callback raised. It sits just inside HttpErrorMiddleware, which hides a 404."""

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        if not (lease := self._node.leases.behind(response.request)):
            return
        if isinstance(exception, HttpError):
            lease.attempt.unhandled_status = response.status
        elif not lease.attempt.error:
            lease.attempt.error = f"its callback raised {exception!r}"


class NewRequests(_Component):
    """Names each request's origin, and slows a spider that yields faster than Redis takes."""

    _warned_of_copies = False

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        # Every node runs start(). Counting the repeats lets them agree on each request's name.
        repeats: Counter[int] = Counter()
        recent_values: deque[Any] = deque(maxlen=_VALUES_COMPARED)
        self._node.source.unqueued_work = True
        try:
            async for output in start:
                if isinstance(output, Request):
                    if output.dont_filter:
                        page = hash(cast(Scheduler, self._crawler.engine.scheduler).fingerprint(output))
                        output.meta[ORIGIN] = f"start:{repeats[page]}"
                        repeats[page] += 1
                    await self._admit(output, recent_values)
                yield output
        except Exception:
            self._node.source.unqueued_work = False
            raise
        self._node.source.unqueued_work = False

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        lease, index = self._node.leases.behind(response.request), 0
        recent_values: deque[Any] = deque(maxlen=_VALUES_COMPARED)
        async for output in result:
            if isinstance(output, Request):
                if lease:
                    output.meta[MARKER] = lease.serial
                if lease and output.dont_filter:
                    output.meta[ORIGIN] = f"{lease.job.job_id}:{index}"
                    index += 1
                await self._admit(output, recent_values)
            yield output

    async def _admit(self, request: Request, recent_values: deque[Any]) -> None:
        if not self._warned_of_copies:
            self._warn_of_shared_values(request, recent_values)
        while len(self._node.outbox.jobs) >= _MAX_OUTBOX and not self._node.lifecycle.closing:
            await asyncio.sleep(TICK / 10)

    def _warn_of_shared_values(self, request: Request, recent_values: deque[Any]) -> None:
        given = {**request.meta, **request.cb_kwargs}
        mutable = {
            name: value
            for name, value in given.items()
            if name not in _NEVER_CHANGED and (isinstance(value, list | set) or is_item(value))
        }
        for name, value in mutable.items():
            if any(value is other for other in recent_values):
                self._warned_of_copies = True
                return logger.warning(
                    "Several requests share one %s as %r. Values in cb_kwargs and meta are copied through Redis, so "
                    "one callback will not see what another changes. Chain the requests, or join the items afterwards.",
                    type(value).__name__,
                    name,
                )
        return recent_values.extend(mutable.values())
