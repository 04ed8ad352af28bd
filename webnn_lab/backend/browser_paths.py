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
    *[f"google-chrome{channel}" for channel in ("", "-stable", "-beta", "-unstable", "-canary")],
    *[f"microsoft-edge{channel}" for channel in ("", "-stable", "-beta", "-dev", "-canary")],
    *("chrome", "msedge", "chromium", "chromium-browser", "/snap/bin/chromium"),
)
_WINDOWS_CHANNELS = ("", " Beta", " Dev", " SxS")
"""SxS is Canary."""
_WINDOWS = (
    *[f"Google/Chrome{channel}/Application/chrome.exe" for channel in _WINDOWS_CHANNELS],
    *[f"Microsoft/Edge{channel}/Application/msedge.exe" for channel in _WINDOWS_CHANNELS],
    "Chromium/Application/chrome.exe",
)
_MACOS = (
    *[name + channel for name in ("Google Chrome", "Microsoft Edge") for channel in ("", " Beta", " Dev", " Canary")],
    "Chromium",
)


def candidates() -> list[str]:
    """The browsers to try, in order."""
    if chosen := os.environ.get("WEBNN_LAB_BROWSER"):
        return [shutil.which(chosen) or os.path.expanduser(chosen)]
    roots = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    paths: list[str | Path] = [TEST_BROWSER, *filter(None, map(shutil.which, _COMMANDS))]
    paths += [Path(root, path) for root in roots for path in _WINDOWS]
    for folder in (Path("/Applications"), Path.home() / "Applications"):
        paths += [folder / f"{name}.app" / "Contents" / "MacOS" / name for name in _MACOS]
    # A link is started by its own name: snap's launcher is a link to `snap`, which picks the program by that name.
    by_target: dict[str, str] = {}
    for path in filter(os.path.isfile, paths):
        by_target.setdefault(os.path.realpath(path), str(path))
    return list(by_target.values())
