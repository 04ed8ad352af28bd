"""Paths that users give or files name, text as editors save it, and writing that never leaves half a result."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, TypeAlias

from webnn_lab.base.caps import MAX_TEXT_BYTES
from webnn_lab.base.errors import FormatError
from webnn_lab.base.onnx_files import is_model, model_using
from webnn_lab.base.text import decode_text

PathLike: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = str | Callable[[BinaryIO], object]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise FormatError(f"{path!r} is not the path of a file.")
    return Path(os.path.expanduser(path)).absolute()


def inside(folder: Path, location: str) -> Path:
    """A file that a model refers to. It cannot leave the folder, except by the Hub cache's own links."""
    windows = PureWindowsPath(location)
    if location and "\0" not in location and not windows.anchor and ".." not in windows.parts:
        path = folder.joinpath(*windows.parts)
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(os.path.realpath(root)) for root in [folder, *_hub_stores(folder)]):
            return path
    raise FormatError(f"The data file {location!r} is outside the model's folder {folder}. Copy it into the folder.")


def _hub_stores(folder: Path) -> list[Path]:
    """Where huggingface_hub keeps the contents of `<cache>/<repository>/snapshots/<commit>/...`.

    That is `<repository>/blobs`, whose entries may link on to `<cache>/blobs`, which all repositories share
    (its utils/_shared_blobs.py). Neither folder is itself a link.
    """
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    caches = [repository.parent for repository in repositories if repository.name.startswith("models--")]
    return [owner / "blobs" for owner in [*repositories, *caches] if not os.path.islink(owner / "blobs")]


def read_file(path: Path) -> str:
    try:
        if path.is_char_device() or path.stat().st_size > MAX_TEXT_BYTES:
            raise FormatError(f"{path} is not a text file of at most {MAX_TEXT_BYTES >> 30} GiB. Check the path.")
        return decode_text(path.read_bytes(), path)
    except OSError as error:
        raise FormatError(f"Cannot open {path}: {error.strerror}.") from None


def check_writable(target: Path) -> None:
    """Raise if a file must not be replaced. Call it before long work whose result goes there."""
    if os.path.isdir(target):
        raise FormatError(f"Cannot write {target}: it is a folder.")
    if not os.path.isfile(target):
        return
    advice = "Choose another path. No file was changed."
    if is_model(target):
        raise FormatError(f"Cannot write {target}: it is an ONNX model, which would be lost. {advice}")
    if model := model_using(target):
        raise FormatError(f"Cannot write {target}: it holds the external data of the ONNX model {model}. {advice}")


def write_together(files: Mapping[Path, Content]) -> None:
    """Replace several files. If anything fails, the earlier files stay as they were.

    All that we save goes through here, so nothing is written over an ONNX model or its external data.
    """
    for target in files:
        check_writable(target)
    tag = secrets.token_hex(4)
    drafts, backups = (
        {path: path.with_name(f".{tag}-{i}.{kind}") for i, path in enumerate(files)} for kind in ("new", "old")
    )
    touched: list[Path] = []
    path = None
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as file:
                if isinstance(content, str):
                    file.write(content.encode(errors="backslashreplace"))
                else:
                    content(file)
        # Every old file leaves before a new one comes, so that a process killed here never leaves a mix of two saves.
        for path in files:
            touched.append(path)
            if path.exists():
                os.replace(path, backups[path])
        for path in reversed(touched):
            os.replace(drafts[path], path)
    except BaseException as error:
        for done in touched:
            if backups[done].exists():
                os.replace(backups[done], done)
            elif not drafts[done].exists():
                done.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise FormatError(f"Cannot write {path}: {error.strerror or error}. No file was changed.") from None
        raise
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
    for backup in backups.values():
        backup.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    return parse_json(read_file(path), path)


def parse_json(text: str, where: object) -> Any:
    """JSON, which may open with comment lines."""
    if not text.strip():
        raise FormatError(f"{where} is empty, where JSON is expected.")
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            break
        lines[number] = ""
    try:
        return json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{where} is not valid JSON: {error}.") from None
