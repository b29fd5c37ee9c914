"""Checkpoints laid out as their publishers' are, but small and with random weights.

Every file is written here, since today's `save_pretrained` writes other files, keys and tensors
than the versions that made them. Settings that bear on nothing, such as dropout, are left out.
"""

import json
from typing import NamedTuple

import safetensors.torch
import sentencepiece
import tokenizers
import torch
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

from tests.models.checkpoints import TEXTS, train_pieces, write_ids

CORPUS = [*TEXTS, "It's John's - isn't it?", '"Hello," said Sie to a name.']
WIDTH, INNER, HEADS, LAYERS, HEAD_WIDTH = 16, 24, 2, 2, 6
FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]
FAIRSEQ_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
FAIRSEQ_NAMES = {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"}
FAIRSEQ_NAMES |= {"unk_token": "<unk>", "pad_token": "<pad>"}
T5_IDS = {"decoder_start_token_id": 0, "pad_token_id": 0, "eos_token_id": 1}
T5_NAMES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
T5_PIECE_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
BART_TABLES = [
    *(
        f"model.{name}.weight"
        for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
    ),
    "lm_head.weight",
]
T5_TABLES = [name.removeprefix("model.") for name in BART_TABLES]
SPM = "sentencepiece.bpe.model"


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def read(folder, name):
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_weights(folder, weights, name):
    if name.endswith(".bin"):  # tied tensors share their storage there
        torch.save(weights, folder / name)
    else:
        copies = {key: weight.clone() for key, weight in weights.items()}
        safetensors.torch.save_file(copies, folder / name, {"format": "pt"})


def take_weights(folder):
    """Removes the files. -> the tensors"""
    weights = {}
    for file in sorted([*folder.glob("*.bin"), *folder.glob("*.safetensors")]):
        is_pickle = file.suffix == ".bin"
        weights |= torch.load(file) if is_pickle else safetensors.torch.load(file.read_bytes())
        file.unlink()
    return weights


def noise(*shape, mean=0.0):
    return torch.empty(shape).normal_(mean, 0.4)


def bart_config(model_type, size, positions, activation, **others):
    sizes = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": INNER}
    return {
        **{f"{stack}_{key}": sizes[key] for stack in ("encoder", "decoder") for key in sizes},
        **{"model_type": model_type, "vocab_size": size, "d_model": WIDTH},
        **{"max_position_embeddings": positions, "activation_function": activation},
        **{"is_encoder_decoder": True, "num_hidden_layers": LAYERS, "scale_embedding": True},
        **others,
    }


def bart_weights(size, tables, norms=(), positions=0, bias=True):
    """`tables` are the names under which the file holds the tied table."""
    weights = dict.fromkeys(tables, noise(size, WIDTH))

    def add(name, *shape):
        weights[f"{name}.weight"] = noise(*shape, mean=float(len(shape) == 1))
        weights[f"{name}.bias"] = noise(shape[0])

    for stack in ("encoder", "decoder"):
        for norm in norms:
            add(f"model.{stack}.{norm}", WIDTH)
        if positions:
            weights[f"model.{stack}.embed_positions.weight"] = noise(positions + 2, WIDTH)
        for layer in (f"model.{stack}.layers.{index}" for index in range(LAYERS)):
            for attention in ["self_attn", "encoder_attn"][: 1 + (stack == "decoder")]:
                add(f"{layer}.{attention}_layer_norm", WIDTH)
                for part in ("q", "k", "v", "out"):
                    add(f"{layer}.{attention}.{part}_proj", WIDTH, WIDTH)
            add(f"{layer}.fc1", INNER, WIDTH)
            add(f"{layer}.fc2", WIDTH, INNER)
            add(f"{layer}.final_layer_norm", WIDTH)
    return weights | ({"final_logits_bias": noise(1, size)} if bias else {})


def t5_config(model_type, size, **others):
    return {
        **{"model_type": model_type, "vocab_size": size, "d_model": WIDTH, "d_kv": HEAD_WIDTH},
        **{"d_ff": INNER, "num_heads": HEADS, "num_layers": LAYERS, "is_encoder_decoder": True},
        **{"relative_attention_num_buckets": 32, "layer_norm_epsilon": 1e-6, **others},
    }


def t5_weights(size, tables, is_v1_1):
    """Version 1.1 has gates, and an output layer of its own."""
    weights = dict.fromkeys(tables, noise(size, WIDTH))
    shapes = {"lm_head": (size, WIDTH)} if is_v1_1 else {}
    for stack in ("encoder", "decoder"):
        shapes[f"{stack}.final_layer_norm"] = (WIDTH,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = 32, HEADS
        attentions = ["SelfAttention", "EncDecAttention"][: 1 + (stack == "decoder")]
        for block in range(LAYERS):
            for place, kind in enumerate([*attentions, "DenseReluDense"]):
                layer = f"{stack}.block.{block}.layer.{place}"
                shapes[f"{layer}.layer_norm"] = (WIDTH,)
                inputs, output, inner = "qkv", "o", HEADS * HEAD_WIDTH
                if kind not in attentions:
                    inputs, output, inner = ["wi_0", "wi_1"] if is_v1_1 else ["wi"], "wo", INNER
                shapes |= {f"{layer}.{kind}.{name}": (inner, WIDTH) for name in inputs}
                shapes[f"{layer}.{kind}.{output}"] = WIDTH, inner
    return weights | {
        f"{name}.weight": noise(*shape, mean=float(len(shape) == 1))
        for name, shape in shapes.items()
    }


def train(path, size=70, **settings):
    return train_pieces(path, size, CORPUS, character_coverage=1.0, **settings)


def write_whole(folder, model, special, template, *first_cuts):
    """A tokenizer.json, as transformers 4 made them of SentencePiece models."""
    whole = tokenizers.Tokenizer(model)
    whole.normalizer, whole.decoder = normalizers.NFKC(), decoders.Metaspace()
    whole.pre_tokenizer = pre_tokenizers.Sequence([*first_cuts, pre_tokenizers.Metaspace()])
    whole.add_special_tokens([AddedToken(token, lstrip=token == "<mask>") for token in special])
    marks = [(mark, whole.token_to_id(mark)) for mark in template.split()[1:]]
    whole.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    whole.save(str(folder / "tokenizer.json"))


def scored_pieces(path):
    cutter = sentencepiece.SentencePieceProcessor(str(path))
    return [(cutter.id_to_piece(i), cutter.get_score(i)) for i in range(len(cutter))]


def marian_words(folder):
    source, target = (
        train(folder / "source.spm"),
        train(folder / "target.spm", 80, model_type="bpe"),
    )
    return {*source[3:], *target[3:]}


def marian_settings(folder, pieces, positions, activation, **others):
    pad, end = pieces.index("<pad>"), pieces.index("</s>")
    search = {"bad_words_ids": [[pad]], "max_length": 512, "num_beams": 4, "bos_token_id": 0}
    search |= {"decoder_start_token_id": pad, "pad_token_id": pad}
    search |= {"eos_token_id": end, "forced_eos_token_id": end}
    config = bart_config("marian", len(pieces), positions, activation, **search, **others)
    config |= {"normalize_before": False, "normalize_embedding": False}
    config |= {"static_position_embeddings": True, "architectures": ["MarianMTModel"]}
    write(folder, config=config, generation_config=search | {"renormalize_logits": True})
    write_ids(folder / "vocab.json", pieces)


def opus_mt(folder):
    """The file holds the sinusoids, and no output layer."""
    pieces = ["</s>", "<unk>", *sorted(marian_words(folder), reverse=True), "<pad>"]
    marian_settings(folder, pieces, 512, "swish", add_bias_logits=False, _num_labels=3)
    write(folder, tokenizer_config={"target_lang": "de", "source_lang": "en"})
    weights = bart_weights(len(pieces), BART_TABLES[:3])
    weights["model.shared.weight"][-1] = 0  # Marian starts its decoder from zeros
    angles = torch.arange(512.0)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
    sinusoids = torch.cat([angles.sin(), angles.cos()], 1)
    weights |= {f"model.{s}.embed_positions.weight": sinusoids for s in ("encoder", "decoder")}
    write_weights(folder, weights, "pytorch_model.bin")


def opus_mt_tc_big(folder):
    """Half precision, and a sorted vocabulary, in which the end token is not the first."""
    pieces = [*sorted({*marian_words(folder), "</s>", "<unk>", ">>por<<", ">>pob<<"}), "<pad>"]
    sharing = {"share_encoder_decoder_embeddings": True, "decoder_vocab_size": len(pieces)}
    marian_settings(folder, pieces, 1024, "relu", torch_dtype="float16", **sharing)
    config = {"source_lang": "en", "target_lang": "pt", "separate_vocabs": False, **T5_NAMES}
    config |= {"model_max_length": 512, "tokenizer_class": "MarianTokenizer"}
    write(folder, tokenizer_config=config, special_tokens_map=T5_NAMES)
    weights = {name: w.half() for name, w in bart_weights(len(pieces), BART_TABLES).items()}
    write_weights(folder, weights, "pytorch_model.bin")
    once = {name: weight for name, weight in weights.items() if name not in BART_TABLES[1:]}
    write_weights(folder, once, "model.safetensors")


def nllb(folder):
    """Its tokenizer.json puts the language last, which transformers overrules."""
    pieces = [*FAIRSEQ, *train(folder / SPM, 90, model_type="bpe")[3:]]
    cuts = ((piece[:at], piece[at:]) for piece in pieces[4:] for at in range(1, len(piece)))
    merges = [cut for cut in cuts if set(cut) <= set(pieces)]
    pieces += [*NLLB_CODES, "<mask>"]
    ids = {piece: index for index, piece in enumerate(pieces)}
    model = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True)
    write_whole(folder, model, [*FAIRSEQ, *NLLB_CODES, "<mask>"], "$A </s> eng_Latn")
    search, kind = FAIRSEQ_IDS | {"max_length": 200}, {"tokenizer_class": "NllbTokenizer"}
    names = FAIRSEQ_NAMES | {"cls_token": "<s>", "mask_token": "<mask>"}
    unset = dict.fromkeys(["src_lang", "tgt_lang", "additional_special_tokens"])
    write(
        folder,
        config=bart_config("m2m_100", len(pieces) + 2, 1024, "relu", **search, **kind),
        generation_config=search | {"_from_model_config": True},
        tokenizer_config=names | unset | kind | {"model_max_length": 1024},
        special_tokens_map=names | {"additional_special_tokens": NLLB_CODES},
    )
    weights = bart_weights(len(pieces) + 2, BART_TABLES, ["layer_norm"], bias=False)
    write_weights(folder, weights, "pytorch_model.bin")


def m2m100(folder):
    """No file has the ids of its languages, and eight unused rows follow them."""
    pieces = [*FAIRSEQ, *reversed(train(folder / SPM, 90, model_type="bpe")[3:])]
    write_ids(folder / "vocab.json", pieces)
    codes = [f"__{code}__" for code in M2M_CODES["m2m100"]]
    size = len(pieces) + len(codes) + 8
    search = FAIRSEQ_IDS | {"max_length": 200, "num_beams": 5, "early_stopping": True}
    write(
        folder,
        config=bart_config("m2m_100", size, 1024, "relu", **search),
        generation_config=search | {"_from_model_config": True},
        tokenizer_config=FAIRSEQ_NAMES | {"src_lang": None, "tgt_lang": None},
        special_tokens_map=FAIRSEQ_NAMES | {"additional_special_tokens": codes},
    )
    weights = bart_weights(size, BART_TABLES, ["layer_norm"], bias=False)
    write_weights(folder, weights, "pytorch_model.bin")


def mbart_50(folder, into_english=False):
    """It has no tokenizer.json, and only config.json tells it from mBART-25."""
    first_code = len(train(folder / SPM)) + 1
    size = first_code + len(MBART_CODES) + 1
    search = FAIRSEQ_IDS | {"max_length": 200, "num_beams": 5, "forced_eos_token_id": 2}
    forced = {"forced_bos_token_id": first_code + MBART_CODES.index("en_XX")}
    search |= forced if into_english else {"early_stopping": True}
    config = bart_config("mbart", size, 1024, "relu", tokenizer_class="MBart50Tokenizer", **search)
    config |= dict.fromkeys(
        ["normalize_before", "normalize_embedding", "add_final_layer_norm"], True
    )
    names = FAIRSEQ_NAMES | {"cls_token": "<s>", "mask_token": "<mask>"}
    write(
        folder,
        config=config,
        generation_config=search | {"_from_model_config": True},
        tokenizer_config=names | {"src_lang": None, "tgt_lang": None, "language_codes": "ML50"},
        special_tokens_map=names | {"additional_special_tokens": MBART_CODES},
    )
    tables = BART_TABLES if into_english else BART_TABLES[:1]
    weights = bart_weights(size, tables, ["layer_norm", "layernorm_embedding"], 1024)
    write_weights(folder, weights, "pytorch_model.bin" if into_english else "model.safetensors")


def bart(folder):
    """As bart-large is without its tokenizer.json. The names of its tensors lack "model."."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS * 3, 300, show_progress=False, special_tokens=FAIRSEQ)
    trained.save_model(str(folder))
    ids = read(folder, "vocab")
    size = len(ids) + 1
    search = FAIRSEQ_IDS | {"forced_bos_token_id": 0, "forced_eos_token_id": 2}
    search |= {"num_beams": 4, "early_stopping": True, "no_repeat_ngram_size": 3}
    config = bart_config("bart", size, 1024, "gelu", scale_embedding=False, **search)
    write(folder, config=config, vocab=ids | {"<mask>": size - 1})
    weights = bart_weights(size, BART_TABLES[:3], ["layernorm_embedding"], 1024, bias=False)
    weights = {name.removeprefix("model."): weight for name, weight in weights.items()}
    write_weights(folder, weights, "pytorch_model.bin")


def t5(folder):
    """Its config is older than the settings for gates and for tying."""
    size = len(train(folder / "spiece.model", **T5_PIECE_IDS)) + 128
    sentinels = [f"<extra_id_{n}>" for n in range(100)]
    pieces = scored_pieces(folder / "spiece.model") + [(s, 0.0) for s in reversed(sentinels)]
    model, special = models.Unigram(pieces, 2), [*T5_NAMES.values(), *sentinels]
    write_whole(folder, model, special, "$A </s>", pre_tokenizers.WhitespaceSplit())
    tasks = {
        "summarization": {"prefix": "summarize: ", "num_beams": 4, "min_length": 30},
        "translation_en_to_de": {"prefix": "translate English to German: ", "num_beams": 4},
    }
    config = t5_config("t5", size, n_positions=512, task_specific_params=tasks, **T5_IDS)
    write(folder, config=config, generation_config=T5_IDS | {"_from_model_config": True})
    write_weights(folder, t5_weights(size, T5_TABLES[:1], False), "model.safetensors")


def mt5(folder):
    """Its SentencePiece model has the sentinels, and falls back on bytes."""
    sentinels = [f"▁<extra_id_{n}>" for n in range(3)]
    settings = {"byte_fallback": True, "user_defined_symbols": sentinels, **T5_PIECE_IDS}
    size = len(train(folder / "spiece.model", 330, **settings)) + 12
    config = t5_config("mt5", size, feed_forward_proj="gated-gelu", num_decoder_layers=LAYERS)
    write(
        folder,
        config=config | T5_IDS | {"tie_word_embeddings": False, "tokenizer_class": "T5Tokenizer"},
        generation_config=T5_IDS | {"_from_model_config": True},
        tokenizer_config=T5_NAMES | {"extra_ids": 0},
        special_tokens_map=T5_NAMES,
    )
    write_weights(folder, t5_weights(size, T5_TABLES[:3], True), "pytorch_model.bin")


def madlad(folder):
    """It starts from <unk>, pads with <s>, and stores its embedding as the decoder's alone."""
    size = len(train(folder / "spiece.model", user_defined_symbols=["<2de>", "<2fr>"]))
    model = models.Unigram(scored_pieces(folder / "spiece.model"), 0)
    write_whole(folder, model, ["<unk>", "<s>", "</s>"], "$A </s>")
    ids = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = t5_config("t5", size, feed_forward_proj="gated-gelu", num_decoder_layers=LAYERS)
    config |= {"tie_word_embeddings": False, "n_positions": 512, "task_specific_params": {}}
    names = T5_NAMES | {"pad_token": "<s>"}
    listed = {i: {"content": t, "special": True} for i, t in enumerate(["<unk>", "<s>", "</s>"])}
    settings = {"extra_ids": 0, "legacy": False, "tokenizer_class": "T5Tokenizer"}
    write(
        folder,
        config=config | ids,
        generation_config=ids | {"_from_model_config": True},
        tokenizer_config=names | settings | {"added_tokens_decoder": listed},
        special_tokens_map=names,
        added_tokens={},
    )
    write_weights(folder, t5_weights(size, T5_TABLES[2:3], True), "model.safetensors")


class Layout(NamedTuple):
    write: object
    flags: str  # what its generation settings come to
    languages: tuple[str | None, str | None] = None, None


BEAM_4, BEAM_5 = (f"-b {beam} --method length-norm" for beam in (4, 5))
LAYOUTS = {
    "opus-mt": Layout(opus_mt, f"{BEAM_4} --max-length 511"),
    "opus-mt-tc-big": Layout(opus_mt_tc_big, f"{BEAM_4} --max-length 511"),
    "nllb": Layout(nllb, "-b 1 --max-length 198", ("eng_Latn", "deu_Latn")),
    "m2m100": Layout(m2m100, f"{BEAM_5} --stop beam --max-length 198", ("en", "zu")),
    "mbart-50": Layout(mbart_50, f"{BEAM_5} --stop beam --max-length 198", ("sl_SI", "de_DE")),
    "mbart-50-many-to-one": Layout(
        lambda folder: mbart_50(folder, into_english=True),
        f"{BEAM_5} --max-length 198",
        ("de_DE", None),
    ),
    "bart": Layout(bart, f"{BEAM_4} --stop beam --no-repeat-ngram 3"),
    "t5": Layout(t5, ""),
    "mt5": Layout(mt5, ""),
    "madlad": Layout(madlad, ""),
}


def publish(name, folder):
    folder.mkdir(parents=True)
    torch.manual_seed(1)
    LAYOUTS[name].write(folder)
    return folder


def languages(name):
    """As keywords of the options."""
    return dict(zip(("source_lang", "target_lang"), LAYOUTS[name].languages, strict=True))
