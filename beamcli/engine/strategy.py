"""The strategy that a user's options name, with the vectors that it may need."""

from functools import partial
from pathlib import Path

import torch

from beamcli.engine.engine import Engine
from beamcli.errors import UsageError
from beamcli.io.word_vectors import token_vectors
from beamcli.options import DEFAULT_DIVERSITY, DEFAULT_STRENGTH, DecodeOptions, as_schedule
from beamcli.search.diverse import Diverse
from beamcli.search.sampling import Sampling
from beamcli.search.similarity import Vectors, similarity_starter
from beamcli.search.strategies import Beam, Siblings, Strategy
from beamcli.text.tokenizers import Tokenizer


def make_strategy(options: DecodeOptions, engine: Engine, tokenizer: Tokenizer) -> Strategy:
    if options.strategy == "sample":
        return Sampling(options.temperature or 1.0, options.top_k, options.top_p, options.epsilon)
    if options.strategy == "diverse":
        starter = similarity_starter(
            options.diversity or DEFAULT_DIVERSITY,
            options.diversity_order,
            partial(_vectors, options, engine, tokenizer),
        )
        strength = options.diversity_strength
        return Diverse(starter, as_schedule(DEFAULT_STRENGTH if strength is None else strength))
    return Siblings(options.sibling_penalty) if options.sibling_penalty else Beam()


def _vectors(options: DecodeOptions, engine: Engine, tokenizer: Tokenizer) -> Vectors:
    if options.embeddings is not None:
        table = token_vectors(Path(options.embeddings), tokenizer)
        return Vectors(torch.from_numpy(table).to(engine.device))
    if engine.vectors is None:
        raise UsageError(
            "this model does not export `embeddings`; give --embeddings with a word2vec file, "
            "or use another --diversity"
        )
    return engine.vectors
