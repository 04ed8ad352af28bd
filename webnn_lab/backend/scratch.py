"""The temporary files through which weights, inputs and outputs reach a back end."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from webnn_lab.base.errors import BackendError

_ADVICE = "Make room there, or set TMPDIR to another folder."
_SPARE_BYTES = 8 << 20
"""What a browser needs for its own files."""


class ScratchError(BackendError):
    """Temporary files cannot be written, which is no fault of the graph or of the back end."""


@contextlib.contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScratchError(f"Cannot use the temporary folder: {error.strerror or error}. {_ADVICE}") from None


def need_room(folder: Path, length: int = 0) -> None:
    """Raise if the folder's disk is full. This explains a failure in a process that does not say so itself."""
    with scratch_errors():
        free = shutil.disk_usage(folder).free
    if free < length + _SPARE_BYTES:
        raise ScratchError(f"No space is left in the temporary folder {folder}: {free} bytes are free. {_ADVICE}")
