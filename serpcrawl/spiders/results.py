"""A good reply's results: one for each page that it brings."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from serpcrawl.providers import Provider
from serpcrawl.providers.search import Page
from serpcrawl.spiders.cursor import Cursor


class Step(NamedTuple):
    number: int
    page: Page
    hits: list[dict[str, Any]]  # with their ranks
    cursor: str  # empty if no page follows
    repeated: bool


def steps_of(provider: Provider, reply: Page, first: int, deepest: int, cursor: Cursor) -> Iterator[Step]:
    for number, page in enumerate(_split(reply, first, deepest) if provider.whole_depth else [reply], first):
        # Some services answer any page number with a page that they gave before.
        if repeated := cursor.has_seen_all(page):
            page = Page([], page.request_id)
        hits = [{"rank": rank, **hit} for rank, hit in enumerate(page.hits, cursor.ranked + 1)]
        is_last = page.last or not page.hits or number == provider.last_page
        cursor = cursor.after(page) if not is_last else cursor
        yield Step(number, page, hits, "" if is_last else str(cursor), repeated)
        if is_last:
            return


def _split(whole: Page, first: int, deepest: int) -> list[Page]:
    """The pages from `first` on. Those before it are stored already. The blocks go with page 1."""
    hits, sizes = iter(whole.hits), [*whole.sizes[: deepest - 1], len(whole.hits)]
    lists = [found for size in sizes if (found := list(itertools.islice(hits, size)))]
    pages = [replace(whole, hits=lists[0] if lists else []), *(Page(found, whole.request_id) for found in lists[1:])]
    pages[-1].last = len(pages) < deepest
    return pages[first - 1 :] or [Page([], whole.request_id)]
