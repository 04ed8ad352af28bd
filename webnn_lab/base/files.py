"""Paths that users give or files name, and reading text as editors save it."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, TypeAlias

from webnn_lab.base.errors import MAX_TEXT_BYTES, FormatError

PathLike: TypeAlias = str | os.PathLike[str]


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


def decode_text(data: bytes, where: object, errors: Literal["strict", "replace"] = "strict") -> str:
    """Text as editors and shells save it: UTF-8, 16 or 32, with or without a byte order mark, with any line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()
    except UnicodeError as error:
        raise FormatError(f"{where} is not text in UTF-8 or UTF-16 ({error}). Save it as UTF-8.") from None


def read_file(path: Path) -> str:
    try:
        if path.is_char_device() or path.stat().st_size > MAX_TEXT_BYTES:
            raise FormatError(f"{path} is not a text file of at most {MAX_TEXT_BYTES >> 30} GiB. Check the path.")
        return decode_text(path.read_bytes(), path)
    except OSError as error:
        raise FormatError(f"Cannot open {path}: {error.strerror}.") from None


def head_of(path: Path) -> bytes:
    """Enough of a file to tell its kind, or nothing if it cannot be read."""
    try:
        if not path.is_file():  # reading a pipe or a device could block
            return b""
        with path.open("rb") as file:
            return file.read(1 << 16)
    except OSError:
        return b""


def is_text(head: bytes) -> bool:
    """Whether bytes look like text. A few may be invalid in UTF-8, as in a table that Excel saved."""
    text = head.decode("utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8", "replace")
    return not re.search(r"[\x00-\x08\x0e-\x1a]", text) and text.count("\N{REPLACEMENT CHARACTER}") <= len(text) / 8


def read_json(path: Path) -> Any:
    return parse_json(read_file(path), path)


def read_document(path: Path, what: str, format_field: str, version: int) -> dict[str, Any]:
    """A JSON object with this format and version. `what` names such a file, for the error if it is another."""
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != format_field:
        raise FormatError(f"{path} is not {what}.")
    if document.get("version") != version:
        found = document.get("version")
        raise FormatError(f"{path} has version {found!r}, and this release reads {version}. Upgrade webnn-lab.")
    return document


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
