import ast
import re
import runpy

import pytest
from support import MINILM, ROOT, hub

LAYERS = [
    "errors",
    "limits",
    "disk",
    "symbolic",
    "weights",
    "inference",
    "webnn",
    "lowering",
    "formats",
    "runtime",
    "evidence",
    "display",
    "cli",
]


def test_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools" / "generate_docs.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run `make docs`"


@pytest.mark.parametrize(
    "page", ["README.md", "docs/shapes.md", "docs/conversion.md", "docs/proposal.md", "docs/running.md"]
)
def test_examples_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    """A comment after a print is the start of a line of its output."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))
    if MINILM[0] in code:
        hub(*MINILM)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    printed, promised = capsys.readouterr().out.splitlines(), re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised and [text for text in promised if not any(line.startswith(text) for line in printed)] == []


def test_a_package_imports_only_those_above_it():
    """At the top of a file. The one-line delegations, such as Graph.save, import inside the method."""
    for path in (ROOT / "webnn_lab").glob("*/**/*.py"):
        own = path.relative_to(ROOT / "webnn_lab").parts[0]
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("webnn_lab."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(own), (path.name, node.module)
