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
        return f"{self.repository}@{self.revision}/{path}" if self.revision else f"{self.repository}/{path}"


def hub_reference(source: str) -> HubReference | None:
    """What a string that is not the path of a local file names on the Hub, or None if it is meant as such a path."""
    text = source.strip()
    if text.startswith("hf://"):
        return _reference(_SHORT, text.removeprefix("hf://").removeprefix("models/"), source)
    if text.partition("/")[0].lower() in _HOSTS:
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
    found = _SHORT.fullmatch(text)
    if found is None or found["repository"].lower().endswith(_FILE_SUFFIXES) or os.path.isdir(found["repository"]):
        return None
    return _reference(_SHORT, text, source)


def _reference(form: re.Pattern[str], text: str, source: str) -> HubReference:
    found = form.fullmatch(text.strip("/"))
    if found is None or found["repository"].partition("/")[0] in ("datasets", "spaces"):
        raise FormatError(f"{source} is not a file or a model repository on the Hub, such as owner/name/model.onnx.")
    path = unquote(found["path"] or "")
    if ".." in path.replace("\\", "/").split("/"):
        raise FormatError(f"{source} leads out of its repository.")
    return HubReference(found["repository"], found["revision"] and unquote(found["revision"]), path)
