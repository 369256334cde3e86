"""Push, crawl and export."""

import logging
from contextlib import ExitStack, closing

import redis

from serpcrawl.errors import UserError
from serpcrawl.exports.export import Export, check_overwrite
from serpcrawl.exports.inputs import Inputs
from serpcrawl.exports.output import Output
from serpcrawl.keywords.push import identity_of
from serpcrawl.spiders.provenance import Provenance
from serpcrawl.store.queue.batch import Batch
from serpcrawl.wording import count, duration
from serpcrawl.worker.lifecycle import FAULT, STOPPED
from serpcrawl.workflows.archiving import archiving
from serpcrawl.workflows.context import SERP, Context
from serpcrawl.workflows.keyword_input import KeywordInput
from serpcrawl.workflows.launcher import Launcher
from serpcrawl.workflows.partial_output import beside, is_safe_to_replace, note_written, remove_partial

logger = logging.getLogger(__name__)


def batch_name(context: Context, keywords: KeywordInput, given: str | None, *, demo: bool) -> str:
    provider = context.provider_for(keywords.options)
    name = keywords.batch_name(provider.name) if given is None else given
    return f"demo-{name}" if demo else name


def run(
    context: Context,
    keywords: KeywordInput,
    output: Output,
    *,
    name: str | None,
    demo: bool = False,
    archive: bool = False,
) -> int:
    """Returns the exit code. With no `name`, the batch is named after the files and options."""
    full_name = batch_name(context, keywords, name, demo=demo)
    output.check_is_not(keywords.paths)
    push, batch = keywords.open(), context.batch(full_name)
    push.keeps_cap = False
    if name is None and Provenance(batch, context.provider_for(keywords.options), context.config).was_rehearsal:
        logger.warning("Batch %s was a rehearsal against the mock. Its made-up results are dropped.", batch.name)
        archived = context.archived(batch)
        batch.drop()
        if archived:
            with context.archive.locked():
                archived.drop()
    check_overwrite(output, batch)
    context.archived(batch)  # before any call

    with ExitStack() as cleanup:
        inputs = cleanup.enter_context(closing(Inputs(push.kept_names))) if keywords.options.keep else None
        if inputs:
            push.on_kept = inputs.add
        launcher = Launcher(context.settings)
        launcher.add(SERP, {"batch": batch.name, "keywords": push})
        before, archiver = batch.status(), cleanup.enter_context(ExitStack())
        if archive:
            archiver.enter_context(archiving(context, batch))
        code = launcher.run()
        try:
            archiver.close()
            identity = identity_of(batch, context.config)
            if inputs and not push.is_complete and push.can_reread:
                inputs = cleanup.enter_context(closing(Inputs(push.kept_names)))
                for row in push.kept_rows(identity):
                    inputs.add(*row)
            export, status = Export(batch, "newest", identity, inputs, context.archived(batch)), batch.status()
            unfinished = code in (STOPPED, FAULT) or status.failed > status.done
            lacks_cells = bool(inputs) and not (push.is_complete or push.can_reread)
            _write(export, batch, output, unfinished=unfinished, never_replace=lacks_cells)
        except (UserError, redis.RedisError) as error:
            logger.error("%s Try `serpcrawl export --batch %s -o FILE`.", error, batch.name)
            return FAULT
    if not (unfinished or keywords.again or status.calls > before.calls) and status.newest_result_age is not None:
        age = duration(round(status.newest_result_age))
        logger.info("Nothing was bought: batch %s has these results, from %s ago.", batch.name, age)
        logger.info("Add --again to fetch them anew.")
    if name is None and not unfinished and (extra := export.written - push.report.read * push.pages) > 0:
        logger.warning(
            "That includes at least %s which only an earlier version of the file, or of serpcrawl, asked for. They are "
            "not fetched anew. For a clean start: `serpcrawl drop --batch %s`.",
            count(extra, "result"),
            batch.name,
        )
    return code


def _write(export: Export, batch: Batch, output: Output, *, unfinished: bool, never_replace: bool) -> None:
    in_use = output.path and output.path.exists()
    if (unfinished and not is_safe_to_replace(batch, output)) or (never_replace and in_use):
        logger.warning("%s is left as it was, as this run did not finish and it holds other results.", output.name)
        if not batch.status().done:
            return
        output = beside(batch, output)
    export.to(output)
    note_written(batch, output)
    if not unfinished:
        remove_partial(batch, output)
    logger.info("%s", export.summary(output))
