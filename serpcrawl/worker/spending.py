"""What a node does at its batch's credit cap, or at the account's budget."""

import logging
import time
from typing import TYPE_CHECKING

from serpcrawl.policy.credits import period_bounds, to_credits
from serpcrawl.store.limiter.client import BudgetNews
from serpcrawl.store.queue.worker_client import WorkerClient
from serpcrawl.wording import figure, until

if TYPE_CHECKING:
    from serpcrawl.worker.node import Node

logger = logging.getLogger(__name__)

_RECHECK = 5.0  # as the budget may be raised, or a call refunded
_CAP_RECHECK = 0.5


class Spending:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._budget = ""
        self.renews_at = 0.0
        """While the budget is spent, on this machine's clock."""
        self.recheck_at = 0.0

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self.recheck_at

    def note(self, news: BudgetNews) -> None:
        account, offset = self._node.source.account, self._node.clock_offset
        assert account
        limit, spent = (figure(to_credits(units, account.credit_scale)) for units in (news.limit, news.spent))
        self._budget = f"{account.scope} has spent {spent} credits of its budget, {limit}/{news.period}"
        self.renews_at = period_bounds(news.period, time.time() + offset)[1].timestamp() - offset
        for level in news.news:
            self._node.alert(
                f"the budget of {account.scope} is {'spent' if level == 'end' else '80% spent'}", self._budget, None
            )

    def refused(self, batch: WorkerClient | None, refusal: str, price: int) -> None:
        """`refusal` is cap or budget, and no call under way can bring a refund."""
        node = self._node
        assert batch
        assert node.source.account
        if refusal == "cap":
            cap = to_credits(batch.cap or 0, node.source.account.credit_scale)
            message = f"the next call would pass SERPCRAWL_MAX_CREDITS={figure(cap).replace(',', '')}"
            if node.pool is not None:
                return node.pool.note_cap(batch, price, message)
            if batch.cap != node.max_units:
                if node.keeps_waiting:  # the command stops and says so, and this node serves its next run
                    self.recheck_at = time.monotonic() + _CAP_RECHECK
                    return None
                message += ", as given to the batch's own command"
            return node.lifecycle.stop("credit_cap", message, fault=False)
        if not (node.keeps_waiting or node.outlasts_budget):
            message = f"{self._budget} (SERPCRAWL_BUDGET), and the next call would pass that"
            return node.lifecycle.stop("budget", message, fault=False)
        left = max(0.0, self.renews_at - time.time())
        if time.monotonic() > self.recheck_at + _RECHECK:
            logger.info("Waiting: %s. No call is paid for %s, unless it is raised.", self._budget, until(left))
        self.recheck_at = time.monotonic() + min(_RECHECK, left + 0.1)
        return None
