"""Builds and judges the WebNN conformance vectors of web-platform-tests."""

import numpy as np

import webnn_lab as wl
from webnn_lab.weights import numpy_type


def number(value):
    return (
        (int(value[:-1]) if value[-1] == "n" and value != "NaN" else float(value)) if isinstance(value, str) else value
    )


def array(entry):
    dtype, shape, data = numpy_type(entry["descriptor"]["dataType"]), entry["descriptor"]["shape"], entry["data"]
    with np.errstate(over="ignore"):
        if not isinstance(data, list):
            return np.full(shape, number(data), dtype)
        return np.array([number(value) for value in data]).astype(dtype)[: int(np.prod(shape))].reshape(shape)


def build(vector):
    """The graph and its feeds."""
    b, operands, feeds = wl.Builder(), {}, {}
    for name, entry in vector["graph"]["inputs"].items():
        if entry.get("constant"):
            operands[name] = b.constant(array(entry))
        else:
            operands[name], feeds[name] = b.input(name, entry["descriptor"]), array(entry)

    def resolve(key, value):
        if isinstance(value, list | dict):
            return (
                [resolve(key, v) for v in value]
                if isinstance(value, list)
                else {k: resolve(k, v) for k, v in value.items()}
            )
        if key in ("minValue", "maxValue", "value"):
            return number(value)
        return operands.get(value, value) if isinstance(value, str) else value

    for call in vector["graph"]["operators"]:
        result = getattr(b, call["name"])(
            *[resolve(*item) for argument in call["arguments"] if argument for item in argument.items()]
        )
        operands.update(
            zip(call["outputs"], result) if isinstance(call["outputs"], list) else [(call["outputs"], result)]
        )
    return b.build({name: operands[name] for name in vector["graph"]["expectedOutputs"]}), feeds


def ulps(values):
    """Floats as integers that are one apart for neighbours."""
    bits = np.abs(values).view(f"u{values.itemsize}").astype(np.int64)
    return np.where(values < 0, -bits, bits)


def failure(vector, backend):
    """None if the vector passes, else why not."""
    try:
        graph, feeds = build(vector)
        outputs = wl.run(graph, feeds, backend)
    except wl.LabError as error:
        return str(error)
    metric, tolerance = vector["tolerance"]["metricType"], vector["tolerance"]["value"]
    for name, entry in vector["graph"]["expectedOutputs"].items():
        ours, want = outputs[name], array(entry)
        if (ours.shape, ours.dtype) != (want.shape, want.dtype):
            return f"wrong: {ours.dtype}{ours.shape}"
        differs = ~((ours == want) | ((ours != ours) & (want != want)))
        a, b = (
            ulps(x[differs]) if metric == "ULP" and x.dtype.kind == "f" else x[differs].astype(float)
            for x in (ours, want)
        )
        if not (np.abs(a - b) <= tolerance).all():
            return f"wrong: off by {np.abs(a - b).max():g} {metric}, where {tolerance:g} is allowed"
    return None
