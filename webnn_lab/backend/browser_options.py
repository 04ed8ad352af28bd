"""How the browser is started: our flags, the user's, and whether it shows a window."""

from __future__ import annotations

import os
import shlex
import sys
from typing import NamedTuple

from webnn_lab.backend.browser_worker import FLAGS
from webnn_lab.base.errors import BackendError

_FEATURES = "--enable-features"


class Options(NamedTuple):
    flags: list[str]
    headless: bool


def _users_flags() -> list[str]:
    words = shlex.shlex(os.environ.get("WEBNN_LAB_BROWSER_FLAGS", ""), posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""  # a Windows path keeps its backslashes
    try:
        flags = list(words)
    except ValueError as error:
        raise BackendError(f"WEBNN_LAB_BROWSER_FLAGS cannot be split into flags: {error}.") from None
    for flag in flags:
        if not flag.startswith("-"):
            raise BackendError(f"WEBNN_LAB_BROWSER_FLAGS holds {flag!r}, which is no flag. Write --name=value.")
    return flags


def _shows_window() -> bool:
    given = os.environ.get("WEBNN_LAB_BROWSER_WINDOW") or "0"
    if given not in ("0", "1"):
        raise BackendError(f"WEBNN_LAB_BROWSER_WINDOW must be 0 or 1, not {given!r}.")
    return given == "1"


def read_options() -> Options:
    headless = not _shows_window()
    flags = list(FLAGS)
    if headless:  # see docs/gpu/using-gpu-hardware-in-headless-chrome.md in Chromium
        flags.append("--enable-gpu")
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            flags.append("--use-angle=vulkan")
    flags += _users_flags()
    # Of a repeated flag only the last counts, so a user's features would turn WebNN off.
    lists = [flag for flag in flags if flag.startswith(f"{_FEATURES}=")]
    features = ",".join(flag.partition("=")[2] for flag in lists)
    return Options([f"{_FEATURES}={features}", *[flag for flag in flags if flag not in lists]], headless)
