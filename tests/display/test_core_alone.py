"""The explorer's page and a report without parity, where only the core's dependencies can be imported."""

import subprocess
import sys

from support import fixture

PROGRAM = """
import subprocess, sys, threading

for name in "pandas matplotlib sympy onnxruntime anywidget ipywidgets traitlets IPython".split():
    sys.modules[name] = None
subprocess.Popen.__init__ = threading.Thread.start = None

import webnn_lab as wl
from webnn_lab.display.page.document import explorer_html

blocked = wl.mismatch_kind("data-dependent-shape").example()
for model, kind in ((sys.argv[1], "negative-axis"), (blocked, "data-dependent-shape")):
    assert f'"kind":"{kind}"' in explorer_html(model)
    assert kind in wl.report(model, backends=None).to_html()
assert "WebNN" in explorer_html(wl.convert("tiny_unet"))
"""


def test_the_page_and_a_report_need_only_the_core():
    model = fixture("models/llama_torchscript.onnx")
    done = subprocess.run([sys.executable, "-c", PROGRAM, model], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
