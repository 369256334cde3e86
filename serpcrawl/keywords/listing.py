"""The rows of a command's keyword files, with what a user should hear of them."""

import logging
from collections.abc import Callable, Iterator, Sequence

from serpcrawl.keywords.reader import KeywordOptions, Rejection, Row, open_files
from serpcrawl.keywords.report import Report
from serpcrawl.providers import Provider
from serpcrawl.providers.serving import why_unservable

logger = logging.getLogger(__name__)


class KeywordList:
    def __init__(self, paths: Sequence[str], options: KeywordOptions) -> None:
        """Reads each file through, so that a bad one is refused before anything is queued."""
        self.report = Report()
        self._files = open_files(paths, options)
        spellings = {name.casefold(): name for file in reversed(self._files) for name in file.kept_names}
        self._kept_as = {name: spellings[name.casefold()] for file in self._files for name in file.kept_names}
        self.kept_names = list(dict.fromkeys(self._kept_as.values()))
        """As the first file that has each spells it."""

    @property
    def rows_differ(self) -> bool:
        """In more than their keywords, so that the provider may serve only some."""
        return any(file.has_option_columns for file in self._files)

    def rows(
        self,
        provider: Provider | None,
        on_quiet: Callable[[], None] = lambda: None,
        after_file: Callable[[], None] = lambda: None,
    ) -> Iterator[Row]:
        for file in self._files:
            logger.info("%s", file.summary())
            for row in file.rows(on_quiet):
                if isinstance(row, Rejection):
                    logger.warning("%s line %d is rejected: %s.", file.name, row.line, row.reason)
                    self.report.add_rejection(file.name, row)
                    continue
                if provider and (reason := why_unservable(provider, row[0])):
                    self.report.add_unservable(reason)
                yield self._respelled(row) if row[3] else row
            after_file()
            for note in file.notes():
                logger.warning("%s", note)
            self.report.files.append(file.describe())

    def quiet_rows(self) -> Iterator[Row]:
        for file in self._files:
            yield from (self._respelled(row) for row in file.rows(lambda: None) if not isinstance(row, Rejection))

    def _respelled(self, row: Row) -> Row:
        return *row[:3], {self._kept_as.get(name, name): cell for name, cell in (row[3] or {}).items()}
