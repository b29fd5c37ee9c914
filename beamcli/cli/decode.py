"""`beamcli decode`."""

import os
from dataclasses import replace

from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.io.inputs import is_standard
from beamcli.jobs.decode import decode_file
from beamcli.jobs.options import DecodeJob
from beamcli.options import DecodeOptions, ModelOptions
from beamcli.pipeline.relevance import only_relevant


def decode(
    call: Call, job: DecodeJob, where: ModelOptions, options: DecodeOptions, config: Config = None
) -> None:
    """Decode sentences, one per line, and print their outputs in the same order."""
    # All that needs no model is checked before the wait for one.
    options = only_relevant(call.with_files(options, job.encoding), options.method, call.pinned)
    job.check()
    decoder = call.load(where)
    options = only_relevant(options, options.method or decoder.default_method, call.pinned)
    if where.fast and "prune" not in call.given and options.strategy != "sample":
        options = replace(options, prune=decoder.fast_prune)
    with call.progress(not (is_standard(job.file) and os.isatty(0))) as bar:  # not over typing
        decode_file(decoder, job, options, bar)
