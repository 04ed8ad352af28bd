"""`wl.convert?` is the manual in Jupyter, so each public function explains itself, and its examples run."""

import doctest
import inspect
import re

import matplotlib.pyplot as plt
import pytest

import webnn_lab as wl

PUBLIC = {name: getattr(wl, name) for name in wl.__all__ if callable(getattr(wl, name))}
PUBLIC |= {f"plot.{name}": getattr(wl.plot, name) for name in wl.plot.__all__ if callable(getattr(wl.plot, name))}


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if inspect.isfunction(item)])
def test_a_function_describes_each_parameter_and_its_result_and_has_an_example(name):
    text = inspect.getdoc(PUBLIC[name])
    assert "\nReturns\n---" in text and ">>> " in text
    section = re.search(r"\nParameters\n-+\n(.*?)\nReturns\n", text, re.DOTALL)
    described = re.findall(r"^(\S[^:\n]*)", section[1], re.MULTILINE) if section else []
    names = {word.strip("* ") for line in described for word in line.split(",")}
    assert names == set(inspect.signature(PUBLIC[name]).parameters)


def examples(name):
    found = doctest.DocTestFinder().find(PUBLIC[name], name, globs={"wl": wl})
    return [test for test in found if test.examples]


@pytest.mark.parametrize("name", [name for name in PUBLIC if examples(name)])
def test_the_examples_print_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    failures = sum(runner.run(test, out=report.append).failed for test in examples(name))
    plt.close("all")
    assert not failures, "".join(report)
