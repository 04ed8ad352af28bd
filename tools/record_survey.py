"""Survey the catalogue and write data/survey.json. With names of entries, only those rows are made again.

Each finished model is cached, so a run that is stopped resumes. An export that is not on this machine keeps its row.
"""

import sys
import time
from pathlib import Path

import pandas as pd

import webnn_lab as wl

DATA = Path(__file__).resolve().parents[1] / "data"
DECODING = 10
"""This question builds a decoder twenty times, so it is put only to the tiny models."""


def main(names):
    catalogue = wl.read_catalogue(DATA / "models.json")
    recorded = wl.load_results(DATA / "survey.json")
    rows, attrs = {row["model"]: row for row in recorded.to_dict("records")}, recorded.attrs
    for name in names or catalogue:
        entry, begun = catalogue[name], time.perf_counter()
        if isinstance(entry.source, Path) and not entry.source.exists():
            print(f"{name} is not on this machine, and keeps its row. {entry.origin}")
            continue
        questions = [number for number in range(1, 15) if number != DECODING or entry.weights == "random"]
        survey = wl.survey([entry], questions=questions, progress=False).drop(columns="cached")
        rows[name], attrs = survey.to_dict("records")[0], survey.attrs
        print(f"{name}: {rows[name]['status']} in {time.perf_counter() - begun:.0f} s {rows[name]['note']}", flush=True)
    kept = [rows[name] for name in catalogue if name in rows]
    if any(row["status"] != "ok" for row in kept):
        sys.exit("data/survey.json is unchanged.")
    columns = dict.fromkeys(name for row in sorted(kept, key=len, reverse=True) for name in row)
    frame = pd.DataFrame(kept, columns=list(columns), dtype=object)
    frame = frame.where(frame.notna(), None).convert_dtypes()
    frame.attrs = attrs | {"sources": ["data/models.json"]}
    wl.save_results(frame, DATA / "survey.json")


if __name__ == "__main__":
    main(sys.argv[1:])
