"""The `serpcrawl` program: Scrapy's command line, with this project's settings from any folder."""

import difflib
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

import serpcrawl
from serpcrawl.console import streams
from serpcrawl.errors import UserError

_USAGE = """\
Usage: serpcrawl COMMAND [options]

  run FILE -o OUT   Queue the keywords, crawl them and write the results (try it with --demo)
  track FILE        Fetch the keywords, and write where --site ranks and what changed (try it with --demo)
  ranks             Write a site's ranks from the archive, with no call
  watch FILE        Fetch the keywords --every few minutes, and give each new hit once
  push FILE         Queue keywords
  crawl serp        Run one node, or with -a 'batch=*' a worker for every batch
  status            Show batches, nodes and errors, or snapshots
  export -o FILE    Write the results as .csv, .xlsx, .jsonl or .parquet
  archive           Move a batch's results from Redis to the archive
  pause             Hold a batch
  resume            Let it go on
  metrics           Serve /metrics for Prometheus
  requeue           Give failed jobs a fresh set of attempts
  drop              Delete a batch, snapshots or a watch
  tune FILE         Find the concurrency that fills the rate limit
  mock              Serve a stand-in search API

`serpcrawl COMMAND -h` lists a command's options."""
_COMMANDS = [line.split()[0] for line in _USAGE.splitlines() if line.startswith(" ")]


def main() -> None:
    streams.guard()
    try:
        try:
            _dispatch()
        finally:
            with suppress(BrokenPipeError):
                sys.stdout.flush()
    except UserError as error:  # from printing help, as a command reports its own
        print(error, file=sys.stderr)
        sys.exit(1)


def _dispatch() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"], ["help"]):
        return print(_USAGE)
    if sys.argv[1:] in (["--version"], ["version"]):
        return print(f"serpcrawl {serpcrawl.__version__}")
    if sys.argv[1] not in _COMMANDS and (close := difflib.get_close_matches(sys.argv[1], _COMMANDS, 1, 0.75)):
        print(f"There is no command {sys.argv[1]}. Did you mean {close[0]}?", file=sys.stderr)
        sys.exit(2)
    os.environ["SCRAPY_SETTINGS_MODULE"] = "serpcrawl.settings"
    try:
        # Imports make no garbage, and looking for it takes a fifth of a short command's time.
        gc.disable()
        from scrapy.cmdline import execute

        import_module("serpcrawl.console.pushing")

        gc.freeze()
        gc.enable()
        return execute()
    except KeyboardInterrupt:  # before the command has begun
        print("Interrupted.", file=sys.stderr)
        sys.exit(4 if sys.argv[1] in ("run", "crawl", "track", "watch") else 1)
