"""`survey`: the figures for the proposal's open questions, over many models."""

from __future__ import annotations

import concurrent.futures as futures
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import pandas as pd

from webnn_lab.analysis.opening import identity
from webnn_lab.backend.machine import cache_folder, processor, versions
from webnn_lab.backend.results import stamp
from webnn_lab.base.errors import FormatError, LabError
from webnn_lab.base.files import PathLike, as_path, read_json
from webnn_lab.base.saving import write_text
from webnn_lab.base.text import progress_bar
from webnn_lab.evidence.model_analysis import EXPLAINER, OPTIMIZED, Figures
from webnn_lab.evidence.questions import QUESTIONS, Study
from webnn_lab.inference.resolve import Entry, ModelLike
from webnn_lab.inference.shapes import Shapes

_HEAD = ["model", "status", "note", "sha256", "weights", "nodes", "converts", "converts_for_proposal"]
_TAIL = ["processor", "cached", "dims", "architecture", "not_examined", "not_optimized"]


def _why(error: BaseException) -> str:
    return str(error) if isinstance(error, LabError) else repr(error)


def _identify(entry: Entry) -> Figures:
    """The model's name and hash, and as `content` all that its figures depend on."""
    model = entry.load()
    layers = [(entry.dims, entry.values)]
    if isinstance(entry.source, Shapes):
        layers.append((entry.source.dims, entry.source.pinned_values))
    given = [(dims, {name: np.asarray(x).tolist() for name, x in (values or {}).items()}) for dims, values in layers]
    content = repr((model.sha256, model.replaced_inputs, given, entry.sizes))
    return {"name": model.name, "sha256": model.sha256, "content": content}


def _on_optimized(study: Study, number: int) -> Figures:
    function = QUESTIONS[number].on_optimized
    if function is None:
        return {}
    if isinstance(study.optimized, LabError):
        return {"not_optimized": str(study.optimized)}
    return {f"q{number}_{OPTIMIZED}{name}": value for name, value in function(study.optimized).items()}


def _measure(entry: Entry, questions: list[int]) -> Figures:
    """The figures for one model. A question that fails leaves its figures unknown, and a note."""
    study = Study(entry.infer(), entry.sizes)
    row: Figures = {
        "dims": identity(study.whole)["dims"],
        "nodes": sum(study.whole.model.operators.values()),
        "converts": study.graph("spec") is not None,
        "converts_for_proposal": study.graph() is not None,
        "mismatches": study.mismatch_groups(),
        "not_examined": len(study.findings("spec").left_out),
        "processor": processor(),
    }
    notes = []
    for number in questions:
        try:
            row |= {f"q{number}_{name}": value for name, value in QUESTIONS[number].function(study).items()}
            row |= _on_optimized(study, number)
        except Exception as error:  # the other questions still have answers
            notes.append(f"Question {number}: {_why(error)}")
    row |= {"status": "partial" if notes else "ok", "note": "\n".join(notes)}
    plain: Figures = json.loads(
        json.dumps(row, default=np.generic.item)
    )  # the same whether it comes from the cache or not
    return plain


@functools.cache
def _fingerprint() -> str:
    """Changes with our code and with the runtimes, so that a corrected figure is never read from the cache."""
    digest, package = hashlib.sha256(repr(versions()).encode()), Path(__file__).parents[1]
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".toml", ".json") and path.parent.name != "display":
            digest.update(path.read_bytes())
    return digest.hexdigest()


class _Cache:
    def __init__(self, folder: Path | None, questions: list[int]) -> None:
        self.folder, self.questions = folder, questions

    def path(self, content: str) -> Path | None:
        key = repr((content, self.questions, _fingerprint()))
        return self.folder and self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.json"

    def read(self, content: str) -> Figures | None:
        with contextlib.suppress(FormatError):  # absent or damaged: it is computed again
            row = (path := self.path(content)) and read_json(path)
            return row if isinstance(row, dict) and row.get("status") == "ok" else None
        return None

    def write(self, content: str, row: Figures) -> None:
        if row["status"] == "ok" and (path := self.path(content)):
            try:
                write_text(path, json.dumps(row))
            except FormatError as error:  # the figures are not lost over this
                warnings.warn(f"A rerun of the survey cannot resume. {error}", stacklevel=1)


class _InProcess(futures.Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        try:
            future.set_result(function(*args, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def _entry(model: ModelLike, name: str = "") -> Entry:
    entry = model if isinstance(model, Entry) else Entry(model)
    return dataclasses.replace(entry, name=name or entry.name)


def entries_of(models: ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike]) -> list[Entry]:
    if isinstance(models, str | bytes | onnx.ModelProto | Shapes) or not isinstance(models, Iterable):
        return [_entry(models)]
    if isinstance(models, Mapping):
        named = cast(Mapping[str, ModelLike], models)
        return [_entry(model, str(name)) for name, model in named.items()]
    return [_entry(model) for model in models]


def _source(entry: Entry, row: Figures) -> str:
    """How a command would name the model, without the folders of this machine."""
    source = entry.source
    if isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isabs(source)):
        return Path(source).name
    return "/".join(filter(None, [source, entry.file])) if isinstance(source, str) else str(row["model"])


def _chosen(questions: Iterable[int] | None) -> list[int]:
    if questions is None:
        return sorted(QUESTIONS)
    asked = set(questions) if isinstance(questions, Iterable) else {questions}
    for number in asked - QUESTIONS.keys():
        raise LabError(f"There is no question {number!r}. They are numbered 1 to {len(QUESTIONS)}.")
    return [number for number in sorted(QUESTIONS) if number in asked]


def _cache_folder(cache: PathLike | bool | None) -> Path | None:
    if cache is True:
        return cache_folder() / "survey"
    return as_path(cache) if cache else None


class _Run:
    """Two tasks for each model. One finds its hash; the other is only needed if the cache lacks that."""

    def __init__(
        self, entries: list[Entry], executor: futures.Executor, cache: _Cache, advance: Callable[[], object]
    ) -> None:
        self.entries, self.executor, self.cache, self.advance = entries, executor, cache, advance
        self.rows: list[Figures] = [
            {"model": entry.label, "weights": entry.weights or None, "architecture": entry.architecture or None}
            for entry in entries
        ]
        self.pending: dict[futures.Future[Figures], int] = {}

    def start(self, index: int, task: Callable[..., Figures], *args: object) -> None:
        try:
            self.pending[self.executor.submit(task, self.entries[index], *args)] = index
        except futures.BrokenExecutor as error:
            self.finish(index, {"status": "failed", "note": _why(error)})

    def finish(self, index: int, figures: Figures) -> None:
        self.rows[index] |= figures
        self.advance()

    def collect(self, timeout: float | None) -> None:
        """Take in what is done. With a timeout of None, until nothing is pending."""
        while done := futures.wait(self.pending, timeout, futures.FIRST_COMPLETED).done:
            for future in done:
                self.receive(self.pending.pop(future), future)

    def receive(self, index: int, future: futures.Future[Figures]) -> None:
        entry, row = self.entries[index], self.rows[index]
        try:
            result = future.result()
        except (Exception, futures.CancelledError) as error:  # also a worker that died
            return self.finish(index, {"status": "failed", "note": _why(error)})
        if "sha256" in row:
            self.cache.write(row["content"], result)
            return self.finish(index, result | {"cached": False})
        row |= {"model": entry.name or result["name"], "sha256": result["sha256"], "content": result["content"]}
        if cached := self.cache.read(row["content"]):
            return self.finish(index, cached | {"cached": True})
        self.start(index, _measure, self.cache.questions)


def survey(
    models: ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike],
    *,
    executor: futures.Executor | None = None,
    cache: PathLike | bool | None = True,
    questions: Iterable[int] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Compute, for many models, the figures for 14 questions about the dynamic shape proposal.

    Parameters
    ----------
    models : model, list of models, or dict from name to model
        Each is anything that `infer` takes. An `Entry` also gives a model's dims, values and typical sizes.
    executor : Executor or Client, optional
        Any executor from `concurrent.futures`, or a Dask client. Its workers must be able to load the models.
    cache : path or bool
        The folder in which each finished model is stored under its content's hash, so that a rerun resumes. True is the
        user's cache folder, and False stores nothing.
    questions : list of int, optional
        The numbers of the questions to answer. The default is all.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each model. A column such as `q3_always` belongs to question 3; `answer` and `details` pick those out,
        and `finding` sums them up. `status` is "ok", "partial" if a question failed, or "failed", with the reason in
        `note`. Where onnxruntime cannot optimise a model, `not_optimized` says why, and the figures for that graph are
        unknown.

    Examples
    --------
    >>> wl.survey(["tiny_unet", "absent.onnx"], questions=[3], cache=False, progress=False).status.tolist()
    ['ok', 'failed']
    """
    chosen, folder = _chosen(questions), _cache_folder(cache)
    executor = getattr(executor, "get_executor", lambda: executor)() or _InProcess()
    if not hasattr(executor, "submit"):
        raise LabError(f"executor must be one from concurrent.futures or a Dask client, not {executor!r}.")
    entries = entries_of(models)
    with progress_bar(len(entries), "survey", "model", progress) as advance:
        run = _Run(entries, executor, _Cache(folder, chosen), advance)
        try:
            for index in range(len(entries)):
                run.start(index, _identify)
                run.collect(0)
            run.collect(None)
        finally:
            for future in run.pending:
                future.cancel()
    found = dict.fromkeys(name for row in sorted(run.rows, key=len, reverse=True) for name in row)
    figures = [name for number in chosen for name in found if name.startswith(f"q{number}_")]
    frame = pd.DataFrame(run.rows, columns=[*_HEAD, *figures, "mismatches", *_TAIL], dtype=object)
    frame = frame.where(frame.notna(), None).convert_dtypes()
    stamp(frame, None, explainer=EXPLAINER, sources=[_source(entry, row) for entry, row in zip(entries, run.rows)])
    return frame
