"""The operator table against the specification, and the conformance vectors of web-platform-tests."""

import re

import pytest
from conformance import failure
from support import shared, shared_json

from webnn_lab.webnn.operators import DATA_TYPES, MAX_RANK, OPERATORS, PACKED_TYPES

# Each exception: a pattern for the vector's name, and one for the failure.
EVERYWHERE = {
    "the scale's rank is below the input's, which the specification forbids": (
        "uantizeLinear.*uint4",
        "scale must have the input's rank",
    ),
    "onnxruntime and Chromium both miss the vector's value, by the same amount": (
        "l2Pool2d.*(roundingType=ceil|ignores options.roundingType=floor)",
        "wrong",
    ),
}
EXCEPTIONS = {
    "cpu": {
        "rounding leaves it 38 units off where 24 are allowed": (
            r"batchNormalization options.axis=0 \+ gelu",
            "wrong",
        )
    },
    "browser": {
        "on some processors, rounding leaves it 56 units off where 24 are allowed": (
            r"batchNormalization options.axis=0 \+ gelu",
            r"off by \d\d ULP",
        ),
        "Chromium lacks the type for this operator": ("", "Unsupported data type|is not a valid enum value"),
        "Chromium refuses the call at build()": (
            "convTranspose2d|edge|Pool2d.*dilations|[sS]catter ?[eE]lements|gatherElements",
            "NotSupportedError",
        ),
        "Chromium's averagePool2d counts the padding": (
            "averagePool2d.*(padding|roundingType|dilations with|outputSizes)",
            "wrong",
        ),
    },
}


@pytest.mark.long
def test_vectors(backend):
    files = sorted(shared("conformance").glob("*.json"))
    vectors = [vector for file in files for vector in shared_json(f"conformance/{file.name}")["tests"]]
    failures = [(vector["name"], why) for vector in vectors if (why := failure(vector, backend))]
    print(backend, len(vectors) - len(failures), "of", len(vectors))
    known = (EVERYWHERE | EXCEPTIONS[backend]).values()
    assert [
        (name, why) for name, why in failures if not any(re.search(a, name) and re.search(b, why) for a, b in known)
    ] == []
    assert len(failures) <= (0.01 if backend == "cpu" else 0.025) * len(vectors)


def test_the_table_has_the_specifications_operators():
    ours = {name for name, operator in OPERATORS.items() if not operator.proposal} - {"constant"}
    assert ours == set(shared_json("reference/webnn-operators.json")["operators"]) and len(ours) == 95
    assert sum(operator.proposal for operator in OPERATORS.values()) == 14


@pytest.mark.parametrize("name", [name for name, op in OPERATORS.items() if not op.proposal and name != "constant"])
def test_signature_types_and_ranks(name):
    reference = shared_json("reference/webnn-operators.json")
    spec, operator = reference["operators"][name], OPERATORS[name]
    assert [p.name for p in operator.required] == [p["name"] for p in spec["parameters"]]
    options = {key: option.get("default") for key, option in spec["options"].items() if key != "label"}
    ours = {p.name: p.default for p in operator.parameters.values() if not p.required}
    assert {key: str(value).lower() if isinstance(value, bool) else value for key, value in ours.items()} == {
        key: str(value).lower() if isinstance(value, bool) else value for key, value in options.items()
    }
    assert operator.returns_list == (spec["returns"] != "MLOperand")
    for key, entry in ({p["name"]: p for p in spec["parameters"]} | spec["options"]).items():
        if key != "label":
            p, kind = operator.parameters[key], entry["type"].removeprefix("sequence<").removesuffix(">")
            assert (p.many, p.kind == "operand") == ("sequence" in entry["type"], kind == "MLOperand")
            assert kind not in reference["enums"] or set(p.choices) - set(PACKED_TYPES) == set(reference["enums"][kind])
    for key, limits in spec["tensorLimits"].items():
        if (p := operator.parameters.get(key.split("'")[0])) is not None:
            types, ranks = limits["allowedDataTypes"], limits["allowedRanks"]
            if types.startswith("same as"):
                assert p.like == types.split()[-1]
            else:
                assert set(p.types) - set(PACKED_TYPES) == set(DATA_TYPES if types == "any" else types.split(", "))
            if not ranks.startswith("same as"):
                ends = ranks.replace("N", str(MAX_RANK)).split(" to ")
                assert p.ranks == (0 if ranks == "N" else int(ends[0]), int(ends[-1]))
