"""`beamcli decode`."""

import os
from collections.abc import Callable
from dataclasses import replace

from beamcli.api import Decoder
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.reporting import log
from beamcli.declaration import DIVERSITY, SEARCH, STEERING, as_flags, flags_of
from beamcli.io.inputs import is_standard
from beamcli.jobs.decode import decode_file
from beamcli.jobs.options import DecodeJob
from beamcli.options import DecodeOptions, ModelOptions
from beamcli.pipeline.relevance import only_relevant, with_recommended

_SEARCH_FLAGS = {
    name
    for name, flag in flags_of(DecodeOptions).items()
    if flag.group in (SEARCH, DIVERSITY, STEERING)
}


def decode(
    call: Call, job: DecodeJob, where: ModelOptions, options: DecodeOptions, config: Config = None
) -> None:
    """Decode lines of text in order, translate a document, or transcribe a recording."""
    decoder, options = settled_search(call, where, options, job.check)
    with call.progress(not (is_standard(job.file) and os.isatty(0))) as bar:  # not over typing
        decode_file(decoder, job, options, bar)


def settled_search(
    call: Call,
    where: ModelOptions,
    options: DecodeOptions,
    check: Callable[[], object] = lambda: None,
) -> tuple[Decoder, DecodeOptions]:
    """Load the model, and apply --recommended and --fast. What needs no model is checked first."""
    options = call.with_files(options)
    if not options.recommended:  # which may choose the strategy
        options = only_relevant(options, options.method, call.pinned)
    check()
    decoder = call.load(where)
    is_sample = decoder.members[0].metadata.name.startswith("sample:")  # whose defaults are right
    if options.recommended:
        options = with_recommended(options, decoder.pipeline.model.metadata, call.given)
    elif decoder.recommended and not (is_sample or where.fast or call.given & _SEARCH_FLAGS):
        flags = as_flags(decoder.recommended)
        log.info("this model has its own settings; --recommended applies them (%s)", flags)
    options = only_relevant(options, options.method_or(decoder.default_method), call.pinned)
    if where.fast and "prune" not in call.given and options.strategy != "sample":
        options = replace(options, prune=decoder.fast_prune)
    return decoder, options
