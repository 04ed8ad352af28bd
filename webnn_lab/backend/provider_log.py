"""Runs onnxruntime-web's WebNN provider on a model in the browser, and reads what it decided from its log."""

from __future__ import annotations

import copy
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from webnn_lab.backend.browser_process import TURN, Browser, PageError, browser_with
from webnn_lab.backend.machine import cache_folder, scratch_errors
from webnn_lab.backend.ort_model import hand_over
from webnn_lab.base.errors import BackendError
from webnn_lab.models.model import Model
from webnn_lab.weights import byte_length

FILES = ("ort.all.min.mjs", "ort-wasm-simd-threaded.jsep.mjs", "ort-wasm-simd-threaded.jsep.wasm")
"""What is needed of the npm package's `dist` folder."""
_LINE = re.compile(r"\[[VIW]:onnxruntime:[^,]*, (?P<file>\w+)\.\w+:\d+ [^\]]*\] (?P<message>.*)")
_VERDICT = re.compile(r"Operator type: \[(.*?)\] index: \[\d+\] name: \[(.*)\] supported: \[([01])\]")
_SUMMARY = re.compile(r"partitions supported by WebNN: (\d+) number of nodes in the graph: (\d+) .* by WebNN: (\d+)")


class NodeSupport(NamedTuple):
    node: str
    op: str
    supported: bool
    reason: str
    """The provider's own words for why it does not take the node."""


class BuiltPartition(NamedTuple):
    """One WebNN graph that the provider built."""

    labels: list[str]
    input_bytes: dict[str, int]


class Offer(NamedTuple):
    """One graph that the provider was offered: the model's own, or a subgraph."""

    verdicts: list[NodeSupport]
    built: list[BuiltPartition]


class ProviderLog(NamedTuple):
    offers: list[Offer]
    versions: dict[str, str]


def general_reason(reason: str) -> str:
    """One of the provider's reasons without the name of the tensor, so that equal ones can be counted."""
    return re.sub(r"(?<=fixed shape): .*|(?<=shape) of \[.*\]", "", reason)


def package_folder() -> Path:
    return Path(os.environ.get("WEBNN_LAB_ORT_WEB") or cache_folder() / "onnxruntime-web").expanduser()


def package_files() -> list[Path]:
    files = [package_folder() / "dist" / name for name in FILES]
    for file in files:
        if not file.is_file():
            raise BackendError(
                f"onnxruntime-web was not found: there is no {file}. `make onnxruntime-web` fetches it, or set "
                "WEBNN_LAB_ORT_WEB to the npm package's folder, such as node_modules/onnxruntime-web."
            )
    return files


def _browser() -> Browser:
    """The shared browser with the package in its folder. One that has loaded another copy of it is closed."""
    files, browser = package_files(), browser_with("provider_log.js")
    mark = browser.folder / "onnxruntime-web.txt"
    if mark.exists() and mark.read_text("utf-8") != str(package_folder()):
        browser.close()
        return _browser()
    if not mark.exists():
        for file in files:
            shutil.copy(file, browser.folder)
        mark.write_text(str(package_folder()), "utf-8")
    return browser


def _with_node_names(model: Model) -> Model:
    """The log and the labels know a node only by its name."""
    twin = Model(copy.deepcopy(model.skeleton), model.name, model.path, model.regions)
    for node in twin.body.walk():
        node.proto.name = node.name
    return twin


def _offers(lines: Sequence[str], graphs: Sequence[Mapping[str, Any]]) -> Iterator[Offer]:
    built = [
        BuiltPartition(graph["labels"], {x["name"]: byte_length(x["dataType"], x["shape"]) for x in graph["inputs"]})
        for graph in graphs
    ]
    verdicts: list[NodeSupport] = []
    reasons: list[str] = []
    for line in filter(None, map(_LINE.search, lines)):
        if verdict := _VERDICT.search(line["message"]):
            supported = verdict[3] == "1"
            reason = "" if supported else next(iter(reasons), "the provider gives no reason")
            verdicts.append(NodeSupport(verdict[2], verdict[1], supported, reason))
            reasons = []
        elif summary := _SUMMARY.search(line["message"]):
            partitions, nodes, supported_nodes = map(int, summary.groups())
            if (nodes, supported_nodes) != (len(verdicts), sum(each.supported for each in verdicts)):
                raise BackendError(f"The log of onnxruntime-web does not add up to its own summary: {summary[0]}.")
            if partitions > len(built):
                raise BackendError(f"onnxruntime-web built fewer WebNN graphs than it logged: {summary[0]}.")
            yield Offer(verdicts, built[:partitions])
            verdicts, built = [], built[partitions:]
        elif line["file"] == "helper" or line["file"].endswith("_builder"):
            reasons.append(line["message"].strip())


def provider_log(model: Model, overrides: Mapping[str, int]) -> ProviderLog:
    """Create a session, with these free dimension overrides. Nothing is run."""
    with TURN, scratch_errors():
        browser = _browser()
        file, weights = browser.folder / "model.onnx", browser.folder / "weights"
        try:
            source = hand_over(_with_node_names(model), (), browser.folder).source
            small = isinstance(source, bytes)
            if isinstance(source, bytes):
                file.write_bytes(source)
            request = {"model": file.name, "weights": None if small else weights.name, "overrides": overrides}
            # Compiling the runtime takes seconds, so its worker is kept. But WebAssembly never gives memory back.
            answer = browser.call_in_worker("sessionLog", "provider_log.js", request, keep=small)
        except PageError as error:
            reason = error.reason.removeprefix("Error: ")
            raise BackendError(f"onnxruntime-web cannot create a session for {model.name}: {reason}") from None
        finally:
            file.unlink(missing_ok=True)
            weights.unlink(missing_ok=True)
    if not (offers := list(_offers(answer["lines"], answer["graphs"]))):
        raise BackendError(
            f"onnxruntime-web {answer['version']} offered no node of {model.name} to its WebNN provider."
        )
    return ProviderLog(offers, {"onnxruntime-web": answer["version"], "Chromium": browser.version})
