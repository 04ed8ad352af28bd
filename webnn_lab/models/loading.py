"""Finds a model: in memory, on disk, among the bundled examples, or on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypeAlias, cast

import onnx
from google.protobuf.message import DecodeError

from webnn_lab.base.caps import MAX_SUBGRAPH_DEPTH
from webnn_lab.base.errors import FormatError, LabError, unknown_name
from webnn_lab.base.files import as_path, inside, read_file
from webnn_lab.base.wire import read_without_weights
from webnn_lab.models import examples
from webnn_lab.models.model import Model, stored_tensors
from webnn_lab.weights import Region

Source: TypeAlias = Model | onnx.ModelProto | bytes | str | os.PathLike[str]
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".ort", ".pb", ".webnn", ".json", ".tflite", ".safetensors")


def open_model(
    source: Source, file: str | None = None, *, revision: str | None = None, fallback: str | None = None
) -> Model:
    """The model that a source holds or names. `resolve.load` is the public form."""
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return Model(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_parse(bytes(source), "The data"))
    if not isinstance(source, str | os.PathLike):
        raise LabError(f"Cannot load a {type(source).__name__}: give a path, a Hub id, a ModelProto or bytes.")
    if file is not None and not isinstance(file, str | os.PathLike):
        raise LabError(f"file is the name of a file within a repository or a folder, not {file!r}.")
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        raise FormatError(f"{source} is a web address. Give a Hub id such as owner/name with file=, or download it.")
    path, file = as_path(source), file and Path(file).as_posix()
    if os.path.isdir(path):
        found = sorted(p.relative_to(path).as_posix() for p in path.rglob("*.onnx"))
        return _from_file(path / (file or _choose(found, path)))
    if isinstance(source, str) and not os.path.exists(path):
        if source in examples.EXAMPLES:
            return Model(examples.EXAMPLES[source](), source)
        if _HUB_ID.fullmatch(source) and not source.lower().endswith(_MODEL_SUFFIXES):
            try:
                return _from_hub(source, file, revision)
            except LabError as error:
                if fallback is None:
                    raise
                print(f"{error}\nGoing on with {fallback} instead.")
                return open_model(fallback)
        if re.fullmatch(r"\w+", source):
            raise FormatError(f"There is no file {source}. " + unknown_name("example", source, examples.EXAMPLES))
    return _from_file(path)


def _choose(files: list[str], where: object) -> str:
    if len(files) == 1:
        return files[0]
    for usual in ("onnx/model.onnx", "model.onnx"):
        if usual in files:
            return usual
    if not files:
        raise FormatError(f"{where} has no ONNX file. Export the model to ONNX, or find a repository that has.")
    raise FormatError(f"{where} has several ONNX files. Choose one with file=:\n  " + "\n  ".join(files[:60]))


def _from_hub(repository: str, file: str | None, revision: str | None) -> Model:
    from webnn_lab.models import hub

    file = file or _choose(hub.onnx_files(repository, revision), repository)
    path = hub.download(repository, file, revision)
    model = _from_file(path, repository if path.name == "model.onnx" else f"{repository}/{file}")
    tensors = stored_tensors(model.skeleton)
    for location in sorted({e.value for t in tensors for e in t.external_data if e.key == "location"}):
        beside = inside(path.parent, location).relative_to(path.parent)
        hub.download(repository, (Path(file).parent / beside).as_posix(), revision)
    return model


def _from_file(path: Path, name: str = "") -> Model:
    path = path.absolute()
    if path.suffix.lower() == ".onnxtxt":
        return Model(_parse_text(path), name or path.stem, path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"{path} is not an ordinary file. Save the model to one, or pass its bytes.")
    try:
        with path.open("rb") as file:
            stamp = Region.stamp_of(path) or (0, 0)
            _reject_other_formats(file.read(256), str(path))
            try:
                data, places = read_without_weights(file, stamp[0])
            except ValueError as error:
                raise FormatError(f"{path} is not a whole ONNX file: {error}. Download or export it again.") from None
    except OSError as error:
        raise FormatError(f"Cannot open {path}: {error.strerror}.") from None
    regions = {key: Region(path, offset, length, stamp) for key, (offset, length) in places.items()}
    return Model(_parse(data, str(path)), name or path.stem, path, regions)


def _parse_text(path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(read_file(path))
    except (onnx.parser.ParseError, DecodeError) as error:
        raise FormatError(f"{path} is not in ONNX's text syntax: {_decoded(error.args[0])[:1000]}") from None


def _decoded(message: str | bytes) -> str:
    return message.decode(errors="replace") if isinstance(message, bytes) else message


def _parse(data: bytes, where: str) -> onnx.ModelProto:
    _reject_other_formats(data[:256], where)
    try:
        return cast(onnx.ModelProto, onnx.ModelProto.FromString(data))
    except DecodeError:
        what = f"not a whole ONNX model, or nests subgraphs more than {MAX_SUBGRAPH_DEPTH} deep"
        raise FormatError(f"{where} is {what}. Download or export it again.") from None


def _reject_other_formats(head: bytes, where: str) -> None:
    start = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    for found, what in (
        (not head, "empty. Download or export it again"),
        (start.startswith(b"version https://git-lfs"), "a Git LFS pointer, not the model. Run `git lfs pull`"),
        (start.startswith((b"<!doctype", b"<html")), "an HTML page, not the model. Download the raw file"),
        (head[4:8] == b"ORTM", "in onnxruntime's .ort format. Use the .onnx file that it was made from"),
        (head[4:8] == b"TFL3", "a TFLite model. Convert it to ONNX first"),
        (head[5:9] == b"\0\0\0{", "a safetensors file, which has weights but no graph. Export the model to ONNX"),
        (head[:4] == b"PK\3\4", "a zip archive or a PyTorch checkpoint. Export the model to ONNX"),
        (start.startswith((b"webnn_graph", b"# webnn-lab")), "a WebNN graph. Open it with read_graph"),
    ):
        if found:
            raise FormatError(f"{where} is {what}.")
