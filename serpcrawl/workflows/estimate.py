"""What a push would cost, with nothing queued."""

from dataclasses import dataclass

from serpcrawl.keywords.report import Report
from serpcrawl.policy.rate import RateLimit
from serpcrawl.spiders.provenance import Provenance
from serpcrawl.spiders.service import limit_of
from serpcrawl.workflows.context import Context
from serpcrawl.workflows.keyword_input import KeywordInput


@dataclass(frozen=True)
class Estimate:
    batch: str
    report: Report
    jobs: int
    is_upper_bound: bool  # a search may end before its last page
    credits: int
    limit: RateLimit
    left_from_before: int
    credits_for_those: int  # at most
    passes_cap: bool

    @property
    def seconds(self) -> float:
        return self.limit.seconds_for(self.jobs) if self.jobs else 0


def estimate(context: Context, keywords: KeywordInput, batch_name: str) -> Estimate:
    provider, config = context.provider_for(keywords.options), context.config
    push, batch = keywords.open(), context.batch(batch_name)
    # A run does not take a rehearsal's results.
    push.again = push.again or Provenance(batch, provider, config).was_rehearsal
    push.dry_run(batch, config, provider)
    status, jobs = batch.status(), (push.report.added - push.added_unservable) * push.pages
    credits = jobs * provider.prices[push.kind]
    left_credits = status.left * push.pages * provider.prices[push.kind]
    passes_cap = config.max_credits is not None and credits + left_credits + status.credits > config.max_credits
    limit = limit_of(provider, config)
    return Estimate(
        batch.name, push.report, jobs, push.pages > 1, credits, limit, status.left, left_credits, passes_cap
    )
