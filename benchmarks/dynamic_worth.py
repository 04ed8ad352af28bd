"""The cost of partitions, recorded in data/. The argument is an int4 SmolLM2-135M-Instruct."""

import sys
from pathlib import Path

from common import MINILM, SMOL_NAME

import webnn_lab as wl

DATA = Path(__file__).resolve().parents[1] / "data"


def record(name, frame):
    print(name, frame.drop(columns=["provider", "device"], errors="ignore").round(3).to_string(), sep="\n")
    wl.save_results(frame, DATA / f"{name}.json")


def main(path):
    smol = wl.load(path)
    smol.name = SMOL_NAME
    record("minilm_partitions", wl.partition_cost(MINILM, {"batch_size": 1, "sequence_length": 128}, repeats=40))
    step = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": 31}
    record("smollm2_partitions", wl.partition_cost(smol, step, repeats=40))


if __name__ == "__main__":
    main(*sys.argv[1:])
