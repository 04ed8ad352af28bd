"""Record the browser's opSupportLimits() as the default conversion target."""

import json
from pathlib import Path

from webnn_lab.backend.browser_process import shared_browser
from webnn_lab.webnn import limits as targets

browser = shared_browser()
limits = browser.call("limits", device="cpu")
rows = ",\n".join(f"{json.dumps(op)}: {json.dumps(entry, separators=(',', ':'))}" for op, entry in limits.items())
path = Path(targets.__file__).with_name("chromium_158.json")
path.write_text(
    f'{{"browser": "Chromium {browser.version}", "context": "cpu", "opSupportLimits": {{\n{rows}\n}}}}\n', "utf-8"
)
