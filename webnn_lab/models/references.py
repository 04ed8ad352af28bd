"""One string that names a repository, a folder or a file on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from webnn_lab.base.errors import FormatError

_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_NAME = r"\w[\w.-]*"
_REVISION = r"refs/(?:pr|convert)/[^/]+|[^/]+"
_SHORT = re.compile(rf"(?P<repository>{_NAME}/{_NAME})(?:@(?P<revision>{_REVISION}))?(?:/(?P<path>.*))?")
_PAGE = re.compile(
    rf"(?P<repository>{_NAME}(?:/{_NAME})??)(?:/(?:blob|resolve|raw|tree)/(?P<revision>{_REVISION})(?:/(?P<path>.*))?)?"
)
_FILE_SUFFIXES = (".onnx", ".onnxtxt", ".ort", ".pb", ".webnn", ".json", ".tflite", ".safetensors")
_OTHER_FILE_SUFFIXES = (".bin", ".data", ".onnx_data", ".pbtxt", ".pt", ".pth", ".weights", ".zip")


class HubReference(NamedTuple):
    repository: str
    revision: str | None
    path: str
    """Of a file or a folder within the repository, or ""."""

    @property
    def names_file(self) -> bool:
        return self.path.lower().endswith(_FILE_SUFFIXES)

    def spelled(self, path: str) -> str:
        """The string that names another path of the same repository and revision."""
        text = f"{self.repository}@{self.revision}/{path}" if self.revision else f"{self.repository}/{path}"
        return f"hf://{text}" if _is_path(text) else text


def _is_path(text: str) -> bool:
    """Whether a string that has the form of a Hub reference is meant as a local path."""
    first, second, *_ = [*text.split("/"), ""]
    if first == "models" or "\\" in text or second.lower().endswith(_FILE_SUFFIXES + _OTHER_FILE_SUFFIXES):
        return True  # huggingface.co/models is the Hub's own page, so no owner has that name
    return os.path.lexists(first)


def hub_reference(source: str) -> HubReference | None:
    """What a string that is not the path of a local file names on the Hub, or None if it is meant as such a path."""
    text = source.strip()
    if text.startswith("hf://"):
        return _reference(_SHORT, text.removeprefix("hf://").removeprefix("models/"), source)
    if (first := text.partition("/")[0]).lower() in _HOSTS and not os.path.lexists(first):
        text = f"https://{text}"
    if text.lower().startswith(("http://", "https://")):
        try:
            address = urlsplit(text)
        except ValueError as error:
            raise FormatError(f"{source} is not a valid web address: {error}.") from None
        if address.hostname not in _HOSTS:
            raise FormatError(
                f"{source} is a web address outside huggingface.co. Download the file, and give its path."
            )
        return _reference(_PAGE, address.path, source)
    return _reference(_SHORT, text, source) if _SHORT.fullmatch(text) and not _is_path(text) else None


def could_name_repository(source: str) -> bool:
    """Whether `hf://` in front would make this path a reference to a repository."""
    found = _SHORT.fullmatch(source)
    return bool(found and not found["repository"].lower().endswith(_FILE_SUFFIXES) and not source.startswith("models/"))


def _reference(form: re.Pattern[str], text: str, source: str) -> HubReference:
    found = form.fullmatch(text.strip("/"))
    if found is None or found["repository"].partition("/")[0] in ("datasets", "spaces"):
        raise FormatError(f"{source} is not a file or a model repository on the Hub, such as owner/name/model.onnx.")
    path = unquote(found["path"] or "")
    if ".." in path.replace("\\", "/").split("/"):
        raise FormatError(f"{source} leads out of its repository.")
    return HubReference(found["repository"], found["revision"] and unquote(found["revision"]), path)
