"""Records the strategies for a growing cache in data/. The model is an int4 SmolLM2-135M-Instruct."""

import argparse
import os
from pathlib import Path

from common import ROOT, SMOL_NAME, SMOL_PROMPT
from tokenizers import Tokenizer

import webnn_lab as wl

TOKENS = 256
RECORDS = {"decoding": ["buckets", "fixed", "dynamic"], "rebuilding": ["rebuild"]}
SHOWN = ["backend", "strategy", "builds", "padded_work", "convert_s", "build_s", "first_token_s"]
SHOWN += ["step_q1_ms", "step_ms", "step_q3_ms", "tokens_per_second", "differs_at", "margin"]


def record(name, frame, text_of, prompt):
    frame["text"] = [text_of(ids) for ids in frame.tokens]
    frame.attrs["prompt_text"] = prompt
    frame.attrs["load_average"] = round(os.getloadavg()[1], 1)
    print(f"{name}, at a load of {frame.attrs['load_average']}", frame[SHOWN].round(3).to_string(), sep="\n")
    wl.save_results(frame, ROOT / "data" / f"{name}.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=RECORDS, help="rebuilding takes half an hour, and the rest three minutes")
    args = parser.parse_args()
    model = wl.load(args.model)
    model.name = SMOL_NAME
    text_of = Tokenizer.from_file(str(Path(args.model).with_name("tokenizer.json"))).decode
    prompt = text_of(SMOL_PROMPT)
    options = {"backends": ["cpu", "browser"], "repeats": args.repeats, "bucket": 128, "maximum": 1024}
    for name in [args.only] if args.only else RECORDS:
        frame = wl.decode(model, SMOL_PROMPT, TOKENS, strategies=RECORDS[name], **options)
        record(f"smollm2_{name}", frame, text_of, prompt)


if __name__ == "__main__":
    main()
