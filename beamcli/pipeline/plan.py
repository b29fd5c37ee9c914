"""Checking a user's options against a model, and settling them with its defaults into a plan."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from beamcli.declaration import without
from beamcli.engine.batching import typical_rows
from beamcli.engine.interface import Capabilities, ExpectedLength, Plan
from beamcli.errors import UsageError
from beamcli.options import LANGUAGE_MODEL_CAP, DecodeOptions, LengthSource
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.relevance import only_relevant, unused_by_method
from beamcli.pipeline.reranking import fills_list, pool_size
from beamcli.plugins import instantiate, is_plugin, resolve
from beamcli.search.methods import Gnmt, Method, find_method, formula_of
from beamcli.search.rules import Rule
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.store.metadata import Metadata

# L is a floor, not a mean: a search that is told to expect too much invents text to fill it.
DEFAULT_LENGTH_SCALES: dict[LengthSource, float] = {"predictor": 0.85, "ratio": 0.85, "draft": 0.9}


def make_plan(
    options: DecodeOptions,
    model: TextModel,
    engine: Capabilities,
    rules: Sequence[Rule] = (),
    longest_choice: int = 0,
) -> Plan:
    metadata = model.metadata
    name = options.method_or(metadata.default_method)
    only_relevant(options, name)
    for flag, length in ("--max-length", options.max_length), ("--min-length", options.min_length):
        if length is not None and length > metadata.max_target_length:
            raise UsageError(f"{flag} can be at most {metadata.max_target_length} for this model")
    *lead_ids, start_id = model.frame(options).before_target
    tuned = {} if is_plugin(name) else metadata.tuned.get(name, {})
    method = _method(name, options, tuned, "attention" in engine.methods)
    needs_length = "length" not in unused_by_method(name, options.stop)
    search = SearchSettings(
        beam=options.beam,
        groups=options.group_count,
        prune=options.prune,
        margin=options.margin,
        spelling=model.spelling if fills_list(options) else None,
        start_id=start_id,
        lead_ids=tuple(lead_ids),
        end_id=metadata.end_id,
        forbidden_ids=tuple(metadata.forbidden_ids),
        rules=tuple(rules),
        cut_at_cap=(metadata.is_language_model or metadata.modality != "text")
        and not longest_choice,
        free_end=bool(longest_choice) and not model.has_end(options),
    )
    prune = options.prune if engine.on_cpu else None  # a GPU's fixed shapes keep the dead rows
    stop = options.stop or method.default_stop
    unused = ["method", "rule", "select"] + ["max_length"] * bool(longest_choice)  # by the engine
    usual_cap = LANGUAGE_MODEL_CAP * (metadata.is_language_model or metadata.modality == "image")
    if metadata.modality == "audio":  # a second is 3 tokens in one language, and 30 in another
        usual_cap = metadata.max_target_length
    is_steered = rules or options.sibling_penalty or is_plugin(name) or not formula_of(method)
    return Plan(
        options=without(options, unused),
        context_limit=metadata.max_source_length * metadata.is_language_model,
        usual_cap=longest_choice + 1 if longest_choice else usual_cap,
        has_plugins=is_plugin(name) or bool(options.rule),
        search=search,
        ranking=Ranking(method=method, stop=stop, n_best=pool_size(options)),
        expected_length=_expected_length(options, metadata, tuned) if needs_length else None,
        model_limit=metadata.max_target_length,
        rows=search.groups * typical_rows(search.group_size, prune),
        may_estimate=engine.has_preview and options.strategy == "beam" and not is_steered,
        vectors=_vectors(options, model, engine),
    )


def _method(
    name: Any, options: DecodeOptions, tuned: dict[str, float], gives_attention: bool
) -> Method:
    kind = find_method(name)
    values = {option: tuned[option] for option in kind.parameters() if option in tuned}
    if issubclass(kind, Gnmt) and not gives_attention:
        if options.beta:
            raise UsageError("--beta needs a model that exports `attention`; leave it out")
        values["beta"] = 0
    for option in kind.parameters():
        if getattr(options, option, None) is not None:
            values[option] = getattr(options, option)
    found = resolve(name, "--method", Method) if is_plugin(name) else kind
    if isinstance(found, type):
        return instantiate(found, **values)
    return replace(found, **values) if values else found


def _vectors(options: DecodeOptions, model: TextModel, engine: Capabilities) -> Any:
    if options.embeddings is not None:
        from beamcli.io.word_vectors import (
            token_vectors,  # numpy is too slow an import for `--help`
        )

        return model.files.read(token_vectors, Path(options.embeddings), model.tokenizer)
    if options.diversity == "embedding" and "embeddings" not in engine.methods:
        raise UsageError(
            "this model does not export `embeddings`; give --embeddings with a word2vec file, "
            "or use another --diversity"
        )
    return None


def _expected_length(
    options: DecodeOptions, metadata: Metadata, tuned: dict[str, float]
) -> ExpectedLength:
    has_ratio = options.length_ratio is not None
    source = options.length or ("ratio" if has_ratio else metadata.default_length)
    if has_ratio and source != "ratio":
        raise UsageError(f"--length-ratio belongs to --length ratio, but --length is {source}")
    if source == "predictor" and not metadata.length_predictor:
        raise UsageError("this model has no length predictor; `beamcli calibrate` can fit one")

    scale = DEFAULT_LENGTH_SCALES[source]
    if options.length_scale is not None:
        scale = options.length_scale
    elif source == metadata.default_length and not has_ratio:  # what it was tuned for
        scale = tuned.get("length_scale", scale)
    if source != "ratio":
        return ExpectedLength(source, scale)
    ratio = options.length_ratio if has_ratio else metadata.length_ratio
    if ratio is None:
        raise UsageError("this model has no length ratio; give --length-ratio, or --length draft")
    return ExpectedLength(source, scale * ratio)
