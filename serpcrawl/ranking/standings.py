"""Where a site stood for each search in each snapshot, as SQL over the archive's files.

A snapshot is given by its number in the list. Only the pages within the depth that was asked for are read.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from serpcrawl.archive import duck
from serpcrawl.archive.partition import Partition
from serpcrawl.archive.records import ENTRY_FIELDS, PAGE_FIELDS
from serpcrawl.providers.search import MAX_PAGES
from serpcrawl.ranking.sites import Site

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PAGE_BITS = MAX_PAGES.bit_length()
_NO_ROWS = {
    "hits": {"search_key": "BIGINT", "page": "INT", "rank": "INT", "domain": "VARCHAR", "url": "VARCHAR"},
    "pages": {**PAGE_FIELDS, "fetched_at": "TIMESTAMPTZ"},
}
STATUS = """
    CASE WHEN {0}.rank IS NOT NULL THEN 'ranked'
        WHEN {0}.doubt IS NULL AND complete THEN 'not_ranked' ELSE 'unknown' END
"""
"""For a row of `coverage` that is joined to `found`, under the name given."""


class Reading(NamedTuple):
    """How deep to read a snapshot."""

    snapshot: Partition
    pages: int
    is_exact: bool  # or else a search counts as asked for only as deep as its buyer asked
    shallower: Sequence[tuple[Path, int]] = ()  # the rows and depths of the site's tracks, if those differ


class Standings:
    def __init__(self, db: "DuckDBPyConnection", readings: Sequence[Reading], rows: Path) -> None:
        self._db = db
        self.readings = readings
        self._names = (f"verdicts_{number}" for number in itertools.count())
        db.execute(f"CREATE TABLE asked AS FROM {_rows(rows)}")
        db.execute("CREATE TABLE depths (snapshot INT, search_key BIGINT, pages INT)")
        for number, reading in enumerate(readings):
            if tracks := [
                f"SELECT search_key, {pages} AS pages FROM {_rows(path)}" for path, pages in reading.shallower
            ]:
                every = " UNION ALL ".join(tracks)
                db.execute(f"INSERT INTO depths SELECT {number}, search_key, max(pages) FROM ({every}) GROUP BY ALL")

    def found(self, site: Site, snapshots: Sequence[int], *, with_links: bool = False) -> str:
        """snapshot, search_key, rank, page, and doubt: the rank of an unreadable link that may be the site's best."""
        links = ", list((rank, url)) FILTER (is_sure) AS links" if with_links else ""
        return f"""(
            SELECT snapshot, search_key, IF(doubt IS NULL OR doubt > best >> {_PAGE_BITS}, best >> {_PAGE_BITS}, NULL)
                AS rank, best & {2**_PAGE_BITS - 1} AS page, * EXCLUDE (snapshot, search_key, best)
            FROM (
                SELECT snapshot, search_key, min(IF(is_sure, rank << {_PAGE_BITS} | page, NULL)) AS best,
                    min(IF(is_sure, NULL, rank)) AS doubt {links}
                FROM {self._links(site, snapshots)} GROUP BY snapshot, search_key
            )
        )"""

    def coverage(self, snapshots: Sequence[int], *, only: str, with_details: bool = False) -> str:
        """snapshot, search_key, seen (the last page that was), and complete: no page that was asked for is missing.

        `only` is a table with the searches that are wanted.
        """
        details = f""",
            sum(hit_count)::INT AS depth, {duck.utc_text("min(fetched_at) FILTER (error IS NULL)")} AS fetched_at,
            list(result -> 'serp_features') FILTER (error IS NULL) AS features,
            arg_max((page, error), (page, fetched_at)) FILTER (error IS NOT NULL) AS failure
        """
        return f"""(
            SELECT snapshot, search_key, coalesce(max(IF(error IS NULL AND NOT repeated, page, NULL)), 0) AS seen,
                bool_or(error IS NULL AND cursor = '')
                    OR max(IF(error IS NULL, page, 0)) >= max(IF(is_exact, deepest, least(deepest, pages))) AS complete
                {details if with_details else ""}
            FROM {self._scan("pages", snapshots)} SEMI JOIN {only} USING (search_key) GROUP BY snapshot, search_key
        )"""

    def _links(self, site: Site, snapshots: Sequence[int]) -> str:
        """The hits that are or may be the site's. The featured snippet counts as one, at rank 0."""
        host = duck.text(site.host)
        below = f"suffix({{0}}, '.' || {host})" if site.subdomains else f"{{0}} = 'www.' || {host}"
        on_host = f"{{0}} = {host} OR {below}"
        links = f"""(
            SELECT snapshot, search_key, page, rank, url, coalesce(domain, '') <> '' AS is_sure
            FROM {self._scan("hits", snapshots, f"domain IS NULL OR {on_host.format('domain')}")}
            UNION ALL
            SELECT snapshot, search_key, page, 0, featured_url, featured_domain <> ''
            FROM {self._scan("pages", snapshots, f"featured_domain = '' OR {on_host.format('featured_domain')}")}
        )"""
        if not site.path:
            return links
        return f"""(
            SELECT links.* REPLACE (is_sure AND coalesce(has_path, false) AS is_sure)
            FROM {links} AS links LEFT JOIN {self._judge_paths(site, links)} USING (url)
            WHERE NOT is_sure OR has_path IS NOT false
        )"""

    def _judge_paths(self, site: Site, links: str) -> str:
        """Reading a URL as a browser does is beyond SQL."""
        name = next(self._names)
        [(spill,)] = self._db.execute("SELECT current_setting('temp_directory')").fetchall()
        with (path := Path(spill, f"{name}.jsonl")).open("wb") as file:
            for (url,) in duck.rows(self._db, f"SELECT DISTINCT url FROM {links} WHERE is_sure"):
                file.write(orjson.dumps({"url": url, "has_path": site.has_path(url)}) + b"\n")
        return f"{duck.json_lines(path, {'url': 'VARCHAR', 'has_path': 'BOOLEAN'})} AS {name}"

    def _scan(self, table: str, snapshots: Sequence[int], where: str = "true") -> str:
        paths, numbers = list[Path](), list[int]()
        for number in snapshots:
            paths += self.readings[number].snapshot.files(table)
            numbers += [number] * (len(paths) - len(numbers))
        readings = [self.readings[number] for number in numbers]
        if not paths:
            nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in _NO_ROWS[table].items())
            return f"(SELECT 0 AS snapshot, 0 AS deepest, true AS is_exact, {nulls} LIMIT 0)"

        def by_file(values: Sequence[object]) -> str:
            return str(values[0]) if len(set(values)) == 1 else f"{list(values)}[file_index::INT + 1]"

        scan = f"""(
            SELECT {by_file(numbers)} AS snapshot, {by_file([reading.pages for reading in readings])} AS deepest,
                {by_file([reading.is_exact for reading in readings])} AS is_exact, * EXCLUDE (snapshot)
            FROM {duck.parquet(paths)} WHERE {where}
        )"""
        if any(reading.shallower for reading in readings):
            scan = f"""(
                SELECT scan.* REPLACE (coalesce(depths.pages, deepest) AS deepest)
                FROM {scan} AS scan LEFT JOIN depths USING (snapshot, search_key)
            )"""
        return f"(FROM {scan} WHERE page <= deepest)"


def _rows(path: Path) -> str:
    return duck.json_lines(path, {"row": "INT", "search_key": ENTRY_FIELDS["search_key"]})
