"""An account's budget and spending, as a command or a starting node uses them."""

import logging
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import cast

import redis

from serpcrawl.policy.credits import NO_BUDGET, Budget, period_bounds, to_credits, to_units
from serpcrawl.store.queue.status import timestamp
from serpcrawl.wording import figure

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Balance:
    account: str
    period: str
    limit: float
    spent: float
    left: float
    renews_at: str
    is_spent: bool  # what is left is too little for the last call that was refused

    def __str__(self) -> str:
        amounts = f"{figure(self.left)} of {figure(self.limit)} credits left this {self.period}"
        return f"Budget of {self.account}: {amounts}, until {self.renews_at[:10]} 00:00 UTC"


def budget_key(scope: str) -> str:
    return f"serpcrawl:limit:{scope}:budget"


def set_budget(client: redis.Redis, scope: str, budget: Budget | None, scale: int) -> None:
    """None leaves it as it is."""
    if not budget:
        return
    warn_of_fraction("SERPCRAWL_BUDGET", budget.credits, scale)
    limit, pipe = "" if budget.period == NO_BUDGET else to_units(budget.credits, scale), client.pipeline()
    pipe.hmget(budget_key(scope), ["limit", "period"])
    pipe.hset(budget_key(scope), mapping={"limit": limit, "period": budget.period, "scale": scale})
    old_limit, old_period = pipe.execute()[0]
    new = _describe(int(limit or 0), budget.period, scale)
    if old_period and (old := _describe(int(old_limit or 0), old_period.decode(), scale)) != new:
        logger.warning("Budget changed from %s to %s, for all who use %s (SERPCRAWL_BUDGET).", old, new, scope)


@cache  # so that it is said once
def warn_of_fraction(setting: str, credits: Decimal, scale: int) -> None:
    if credits * scale % 1:
        message = "%s of %s counts as %s, as the provider has whole credits. A node does not start with a fraction."
        logger.warning(message, setting, credits, to_units(credits, scale))


def _describe(units: int, period: str, scale: int) -> str:
    return period if period == NO_BUDGET else f"{figure(to_credits(units, scale))}/{period}"


def balance(client: redis.Redis, scope: str, given: Budget | None = None, scale: int = 1) -> Balance | None:
    """`given` is the setting of a command that has not stored it."""
    stored = {k.decode(): v.decode() for k, v in cast(dict[bytes, bytes], client.hgetall(budget_key(scope))).items()}
    period = given.period if given else stored.get("period", NO_BUDGET)
    if period == NO_BUDGET:
        return None
    scale = int(stored.get("scale", scale))
    if given:
        warn_of_fraction("SERPCRAWL_BUDGET", given.credits, scale)
    limit = to_units(given.credits, scale) if given else int(stored["limit"])
    start, end = period_bounds(period, client.time()[0])
    spent = int(stored[f"{period}_spent"]) if stored.get(period) == str(int(start.timestamp()) // 86400) else 0
    amounts = [to_credits(units, scale) for units in (limit, spent, max(0, limit - spent))]
    return Balance(
        scope,
        period,
        amounts[0],
        amounts[1],
        amounts[2],
        timestamp(end.timestamp()),
        spent + int(stored.get("refused", 1)) > limit,
    )
