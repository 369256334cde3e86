"""scrapy-redis's scheduler, with leases."""

import hashlib
import logging
import secrets
from importlib import import_module

import scrapy_redis.scheduler
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import load_object
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.spiders import RedisMixin
from twisted.internet.defer import Deferred

from serpcrawl import compat
from serpcrawl.policy.values import YES
from serpcrawl.scheduler.arguments import spider_argument
from serpcrawl.scheduler.items import ItemKeeper
from serpcrawl.scheduler.node import node_of
from serpcrawl.scheduler.queue import COOKIE_HOP, LeasedQueue
from serpcrawl.scheduler.request_source import ORIGIN
from serpcrawl.store.queue.jobs import INBOX, REPEATABLE, NewJob
from serpcrawl.store.queue.worker_client import Claim
from serpcrawl.worker.claim_loop import ClaimLoop
from serpcrawl.worker.leases import MARKER, Lease
from serpcrawl.worker.loop import Loop
from serpcrawl.worker.pool_loop import PoolLoop

logger = logging.getLogger(__name__)


class Scheduler(scrapy_redis.scheduler.Scheduler):
    queue: LeasedQueue

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._node = node_of(crawler)
        serializer = crawler.settings["SCHEDULER_SERIALIZER"]
        serializer = import_module(serializer) if isinstance(serializer, str) else serializer
        super().__init__(self._node.blocking_redis, persist=True, serializer=serializer)
        self.stats = crawler.stats
        dupefilter = load_object(crawler.settings["DUPEFILTER_CLASS"])
        self._filters = dupefilter is not BaseDupeFilter
        if issubclass(dupefilter, RFPDupeFilter):
            self.df = dupefilter.from_spider(crawler.spider)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Scheduler":
        return cls(crawler)

    def open(self, spider: Spider) -> None:
        node, crawler = self._node, self._crawler
        self.spider = spider
        self.queue = LeasedQueue(node, spider, node.batch.keys["ready"] if node.batch else "", self.serializer)
        self._items = ItemKeeper(crawler, node)
        self._claim_loop: Loop
        if node.batch:
            self._claim_loop = ClaimLoop(node, node.batch)
        else:
            assert node.pool
            self._claim_loop = PoolLoop(node, node.pool)
        crawler.signals.connect(self._response_received, signal=signals.response_received)
        crawler.signals.connect(self._request_scheduled, signal=signals.request_scheduled)
        node.keeps_waiting |= str(spider_argument(spider, "wait")).lower() in YES
        if node.keeps_waiting:
            crawler.signals.connect(self._keep_waiting, signal=signals.spider_idle)
        if isinstance(spider, RedisMixin):
            address = node.redis.address
            encoding = not node.source.account and address.text_encoding
            server = address.connect(decode_responses=True, encoding=encoding) if encoding else node.blocking_redis
            compat.take_over_inbox(spider, server)
            node.claim_listeners.append(self._reset_idle_clock)

    def close(self, reason: str) -> Deferred[None]:
        forget = not self._crawler.settings.getbool("SCHEDULER_PERSIST")
        return deferred_from_coro(self._claim_loop.finish(reason, forget_requests=forget))

    def has_pending_requests(self) -> bool:
        return self._node.has_work_in_hand or not self._node.last_claim.idle

    def next_request(self) -> Request | None:
        # The engine comes here after each finished request, which the claim loop wants to know of.
        self._node.wakeup.set()
        return self.queue.pop()

    def enqueue_request(self, request: Request) -> bool:
        """Never raises, as Scrapy would lose the request or hang."""
        if lease := self._lease_continued_by(request):
            # If the job goes back, Redis has it as it was pushed, and this copy with its added headers is dropped.
            if not (lease.handed_back or lease.job.is_control or self._hand_over(lease, request)):
                lease.attempt.verdict, lease.attempt.rerouted, lease.replaced = None, False, True
                self._node.leases.run(lease, request, self._node.source.scope_of(request), first=True)
            return True
        made_by, origin = self._node.leases.behind(request), request.meta.pop(ORIGIN, None)
        request.meta.pop(MARKER, None)
        parent = made_by and made_by.owner
        job_id = ""
        try:
            job_id = self._job_id(request, origin, has_parent=parent is not None)
            payload = self.queue.encode(request, made_by.as_given if made_by else None)
            scope = self._node.source.scope_of(request) or ""
        except Exception as error:
            return self._keep_in_memory(request, job_id, made_by, error)
        parent_id = parent.job.id if parent and origin else ""
        self.queue.push(NewJob(job_id, payload, request.priority, scope=scope, parent=parent_id))
        return True

    def fingerprint(self, request: Request) -> str:
        if self.df:
            return str(self.df.request_fingerprint(request))
        return self._crawler.request_fingerprinter.fingerprint(request).hex()

    def _job_id(self, request: Request, origin: str | None, *, has_parent: bool) -> str:
        fingerprint = self.fingerprint(request)
        # The first start request for a page also stands for links to that page.
        if self._filters and (not request.dont_filter or origin == "start:0"):
            return fingerprint if fingerprint[:1].isalnum() else f"x{fingerprint}"
        name = hashlib.sha1(f"{fingerprint} {origin or secrets.token_hex(8)}".encode()).hexdigest()
        # What start() leads to with no job between is made again by each run, so it must be remembered for good.
        return name if origin and not has_parent else REPEATABLE + name

    def _hand_over(self, lease: Lease, request: Request) -> bool:
        """Makes a redirect's target a job, so that it is deduplicated, and waits for its own host with no slot."""
        is_redirect = request.meta.get("redirect_times", 0) > lease.request.meta.get("redirect_times", 0)
        # A request that a middleware made, or one that was kept out of Redis, may hold secrets.
        if not (is_redirect and lease.in_redis and lease.as_given) or lease.replaced or lease.job.id[0] == INBOX:
            return False
        # A site that sets a cookie and sends the visitor back means the page to be fetched again.
        chain, cookie_hop = request.meta.get("redirect_urls", []), request.meta.get(COOKIE_HOP, -1)
        if request.url in chain[: cookie_hop + 1]:
            return False
        try:
            job_id = self._job_id(request, f"{lease.job.id}:redirect", has_parent=True)
            payload = self.queue.encode(request, lease.as_given, is_redirect=True)
        except Exception:
            return False
        scope = self._node.source.scope_of(request) or ""
        lease.attempt.successor = NewJob(job_id, payload, request.priority, scope=scope)
        lease.redirect = request if scope == lease.job.scope else None
        return True

    def _keep_in_memory(self, request: Request, job_id: str, made_by: Lease | None, error: Exception) -> bool:
        if not self.stats.get_value("serpcrawl/requests/in_memory"):
            logger.warning("%s cannot be stored in Redis (%s). Such requests stay on this node.", request, error)
        unique = bool(job_id) and self._filters and not request.dont_filter
        if added := self._node.memory.add(request, job_id or secrets.token_hex(8), made_by=made_by, unique=unique):
            self.stats.inc_value("serpcrawl/requests/in_memory")
        return added

    def _lease_continued_by(self, request: Request) -> Lease | None:
        """A downloader middleware's request comes between the downloader and the scraper. A callback's comes later."""
        leases = self._node.leases
        lease = leases.behind(request)
        if lease and lease.started and lease in leases.active and not lease.attempt.responded:
            return None if leases.in_engine(lease) else lease
        return None

    def _request_scheduled(self, request: Request) -> None:
        # The offsite filter may veto it before enqueue_request, which is a deliberate skip.
        if lease := self._lease_continued_by(request):
            lease.attempt.rerouted = True

    def _response_received(self, request: Request) -> None:
        if lease := self._node.leases.behind(request):
            lease.attempt.responded = True

    def _reset_idle_clock(self, claim: Claim) -> None:
        if claim.jobs:
            compat.reset_idle_clock(self.spider)

    def _keep_waiting(self) -> None:
        raise DontCloseSpider
