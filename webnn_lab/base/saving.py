"""Saving files. A save replaces only files of the kind that it writes, and never leaves half a result."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from webnn_lab.base.errors import FormatError
from webnn_lab.base.files import decode_text, head_of, is_text, read_json
from webnn_lab.base.onnx_files import is_model

_FORMATS = """
    bin ckpt csv data engine gguf gz h5 htm html ipynb jpeg jpg js json keras md mjs mlmodel mlpackage npy npz onnx
    onnx_data onnxjson onnxtxt ort pb pbtxt pdf pkl png pt pth py safetensors svg tar textproto tflite toml ts tsv wasm
    webnn weights xlsx xml yaml yml zip
"""
FORMAT_SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
"""Each of these promises a format, so a save that writes another format refuses it."""
_DATA_SUFFIXES = ("", ".bin", ".dat", ".data", ".onnx_data", ".pb", ".raw", ".weight", ".weights")
_UNKNOWN = "another kind of file (it could be a checkpoint, or the external data of an ONNX model)"
_LEFTOVER = re.compile(r"\.(?P<key>[0-9a-f]{8})-(?:(?P<pid>\d{1,9})-[0-9a-f]{8}|\d+)\.(?P<role>new|old)")
"""A draft or a backup. Earlier releases put no process id in its name."""


class FileKind(NamedTuple):
    """A kind of file: its name in messages, and a test for whether an existing file is one."""

    name: str
    matches: Callable[[Path], bool]


def _format_field(path: Path) -> object:
    with contextlib.suppress(FormatError):
        if _starts_with(path, "{") and isinstance(document := read_json(path), dict):
            return document.get("format")
    return None


def _starts_with(path: Path, start: str) -> bool:
    """Whether this is the first text of the file after any comments."""
    lines = map(str.strip, decode_text(head_of(path), path, errors="replace").split("\n"))
    return next((line for line in lines if line[:1] not in ("", "#", "/")), "").startswith(start)


def json_kind(name: str, format_field: str) -> FileKind:
    return FileKind(name, lambda path: _format_field(path) == format_field)


def marked_kind(name: str, mark: bytes) -> FileKind:
    """Files whose start matches this regular expression."""
    return FileKind(name, lambda path: bool(re.match(mark, head_of(path))))


def _is_document(path: Path) -> bool:
    head = head_of(path)
    if path.suffix.lower() in _DATA_SUFFIXES and b"\n" not in head:  # the bytes of a tensor may happen to be letters
        return False
    return is_text(head) and not any(kind.matches(path) for kind in _MODEL_PARTS)


GRAPH = FileKind("a WebNN graph", lambda p: _starts_with(p, "webnn_graph") or _format_field(p) == "webnn-graph-json")
WEIGHTS = marked_kind("the weights file of a WebNN graph", b"WGWT")
MANIFEST = json_kind("the manifest of a WebNN graph's weights", "wg-weights-manifest")
PIPELINE = json_kind("the index of a pipeline", "webnn-lab-pipeline")
DOCUMENT = FileKind("text that is no model", _is_document)
"""A report, a page, a script or a table, at a path that the user gave."""
_MODEL_PARTS = (FileKind("an ONNX model", is_model), GRAPH, WEIGHTS, MANIFEST, PIPELINE)


class File(NamedTuple):
    """What to write, as text or as a function that writes it, and the kind of file that it may replace."""

    content: str | Callable[[BinaryIO], object]
    kind: FileKind = DOCUMENT


Files: TypeAlias = dict[Path, File]


def check_writable(target: Path, kind: FileKind = DOCUMENT) -> None:
    """Raise unless the path is free, or holds an empty file or one of this kind. Call it early before long work."""
    real = Path(os.path.realpath(target))
    if not os.path.lexists(real):
        return
    if not os.path.isfile(real):
        raise FormatError(f"Cannot write {target}: it is {'a folder' if real.is_dir() else 'not an ordinary file'}.")
    if os.path.getsize(real) and not kind.matches(real):
        found = next((part.name for part in _MODEL_PARTS if part.matches(real)), _UNKNOWN)
        raise FormatError(
            f"Cannot write {target}: it is {found}, and this save replaces only {kind.name} there. "
            "Choose another path, or move that file away. No file was changed."
        )


def write_text(path: Path, text: str) -> Path:
    """Save a report, a page, a script or a table."""
    write_together({path: File(text)})
    return path


def write_together(files: Mapping[Path, File], obsolete: Collection[Path] = ()) -> None:
    """Replace several files, and remove the `obsolete` ones. If anything fails, the earlier files stay as they were.

    The contents are made in the order given. A file comes after the sidecars that it names.
    """
    for target, file in files.items():
        check_writable(target, file.kind)
    contents = {Path(os.path.realpath(target)): file.content for target, file in files.items()}
    if len(contents) < len(files):
        raise FormatError(f"Cannot write {', '.join(map(str, files))}: two of these paths lead to the same file.")
    paths = [*[path for path in obsolete if path not in contents], *contents]
    tag = f"{os.getpid()}-{secrets.token_hex(4)}"
    drafts = {path: path.with_name(f".{_key(path)}-{tag}.new") for path in contents}
    backups = {path: path.with_name(f".{_key(path)}-{tag}.old") for path in paths}
    touched: list[Path] = []
    path = None
    try:
        for path, content in contents.items():
            _write_draft(drafts[path], content, path)
        # Every old file leaves before a new one comes, so that a process killed here never leaves a mix of two saves.
        if len(paths) > 1:
            for path in paths:
                touched.append(path)
                if os.path.lexists(path):
                    os.replace(path, backups[path])
        for path in reversed(drafts):
            os.replace(drafts[path], path)
    except BaseException as error:
        for done in touched:
            if done in drafts and not drafts[done].exists():
                done.unlink(missing_ok=True)
        for done in reversed(touched):
            if os.path.lexists(backups[done]):
                os.replace(backups[done], done)
        if isinstance(error, OSError):
            raise FormatError(f"Cannot write {path}: {error.strerror or error}. No file was changed.") from None
        raise
    finally:
        _remove(drafts.values())
    _remove([*backups.values(), *_abandoned(paths)])


def _write_draft(draft: Path, content: str | Callable[[BinaryIO], object], target: Path) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as file:
        if target.exists():
            shutil.copymode(target, draft)
        if isinstance(content, str):
            file.write(content.encode(errors="backslashreplace"))
        else:
            content(file)


def _key(path: Path) -> str:
    """A short stand-in for the file's name, which may already be as long as a name can be."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]


def _abandoned(saved: Collection[Path]) -> list[Path]:
    """What killed saves left beside these files. A backup may be the only copy, so it stays until its file is saved."""
    found = []
    for folder in {path.parent for path in saved}:
        keys = {_key(path) for path in saved if path.parent == folder}
        for path in folder.glob(".*"):
            name = _LEFTOVER.fullmatch(path.name)
            if name and (name["role"] == "new" or name["key"] in keys) and not _is_running(name["pid"]):
                found.append(path)
    return found


def _is_running(pid: str | None) -> bool:
    if pid is None or os.name == "nt":  # on Windows any signal ends a process, and an open draft cannot be removed
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
