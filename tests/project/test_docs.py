import re
import runpy
import shlex

import pytest
from support import MINILM, ROOT, hub

import webnn_lab as wl
from webnn_lab import cli

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [*ROOT.glob("*/*.md"), ROOT / "README.md"]
    if path.parent.name[0] != "."
}


def test_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools" / "generate_docs.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run `make docs`"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.long] if MINILM[0] in text else [])
        for page, text in PAGES.items()
        if "```python" in text
    ],
)
def test_examples_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    """A comment after a print is the start of a line of its output."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL))
    if MINILM[0] in code:
        hub(*MINILM)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exec(code, {})
    printed, promised = capsys.readouterr().out.splitlines(), re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised and [text for text in promised if not any(line.startswith(text) for line in printed)] == []


def test_the_commands_in_the_manual_run_and_every_flag_is_listed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = PAGES["docs/cli.md"]
    commands = re.findall(r"^webnn-lab (.*)$", page, re.MULTILINE)
    assert commands and [cli.main(shlex.split(line)) for line in commands] == [0] * len(commands)
    for command in {line.split()[0] for line in commands} | {"--help"}:
        capsys.readouterr()
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
        assert [flag for flag in re.findall(r"--[a-z][a-z-]+", capsys.readouterr().out) if flag not in page] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
            assert ((ROOT / page).parent / link).exists(), (page, link)
        assert not page.startswith("docs/") or f"({page})" in PAGES["README.md"], page


def test_every_public_function_is_in_a_page_that_is_not_generated():
    written = "".join(text for page, text in PAGES.items() if page != "docs/api.md")
    assert [name for name in wl.__all__ if name.islower() and not re.search(rf"wl\.{name}\b", written)] == []
    assert [name for name in wl.__all__ if f"wl.{name}" not in "".join(PAGES.values())] == []
