"""Where browsers are installed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

TEST_BROWSER = Path.home() / ".cache" / "webnn-lab" / "chromium-158" / "chromium"
HOW_TO_GET = (
    "Install a recent Chrome or Edge, or set WEBNN_LAB_BROWSER to the path of a browser with WebNN. "
    "On Linux, `make browser` fetches a headless build for testing."
)
_COMMANDS = (
    "google-chrome",
    "google-chrome-stable",
    "google-chrome-unstable",
    "microsoft-edge",
    "chrome",
    "msedge",
    "chromium",
    "chromium-browser",
)
_WINDOWS = (
    "Google/Chrome/Application/chrome.exe",
    "Google/Chrome SxS/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
)
_MACOS = ("Google Chrome", "Google Chrome Canary", "Microsoft Edge", "Chromium")


def candidates() -> list[str]:
    if chosen := os.environ.get("WEBNN_LAB_BROWSER"):
        return [shutil.which(chosen) or os.path.expanduser(chosen)]
    roots = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    paths: list[str | Path] = [TEST_BROWSER, *filter(None, map(shutil.which, _COMMANDS))]
    paths += [Path(root, path) for root in roots for path in _WINDOWS]
    paths += [f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _MACOS]
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))
