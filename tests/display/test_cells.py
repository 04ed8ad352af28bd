import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import webnn_lab as wl

NAMED = 'const x = builder.input("x", { dataType: "float32", shape: ["n", 4] });\n'


@pytest.fixture
def magic(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "webnn_lab")
    yield lambda flags, code: shell.run_cell_magic("webnn", flags, code)
    InteractiveShell.clear_instance()


@pytest.mark.long
def test_a_cell_shows_what_it_logs_returns_and_throws(browser, magic):
    result = magic("", NAMED + "console.log('x is', x); return { big: [5n], data: new Int32Array(2), text: '<b>' };")
    assert result.logged == ('x is MLOperand { dataType: "float32", shape: ["n", 4] }',)
    assert result.returned == '{ big: [5n], data: Int32Array [0, 0], text: "<b>" }'
    assert "&lt;b&gt;" in result._repr_html_() and "under the polyfill" in repr(result)
    result = magic("", NAMED + "console.log('before');\nbuilder.neg(builder.shape(x));")
    assert (result.logged, result.returned, result.line) == (("before",), None, 4)
    assert result.thrown.startswith("TypeError: neg") and "✗ Line 4 throws" in result._repr_html_()
    assert "at builder.neg(builder.shape(x));" in repr(result)
    assert magic("", "let a = (;").thrown.startswith("SyntaxError")
    assert magic("", "const builder = 1, context = 2; return builder + context;").returned == "3"


@pytest.mark.long
def test_flags(browser, magic):
    assert "unsigned long" in magic("--no-polyfill", NAMED).thrown
    empty = "return (await context.createTensor({ dataType: 'int32', shape: [0] })).shape;"
    assert magic("--empty-tensors", empty).returned == "[0]" and "emptyTensors" in magic("", empty).thrown
    with pytest.raises(wl.BackendError, match=r"stopped after 0\.5 s"):
        magic("--timeout 0.5", "globalThis.left = 1; while (true);")
    assert magic("", "return typeof left;").returned == "undefined"


@pytest.mark.long
def test_output_is_bounded(browser):
    result = wl.run_js(
        "for (let i = 0; i < 999; i++) console.log(i); const a = [new Uint8Array(1e6)]; return a[1] = a;"
    )
    assert len(result.logged) == 201 and "999900 more" in result.returned and len(repr(result)) < 13_000


@pytest.mark.parametrize("flags", ["--empty", "--timeout soon", "--bogus", "'"])
def test_a_wrong_flag_is_a_usage_error(magic, flags):
    with pytest.raises(UsageError):
        magic(flags, "return 1;")


def test_without_a_browser_a_cell_says_so_and_the_function_raises(magic, monkeypatch, tmp_path):
    monkeypatch.setenv("WEBNN_LAB_BROWSER", str(tmp_path / "absent"))
    assert "was not run" in repr(magic("", "return 1;")) and "Chrome or Edge" in magic("", "return 1;")._repr_html_()
    with pytest.raises(wl.BackendError):
        wl.run_js("return 1;")
