"""`webnn-lab gpu`: parity, latency, partitions and decoding on every GPU back end of this machine, in one file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import huggingface_hub
import pandas as pd

from webnn_lab.backend.browser import is_browser
from webnn_lab.backend.latency import sweep
from webnn_lab.backend.parity import compare
from webnn_lab.backend.results import save_results, stamp
from webnn_lab.backend.running import probe
from webnn_lab.base.errors import BackendError, LabError, at_least
from webnn_lab.decoding.decode import decode
from webnn_lab.evidence.partitions import partition_cost
from webnn_lab.inference.resolve import infer, load
from webnn_lab.inference.shapes import Shapes

GPU_BACKENDS = ("cuda", "webgpu", "browser:gpu")
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
Kind: TypeAlias = Literal["parity", "latency", "partitions", "decoding"]
_LEADING = ["measurement", "model", "batch_size", "sequence_length", "backend"]
_LENGTHS = (16, 128, 512)


class _Measurement(NamedTuple):
    kind: Kind
    shapes: Shapes
    backend: str
    take: Callable[[], pd.DataFrame]


def _working(backends: Sequence[str], say: Callable[[str], None]) -> list[str]:
    found = []
    for backend in backends:
        try:
            place = probe(backend)
        except BackendError as error:
            say(f"{backend} is left out. {error}")
        else:
            say(f"{backend} runs on: {place.device}")
            found.append(backend)
    if not found:
        raise BackendError("No GPU back end works here.")
    return found


def _encoders(download: bool, say: Callable[[str], None]) -> list[Shapes]:
    models = [load("tiny_transformer")]
    cached = huggingface_hub.try_to_load_from_cache(*MINILM)
    if download:
        models.append(load(*MINILM))
    elif isinstance(cached, str):
        models.append(load(cached).renamed(MINILM[0]))
    else:
        say("MiniLM is not in the Hub's cache, so it is left out. --download fetches it (90 MB).")
    return [infer(model) for model in models]


def _measurements(encoders: list[Shapes], backends: list[str], repeats: int) -> Iterator[_Measurement]:
    contenders, sizes = list(dict.fromkeys(["cpu", *backends])), {"batch_size": [2], "sequence_length": [1, 37]}
    for shapes in encoders:
        for backend in backends:
            yield _Measurement("parity", shapes, backend, partial(compare, shapes, sizes=sizes, backends=backend))
        for length in _LENGTHS:
            point = {"batch_size": 1, "sequence_length": length}
            take = partial(sweep, shapes, sizes=point, backends=contenders, repeats=repeats, progress=False)
            yield _Measurement("latency", shapes, ", ".join(contenders), take)
        for backend in backends:
            if not is_browser(backend):
                point = {"batch_size": 1, "sequence_length": 128}
                take = partial(partition_cost, shapes, point, backend=backend, repeats=repeats)
                yield _Measurement("partitions", shapes, backend, take)
    decoder = infer("tiny_decoder")
    for backend in backends:
        yield _Measurement("decoding", decoder, backend, partial(decode, decoder, backends=backend))


def _rows(measurement: _Measurement) -> pd.DataFrame:
    """One that fails is a row with its reason."""
    try:
        frame = pd.DataFrame(measured := measurement.take())
        if measured.attrs.get("interrupted"):  # a sweep swallows the interrupt
            raise KeyboardInterrupt
    except LabError as error:
        frame = pd.DataFrame([{"backend": measurement.backend, "status": "failed", "note": str(error)}])
    if "status" not in frame:
        frame["status"] = "ok"
    model = measurement.shapes.model
    return frame.assign(measurement=measurement.kind, model=model.name, sha256=model.sha256)


def measure_gpus(
    path: Path, backends: Sequence[str], *, repeats: int, download: bool, say: Callable[[str], None]
) -> pd.DataFrame:
    """Take each measurement on those `backends` that work. The file is written after each, so a crash loses one."""
    at_least(1, repeats=repeats)
    working = _working(backends, say)
    frames, results = [], pd.DataFrame()
    for measurement in _measurements(_encoders(download, say), working, repeats):
        frames.append(_rows(measurement))
        joined = pd.concat(frames, ignore_index=True)
        results = joined.reindex(columns=list(dict.fromkeys([*_LEADING, *joined.columns])))
        results = results.astype({"batch_size": "Int64", "sequence_length": "Int64"})
        stamp(results, None, tf32=False)
        save_results(results, path)
        failed = " failed" if (frames[-1]["status"] != "ok").any() else ""
        say(f"{measurement.kind} of {measurement.shapes.model.name} on {measurement.backend}{failed}")
    return results


def _markdown(table: pd.DataFrame) -> str:
    def shown(cell: object) -> str:
        return f"{cell:.4g}" if type(cell) is float else " ".join(str(cell).replace("|", r"\|").split())

    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    rows = [list(table.columns), ["---"] * table.shape[1], *cells]
    return "\n".join(f"| {' | '.join(map(shown, row))} |" for row in rows)


def summary(results: pd.DataFrame) -> str:
    """Markdown to post beside the file."""
    hardware, versions = results.attrs["hardware"], results.attrs["versions"]
    parts = [
        f"{hardware['processor']}, {hardware['cores']} cores, {hardware['system']}; "
        + ", ".join(f"{name} {version}" for name, version in versions.items())
    ]
    tables = {
        "parity": ["model", "sizes", "backend", "subject", "relative_error", "verdict"],
        "latency": ["model", "sequence_length", "backend", "variant", "median_ms", "spread_ms", "transfer_ms"],
        "partitions": ["model", "backend", "variant", "partitions", "median_ms"],
        "decoding": ["model", "backend", "strategy", "tokens_per_second", "same_tokens"],
    }
    good = results[results["status"] == "ok"]
    if not good.empty:
        parts.append(_markdown(good[["backend", "provider", "device", "software_adapter"]].drop_duplicates()))
    for kind, rows in good.groupby("measurement", sort=False):
        parts += [f"**{str(kind).capitalize()}**", _markdown(rows[tables[str(kind)]])]
    if not (failed := results[results["status"] != "ok"]).empty:
        parts += ["**Failed**", _markdown(failed[["measurement", "model", "backend", "note"]].drop_duplicates())]
    return "\n\n".join(parts)
