"""What a push would cost, with nothing queued."""

from dataclasses import dataclass

from serpcrawl.keywords.report import Report
from serpcrawl.policy.credits import to_credits
from serpcrawl.policy.rate import RateLimit
from serpcrawl.providers import Provider, Search
from serpcrawl.providers.serving import most_for, scope_of
from serpcrawl.spiders.provenance import Provenance
from serpcrawl.spiders.service import limit_of
from serpcrawl.store.limiter.budget import Balance, balance
from serpcrawl.workflows.context import Context
from serpcrawl.workflows.keyword_input import KeywordInput


@dataclass(frozen=True)
class Estimate:
    batch: str
    report: Report
    jobs: int
    is_upper_bound: bool  # a search may end before its last page
    credits: float
    limit: RateLimit
    left_from_before: int
    credits_for_those: float  # at most
    passes_cap: bool
    budget: Balance | None

    @property
    def seconds(self) -> float:
        return self.limit.seconds_for(self.jobs) if self.jobs else 0


def estimate(context: Context, keywords: KeywordInput, batch_name: str) -> Estimate:
    provider, config = context.provider_for(keywords.options), context.config
    push, batch = keywords.open(), context.batch(batch_name)
    # A run does not take a rehearsal's results.
    push.again = push.again or Provenance(batch, provider, config).was_rehearsal
    push.dry_run(batch, config, provider)
    status, scale = batch.status(), provider.credit_scale
    credits = to_credits(push.most_units, scale)
    left_credits = to_credits(status.left * most_for(provider, Search("", push.kind), 0, push.pages)[1], scale)
    passes_cap = config.max_credits is not None and round(credits + left_credits + status.credits, 6) > float(
        config.max_credits
    )
    return Estimate(
        batch.name,
        push.report,
        push.most_calls,
        push.pages > 1,
        credits,
        limit_of(provider, config),
        status.left,
        left_credits,
        passes_cap,
        budget_of(context, provider),
    )


def budget_of(context: Context, provider: Provider) -> Balance | None:
    config = context.config
    return balance(context.client, scope_of(provider, config.account), config.budget, provider.credit_scale)
