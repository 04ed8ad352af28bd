"""Writes the package's vectors.json from the cases in vector_cases/. Run it after changing one: `make vectors`."""

import json
from pathlib import Path

from vector_cases.operator_cases import operator_cases
from vector_cases.validation_cases import validation_cases


def vectors_text() -> str:
    """A JSON list with one vector a line, so that a diff shows which have changed."""
    lines = [json.dumps(case.vector, separators=(",", ":")) for case in (*operator_cases(), *validation_cases())]
    return "[\n" + ",\n".join(lines) + "\n]\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "webnn_lab/proposal/vectors/vectors.json").write_text(vectors_text(), "utf-8")
