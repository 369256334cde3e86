"""The `serp` spider: a good reply from the provider becomes a result."""

import time
from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy_redis.spiders import RedisSpider
from twisted.python.failure import Failure

from serpcrawl.archive.records import CURSOR, REPEATED, REPLY
from serpcrawl.config import DEFAULT_BATCH, Config
from serpcrawl.errors import UserError
from serpcrawl.keywords.push import Push
from serpcrawl.keywords.reader import KeywordOptions
from serpcrawl.policy.values import parse_switch
from serpcrawl.providers.hits import complete_hits
from serpcrawl.providers.search import Page
from serpcrawl.scheduler.node import node_of
from serpcrawl.spiders.feeder import Producer
from serpcrawl.spiders.provenance import is_made_up
from serpcrawl.spiders.service import Service
from serpcrawl.spiders.source import SearchSource
from serpcrawl.store.queue.jobs import PUSHED
from serpcrawl.store.queue.status import timestamp

_RESERVED = ("input", "stale", "made_up", CURSOR, REPEATED, REPLY)
_HANDLER = "serpcrawl.spiders.handler.ApiDownloadHandler"


class SerpSpider(RedisSpider):
    name = "serp"
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": _HANDLER, "https": _HANDLER},
        # An API call needs no cookies, referer, depth or redirects, and a redirect could take the key elsewhere.
        "DOWNLOADER_MIDDLEWARES_BASE": {"scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": 100},
        "SPIDER_MIDDLEWARES_BASE": {},
        # Scrapy starts this many tasks for each response.
        "CONCURRENT_ITEMS": 1,
        "LOGSTATS_INTERVAL": 0,
        "WARN_ON_GENERATOR_RETURN_VALUE": False,
    }

    def __init__(
        self,
        batch: str = DEFAULT_BATCH,
        keywords: str | Producer | None = None,
        wait: str | bool = False,
        call_budget: int | None = None,
        **others: Any,
    ) -> None:
        # Scrapyd adds arguments of its own, which start with an underscore.
        if unknown := [name for name in others if not name.startswith("_")]:
            raise UserError(f"The serp spider has no argument {unknown[0]}. It takes batch, keywords and wait.")
        super().__init__(**others)
        self.batch = batch
        try:
            self.wait = parse_switch(wait)
        except ValueError as error:
            raise UserError(f"wait={wait} is not valid: {error}.") from None
        self._keywords = keywords
        self._call_budget = None if call_budget is None else int(call_budget)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider: Self = super().from_crawler(crawler, *args, **kwargs)
        spider._prepare(crawler)
        return spider

    def setup_redis(self, crawler: Crawler | None = None) -> None:
        """The scheduler reads the inbox, under leases."""

    def _prepare(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if any(settings.getdict("DOWNLOAD_HANDLERS").get(scheme) != _HANDLER for scheme in ("http", "https")):
            raise UserError("Remove DOWNLOAD_HANDLERS: the serp spider's own handler adds the API key and times calls.")
        service = Service(Config.load(settings))
        self._provider = service.provider
        settings.set("ROBOTSTXT_OBEY", service.provider.obeys_robots, "addon")
        push = self._keywords or None
        if isinstance(push, str):
            push = Push([push], KeywordOptions(), move=False)
        self.serpcrawl_source = SearchSource(service, self.parse, self._ignore, push, self._call_budget)
        crawler.signals.connect(self._opened, signal=signals.spider_opened)
        crawler.signals.connect(self.serpcrawl_source.close, signal=signals.spider_closed)

    def _opened(self) -> None:
        self._node = node_of(self.crawler)
        self.serpcrawl_source.open(self._node)

    async def start(self) -> AsyncIterator[Any]:
        nothing: tuple[Any, ...] = ()
        for output in nothing:
            yield output

    def parse(self, response: Response) -> dict[str, Any] | None:
        meta = response.meta
        page: Page | None = meta["page"]
        lease = self._node.leases.of(response.request)
        if not (page and lease and lease.attempt.verdict):
            return None
        job, attempt, entry, cursor = lease.job, lease.attempt, meta["entry"], meta["cursor"]
        fetched_at = lease.fetched_at or time.time() + self._node.clock_offset
        complete_hits(page.hits, meta["sent"], fetched_at)
        if repeated := cursor.has_seen_all(page):
            # Some services answer any page number with a page that they gave before.
            self._note_repeat(job.step, entry.search.keyword)
            page = Page([], page.request_id)
        last = page.last or not page.hits or job.step == self._provider.last_page
        attempt.cursor = "" if last else str(cursor.after(page))
        if repeated and not job.driven:
            return None
        # It can test later whether the service still gives hits, unless its hits come and go.
        attempt.repeatable = bool(page.hits) and job.step == 1 and job.id[0] == PUSHED and not entry.search.since
        attempt.steps = max(job.steps, entry.pages)
        search = meta["search"].describe()
        result = {
            "job_id": job.job_id,
            "keyword": search.pop("keyword"),
            "provider": self._provider.name,
            **search,
            "page": job.step,
            "pages": attempt.steps,
            "request_id": page.request_id,
            "credits": lease.attempt.verdict.charged,
            "attempts": job.attempts + 1,
            "fetched_at": timestamp(fetched_at),
            "search_id": job.id[1:] if job.id[0] == PUSHED else self.serpcrawl_source.identity.of(entry.search),
            "results": [{"rank": rank, **hit} for rank, hit in enumerate(page.hits, cursor.ranked + 1)],
            "serp_features": page.features,
        }
        if entry.input:
            result["input"] = entry.input
        if is_made_up(page.request_id):
            result["made_up"] = True
        for name, block in page.extras.items():
            if name not in _RESERVED:
                result.setdefault(name, block)
        if job.keep_reply:
            result[REPLY] = response.body.decode(errors="replace")
        if not job.driven:
            return result
        # Past the pipelines: if one dropped the page, the driver would buy it again.
        attempt.items.append(self.serpcrawl_source.serialize({**result, CURSOR: attempt.cursor, REPEATED: repeated}))
        return None

    def _note_repeat(self, page: int, keyword: str) -> None:
        self._node.count_stat("serpcrawl/pages/repeated", 1)
        if self.crawler.stats.get_value("serpcrawl/pages/repeated") == 1:
            message = "Page %d of %r has nothing new, so it ends that search and is not stored. Others may too."
            self.logger.info(message, page, keyword)

    def _ignore(self, failure: Failure) -> None:
        """The job has its reason already."""
        self.logger.debug("%r", failure.value)
