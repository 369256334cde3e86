"""Fetches keywords into a snapshot, and reports where a site ranks."""

import logging
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from serpcrawl.archive.partition import SNAPSHOT
from serpcrawl.errors import UserError
from serpcrawl.exports.output import Output
from serpcrawl.keywords.listing import KeywordList
from serpcrawl.policy.credits import to_credits
from serpcrawl.policy.rate import RateLimit
from serpcrawl.ranking.report import Report
from serpcrawl.ranking.tracks import Track
from serpcrawl.snapshots.calls import Call
from serpcrawl.snapshots.plan import Plan
from serpcrawl.spiders.service import limit_of
from serpcrawl.store.limiter.budget import Balance
from serpcrawl.wording import count
from serpcrawl.worker.lifecycle import FAULT, SOME_FAILED
from serpcrawl.workflows.context import Context
from serpcrawl.workflows.estimate import budget_of
from serpcrawl.workflows.fetch import Fetched, fetch, look_up
from serpcrawl.workflows.keyword_input import KeywordInput
from serpcrawl.workflows.ranks import SEARCH_OPTIONS, write_report, write_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tracking:
    keywords: KeywordInput
    track: Track
    snapshot: str | None = None
    batch: str | None = None
    all_pages: bool = False

    def plan(self, context: Context) -> Plan:
        provider = context.provider_for(self.keywords.options)
        return Plan(provider, self.keywords.pages, () if self.all_pages else self.track.sites())

    def name(self, context: Context, plan: Plan) -> str:
        """The same each day, so that other nodes can wait in its batch."""
        site = self.track.sites()[0]
        also = ("track", site.key, str(context.config.archive))
        return self.batch or self.keywords.batch_name(plan.provider.name, also=also, stem=site.host)


@dataclass(frozen=True)
class Cost:
    snapshot: str
    searches: int
    pages_there: int
    least: tuple[int, float]  # calls and credits
    most: tuple[int, float]
    spent: float  # by an earlier run of the command, towards its cap
    budget: Balance | None
    limit: RateLimit
    warnings: list[str]


def estimate(context: Context, tracking: Tracking) -> Cost:
    keywords, plan = KeywordList(tracking.keywords.paths, tracking.keywords.options), tracking.plan(context)
    for search, priority, volume, _ in keywords.rows(plan.provider):
        plan.add(search, priority, volume)
    name = tracking.name(context, plan)
    snapshot_name, snapshot = look_up(context, plan, name, tracking.snapshot)
    batch = context.batch(name)
    spent = batch.status().credits if snapshot and batch.field("partition") == snapshot.id.encode() else 0
    budget, limit = budget_of(context, plan.provider), limit_of(plan.provider, context.config)
    return Cost(
        snapshot_name, len(plan.needs), plan.pages_seen, *plan.cost(), spent, budget, limit, keywords.report.warnings()
    )


def track(context: Context, tracking: Tracking, output: Output) -> int:
    """Returns the exit code."""
    output.check_is_not(tracking.keywords.paths)
    plan, options = tracking.plan(context), tracking.keywords.options
    name, keywords = tracking.name(context, plan), KeywordList(tracking.keywords.paths, options)
    asked = replace(tracking.track, pages=plan.pages, provider=plan.provider.name)
    asked.options = {option: value for option in SEARCH_OPTIONS if (value := getattr(options, option))}
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl.gz")
        asked.columns = write_rows(keywords.rows(plan.provider), plan, rows, add=True)
        for warning in keywords.report.warnings():
            logger.warning("%s", warning)

        def begin(call: Call) -> None:
            asked.call, asked.at = f"{name} {asked.sites()[0].key}", time.time()
            asked.save(call.snapshot, rows)
            there = f", with {count(plan.pages_seen, 'page')} there already" if plan.pages_seen else ""
            searches, depth = count(len(plan.needs), "search"), count(plan.pages, "page")
            logger.info("Snapshot %s: %s, up to %s deep%s.", call.snapshot.name, searches, depth, there)

        own_batch = tracking.batch is not None
        fetched = fetch(
            context, plan, keywords.report, name=name, snapshot=tracking.snapshot, own_batch=own_batch, on_begin=begin
        )
        spending = _spending(fetched, plan, plan.provider.prices[options.type or "search"])
        plan.needs.clear()  # the report needs the memory
        try:
            write_report(Report(asked, rows, fetched.snapshot, context.archive.partitions(SNAPSHOT)), output)
        except UserError as error:
            logger.error("%s `serpcrawl ranks --site %s -o FILE` writes the report with no call.", error, asked.site)
            return FAULT
    logger.info("%s", spending)
    if fetched.exit_code == SOME_FAILED:
        logger.info("The `reason` column says what failed. The same command tries only those pages again.")
    return fetched.exit_code


def _spending(fetched: Fetched, plan: Plan, price: int) -> str:
    bought = f"Bought {count(fetched.pages_bought, 'page')} for {count(fetched.credits, 'credit')}"
    sentences = [f"{bought}." if fetched.pages_bought or fetched.credits else "Nothing was bought."]
    if (shared := plan.pages_seen - fetched.pages_bought) > 0:
        sentences.append(f"The snapshot had {count(shared, 'page')} already.")
    if saved := plan.pages_saved:
        credits = to_credits(saved * price, plan.provider.credit_scale)
        sentences.append(f"Stopping early saved up to {count(saved, 'page')} ({count(credits, 'credit')}).")
    return " ".join(sentences)
