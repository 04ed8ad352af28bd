"""Downloads from the Hugging Face Hub, and says why one failed."""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import Future
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from webnn_lab.base.errors import FormatError, LabError, unknown_name

_PATIENCE_SECONDS = 15


class SilentHub(LabError):
    """It took the connection, but did not answer."""


def _listed(repository: str, revision: str | None) -> list[str]:
    """The client sets no time limit on a listing, so it runs in a thread that can be left behind."""
    listing: Future[list[str]] = Future()

    def ask() -> None:
        try:
            listing.set_result(hub.list_repo_files(repository, revision=revision))
        except Exception as error:
            listing.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return [name for name in listing.result(_PATIENCE_SECONDS) if name.endswith(".onnx")]


def onnx_files(repository: str, revision: str | None) -> list[str]:
    """Those in the repository, or without a connection those that an earlier download left."""
    try:
        return _listed(repository, revision)
    except Exception as error:  # the HTTP client's own errors differ between versions of huggingface_hub
        folder = Path(hub.constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"), "snapshots")
        cached = {Path(*path.relative_to(folder).parts[1:]).as_posix() for path in folder.rglob("*.onnx")}
        if cached and not isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            return sorted(cached)
        raise _explained(error, repository, revision) from None


def download(repository: str, file: str, revision: str | None) -> Path:
    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:
        choices = [file]
        with contextlib.suppress(Exception):
            choices = _listed(repository, revision) if file.endswith(".onnx") else choices
        if file not in choices:
            raise FormatError(f"In {repository}: {unknown_name('file', file, choices)}") from None
        raise _explained(error, repository, revision, file) from None


def _explained(error: Exception, repository: str, revision: str | None, file: str = "") -> LabError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    named = f"{repository}/{file}".rstrip("/")
    if isinstance(error, errors.GatedRepoError):
        return LabError(f"{repository} is gated. Accept its terms on huggingface.co, then run `hf auth login`.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        what = f"{repository} at {revision}" if revision else repository
        local = f"There is no local file {named}, and " if file else ""
        return LabError(
            f"{local}{what} is neither a file nor a repository that you can see on the Hub. Check its spelling. "
            f"Local files were looked for in {Path.cwd()}."
        )
    if status == 404 and file:
        return FormatError(f"{repository} has no file {file}. Check its spelling, and that the upload is complete.")
    why = f"it answered with status {status}" if status else f"offline, or no connection: {type(error).__name__}"
    if isinstance(error, TimeoutError):
        return SilentHub(f"The Hub gave no answer in {_PATIENCE_SECONDS} seconds about {named}. Try again later.")
    return LabError(f"Cannot download {named} from the Hub ({why}). Try again, or give a local path that exists.")
