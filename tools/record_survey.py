"""Survey the catalogue afresh, one model at a time so that the timings are undisturbed, and write data/survey.json."""

import sys
from pathlib import Path

import webnn_lab as wl

DATA = Path(__file__).resolve().parents[1] / "data"

survey = wl.survey(wl.read_catalogue(DATA / "models.json"), cache=False)
for row in survey[survey["status"] != "ok"].itertuples():
    print(f"{row.model}: {row.note}")
if (survey["status"] != "ok").any():
    sys.exit("data/survey.json is unchanged.")
wl.save_results(survey.drop(columns="cached"), DATA / "survey.json")
