"""A service with a queue: a search is posted as a task and paid for then, and its result is collected later."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from serpcrawl.providers.base import Call, Provider, Reply
from serpcrawl.providers.failures import Failure, Transient
from serpcrawl.providers.search import Search


class Posted(NamedTuple):
    id: str
    cost: int | None


class NotReady(Exception):
    """From `read`: the task is still in the service's queue."""


class TaskFailed(Transient):
    """From `read`: the task will never have a result, so a retry posts a new one."""


class TaskProvider(Provider):
    """`call` with no token gives a task's post, and with a task's id as its token, the call that collects it."""

    tasks_per_post: ClassVar[int]
    ready_polls_per_minute: ClassVar[int]

    @abstractmethod
    def endpoint(self, search: Search) -> str:
        """Tasks of one endpoint are posted together, and listed together."""

    @abstractmethod
    def read_posted(self, reply: Reply, tags: list[str]) -> dict[str, Posted | Failure]:
        """By tag. Raises a Failure that holds for the whole post."""

    @abstractmethod
    def ready_call(self, endpoint: str) -> Call: ...

    @abstractmethod
    def read_ready(self, reply: Reply) -> list[tuple[str, str]]:
        """The tag and id of each task that is finished and not collected."""
