import argparse
from contextlib import nullcontext

from scrapy.exceptions import UsageError

from serpcrawl.console.pushing import PushingCommand
from serpcrawl.exports.output import Output
from serpcrawl.worker.lifecycle import STOPPED
from serpcrawl.workflows.demo import demo_service
from serpcrawl.workflows.run import batch_name, run


class Command(PushingCommand):
    interrupted_code = STOPPED

    def syntax(self) -> str:
        return "FILE... -o OUT [options]"

    def short_desc(self) -> str:
        return "Queue keywords, crawl them and write the results. The same command again resumes"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        self.add_queueing_options(parser)
        parser.add_argument(
            "-o", "--output", metavar="OUT", help="a .csv, .xlsx, .jsonl or .parquet file, or - for JSON Lines"
        )
        keep_help = "hand this column's cell back with the row's results; may be repeated"
        parser.add_argument("--keep", action="append", default=[], metavar="NAME", help=keep_help)
        parser.add_argument("--archive", action="store_true", help="move the results to the archive as they come")
        parser.add_argument("--demo", action="store_true", help="use the bundled mock API, with made-up results")

    def execute(self, args: list[str], opts: argparse.Namespace) -> int | None:
        if not args or not (opts.output or opts.dry_run):
            raise UsageError("give a keyword file, and -o with the file for the results", print_help=False)
        if opts.demo and (opts.batch is not None or opts.archive):
            raise UsageError("--demo has a batch of its own, so it takes no --batch or --archive", print_help=False)
        keywords = self.keyword_input(args, opts)
        with demo_service(self.settings) if opts.demo else nullcontext():
            output = Output(opts.output or "-")
            if not opts.dry_run:
                return run(self.context, keywords, output, name=opts.batch, demo=opts.demo, archive=opts.archive)
            self.print_estimate(keywords, batch_name(self.context, keywords, opts.batch, demo=opts.demo))
            return None
