"""The page's code as one module, since neither a widget nor a saved file can load a second."""

from __future__ import annotations

import functools
import html
import json
from importlib import resources
from typing import Literal

FORMAT, VERSION = "webnn-lab-explorer", 1
_MODULES = {
    "explorer": "dom notebook formulas subject sizes overview trace table rows canvas graph highlights sources details "
    "explorer main",
    "chooser": "dom notebook chooser",
}
"""The modules of each widget, each after those that it imports. No two may define the same name."""


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.cache
def script(widget: Literal["explorer", "chooser"]) -> str:
    lines = [line for name in _MODULES[widget].split() for line in asset(f"{name}.js").splitlines()]
    return "\n".join(line for line in lines if not line.startswith("import "))


def to_json(data: object) -> str:
    """Compact, and safe inside a script element."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def saved_page(title: str, data: dict[str, object]) -> str:
    """One file that loads nothing. Its policy has the browser refuse any request."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{html.escape(title)}</title>
<style>{asset("explorer.css")}</style>
<body class="wlx-page">
<noscript>This page needs JavaScript to show the shapes of {html.escape(title)}.</noscript>
<script type="application/json" id="data">{to_json({"format": FORMAT, "version": VERSION, **data})}</script>
<script type="module">
{script("explorer")}
openSaved(document.body, JSON.parse(document.getElementById("data").textContent));
</script>
</body>
</html>
"""
