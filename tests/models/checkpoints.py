"""Small checkpoints of each family, with random weights and transformers' own tokenizers."""

import json

import sentencepiece
import tokenizers
import torch
import transformers

TEXTS = ["the cat sat on the mat.", "A dog, a frog and a café!", "Größe über alles?", "so it goes"]
SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 3, "max_position_embeddings": 64}
SIZES |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
SIZES |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}


def train_pieces(path, size=45, texts=TEXTS, **settings):
    with open(path, "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts * 3),
            model_writer=file,
            vocab_size=size,
            hard_vocab_limit=False,
            minloglevel=2,
            **settings,
        )
    processor = sentencepiece.SentencePieceProcessor(str(path))
    return processor.id_to_piece(list(range(len(processor))))


def write_ids(path, pieces):
    path.write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    return str(path)


def marian(folder, separate=False):
    source = train_pieces(folder / "source.spm")[3:]
    target = train_pieces(folder / "target.spm", 60, model_type="bpe")[3:]
    words = sorted({*source, *([] if separate else target)} - {"?"}, reverse=True)
    pieces = targets = ["</s>", "<unk>", ">>fra<<", ">>deu<<", *words, "<pad>"]
    if separate:
        pieces, targets = (["</s>", "<unk>", "<pad>", *side] for side in (words, target))
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm")),
        write_ids(folder / "vocab.json", pieces),
        write_ids(folder / "target_vocab.json", targets) if separate else None,
        separate_vocabs=separate,
    )
    config = transformers.MarianConfig(
        **SIZES,
        vocab_size=len(pieces),
        decoder_vocab_size=len(targets),
        share_encoder_decoder_embeddings=not separate,
        **dict.fromkeys(["pad_token_id", "decoder_start_token_id"], pieces.index("<pad>")),
        activation_function="swish",
        scale_embedding=True,
    )
    return tokenizer, transformers.MarianMTModel(config), {}


def m2m(folder):
    pieces = train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:])]
    vocabulary = write_ids(folder / "vocab.json", pieces)
    tokenizer = transformers.M2M100Tokenizer(vocabulary, str(folder / "sentencepiece.bpe.model"))
    config = transformers.M2M100Config(**SIZES, vocab_size=len(pieces) + 108)
    model = transformers.M2M100ForConditionalGeneration(config)
    return tokenizer, model, {"source_lang": "zu", "target_lang": "de"}


def nllb(folder):
    train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    codes = ["deu_Latn", "eng_Latn", "zho_Hans"]
    tokenizer = transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=codes)
    config = transformers.M2M100Config(**SIZES, vocab_size=len(tokenizer) + 2)
    model = transformers.M2M100ForConditionalGeneration(config)
    return tokenizer, model, {"source_lang": "zho_Hans", "target_lang": "deu_Latn"}


def mbart(folder, kind="MBartTokenizer"):
    train_pieces(folder / "sentencepiece.bpe.model")
    tokenizer = getattr(transformers, kind).from_pretrained(folder)
    config = transformers.MBartConfig(**SIZES, vocab_size=len(tokenizer), scale_embedding=True)
    model = transformers.MBartForConditionalGeneration(config)
    return tokenizer, model, {"source_lang": "zh_CN", "target_lang": "de_DE"}


def bart(folder):
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    trained.train_from_iterator(TEXTS * 3, 290, show_progress=False, special_tokens=special)
    trained.save_model(str(folder))
    tokenizer = transformers.BartTokenizer.from_pretrained(folder)
    # As in bart-large-cnn, the weights lack the last token, <mask>.
    config = transformers.BartConfig(**SIZES, vocab_size=len(tokenizer) - 1)
    model = transformers.BartForConditionalGeneration(config)
    model.generation_config.forced_bos_token_id = 0
    return tokenizer, model, {}


def mt5(folder):
    pieces = train_pieces(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_decoder_layers": 2}
    config = transformers.MT5Config(**sizes, num_heads=2, vocab_size=len(pieces) + 4)
    model = transformers.MT5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
    return tokenizer, model, {}


MAKERS = {
    "marian": marian,
    "marian, two vocabularies": lambda folder: marian(folder, separate=True),
    "m2m100": m2m,
    "nllb": nllb,
    "mbart": mbart,
    "mbart-50": lambda folder: mbart(folder, "MBart50Tokenizer"),
    "bart": bart,
    "mt5": mt5,
}


def make_checkpoint(family, folder):
    """-> transformers' tokenizer and model, and the languages that beamcli needs"""
    folder.mkdir()
    tokenizer, model, languages = MAKERS[family](folder)
    torch.manual_seed(1)
    for name, weight in model.requires_grad_(False).state_dict().items():
        if not (family.startswith("marian") and "embed_positions" in name):
            weight.normal_(float("norm" in name and name.endswith("weight")), 0.4)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if languages:
        tokenizer.src_lang, tokenizer.tgt_lang = languages.values()
    return tokenizer, model.eval(), languages
