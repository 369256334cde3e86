"""Reads a partition's results, failures and replies back, as they were stored."""

import itertools
from collections.abc import Iterator
from typing import Any

import orjson

from serpcrawl.archive import duck
from serpcrawl.archive.partition import Partition
from serpcrawl.archive.records import HIT_FIELDS, result_of

_HIT = ", ".join(duck.utc_text(name) if name == "published_at" else name for name in HIT_FIELDS)


def results(partition: Partition) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its search's key, oldest first. A part's hits are in the order of its pages, so no join is needed."""
    parts = zip(partition.files("pages", checked=True), partition.files("hits", checked=True), strict=True)
    with duck.connect(f"read {partition.root}", threads=1) as db:
        for pages_file, hits_file in parts:
            hits = duck.rows(db, f"SELECT {_HIT} FROM {duck.parquet([hits_file])}")
            pages = f"SELECT search_key, result, hit_count FROM {duck.parquet([pages_file])}"
            for key, stored, hit_count in duck.rows(db, f"{pages} WHERE error IS NULL AND NOT repeated"):
                yield key, result_of(stored, list(itertools.islice(hits, hit_count)))


def failures(partition: Partition) -> Iterator[tuple[int, dict[str, Any]]]:
    """The last failure of each page that has not been fetched since, with its search's key."""
    if not (paths := partition.files("pages", checked=True)):
        return
    query = f"""
        SELECT search_key, arg_max(result, fetched_at) FROM {duck.parquet(paths)} AS failed
        ANTI JOIN (SELECT search_key, page FROM {duck.parquet(paths)} WHERE error IS NULL) USING (search_key, page)
        WHERE error IS NOT NULL GROUP BY search_key, page ORDER BY max(fetched_at), search_key
    """
    with duck.connect(f"read {partition.root}") as db:
        for key, stored in duck.rows(db, query):
            yield key, orjson.loads(stored)


def replies(partition: Partition) -> Iterator[tuple[int, dict[str, Any]]]:
    names = ("job_id", "keyword", "page", "reply")
    with duck.connect(f"read {partition.root}", threads=1) as db:
        for path in partition.files("replies", checked=True):
            for key, *values in duck.rows(db, f"SELECT search_key, {', '.join(names)} FROM {duck.parquet([path])}"):
                yield key, dict(zip(names, values, strict=True))


def searches(partition: Partition) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each search's first page without its hits, or else its failure."""
    if paths := partition.files("pages", checked=True):
        with duck.connect(f"read {partition.root}", threads=1) as db:
            query = f"SELECT search_key, result FROM {duck.parquet(paths)} WHERE page = 1 AND error IS NULL"
            yield from ((key, orjson.loads(stored)) for key, stored in duck.rows(db, query))
    yield from ((key, failure) for key, failure in failures(partition) if failure["page"] == 1)
