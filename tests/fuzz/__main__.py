"""Check random graphs against onnxruntime, print the counts, and save each distinct fault as a small graph."""

import argparse
import contextlib
import itertools
import random
import sys
import time
from pathlib import Path

import numpy as np

from fuzz.campaign import campaign
from fuzz.checks import missing_backend


def arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, help="stop after this many")
    parser.add_argument("--minutes", type=float, help="stop after this long (default: 5, unless --graphs is given)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first graph (default: fresh)")
    parser.add_argument("--backends", default="cpu", help="cpu (the default), browser, or cpu,browser")
    parser.add_argument("--shrink", type=float, default=30, metavar="SECONDS", help="the most to spend on one fault")
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="the folder for the faults")
    return parser.parse_args()


def save(fault, folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{fault.result.outcome.name.lower()}_{fault.seed}.onnxtxt"
    path.write_text(fault.text(), "utf-8")
    np.savez(path.with_suffix(".npz"), **fault.case.points[fault.result.point or 0].feeds)
    return path


def main():
    args = arguments()
    backends = args.backends.split(",")
    deadline = time.monotonic() + 60 * (args.minutes or (np.inf if args.graphs else 5))
    print(f"From seed {args.seed}, on {' and '.join(backends)}.", flush=True)
    with campaign(backends, args.shrink) as running, contextlib.suppress(KeyboardInterrupt):
        if problem := running.worker.call(missing_backend, backends):
            sys.exit(problem)
        for seed in itertools.islice(itertools.count(args.seed), args.graphs):
            if fault := running.run(seed):
                print(f"{save(fault, args.output)}: {' '.join(fault.result.detail.split())[:200]}", flush=True)
            if time.monotonic() > deadline:
                break
    print(running.summary())
    return 1 if running.faults else 0


if __name__ == "__main__":
    sys.exit(main())
