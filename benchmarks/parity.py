"""Compare a real checkpoint's greedy output with that of transformers, token by token.

python -m benchmarks.parity MODEL SOURCE
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers

import beamcli
from beamcli.pipeline.model import make_frame
from beamcli.store.locate import open_archive
from benchmarks.compare import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("--prompt", default="")
    parser.add_argument("--source-lang")
    parser.add_argument("--target-lang")
    parser.add_argument("--max-length", type=int, default=60)
    given = vars(parser.parse_args())
    name, lines = given.pop("model"), read_lines(given.pop("source"))
    decoder, options = (
        beamcli.load(name, device="cpu"),
        beamcli.DecodeOptions(plain=True, beam=1, **given),
    )
    results = list(decoder.decode(lines, options))
    metadata = open_archive(str(decoder.archive)).metadata
    start = make_frame(metadata, options.source_lang, options.target_lang).before_target
    del decoder

    language = {"src_lang": options.source_lang} if options.source_lang else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **language)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    search = {"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 0, "max_length": None}
    same = 0
    for line, result in zip(lines, results, strict=True):
        theirs = model.generate(
            **tokenizer(given["prompt"] + line, return_tensors="pt"),
            **search,
            decoder_input_ids=torch.tensor([start]),
            decoder_start_token_id=start[0],
            max_new_tokens=options.max_length,
            forced_eos_token_id=metadata.end_id,
        )[0, len(start) :].tolist()
        if theirs == list(result.hypotheses[0].ids):
            same += 1
        else:
            print(f"ours:   {result.text}\ntheirs: {tokenizer.decode(theirs)}")
    print(f"{same} of {len(lines)} outputs have the same tokens")
    sys.exit(same < len(lines))


if __name__ == "__main__":
    main()
