"""Interrupts, processes that die, and cells that run again and again."""

import gc
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import webnn_lab as wl
from webnn_lab import weights
from webnn_lab.base import saving as disk

BUSY = """
from webnn_lab.backend.browser_process import shared_browser
page = shared_browser()
(page.folder / "busy.js").write_text("export function spin() { for (;;); }")
print(page.folder, flush=True)
try:
    page.call("spin", "busy.js")
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("step", range(6))
@pytest.mark.parametrize("after", [False, True])
def test_an_interrupt_at_any_rename_leaves_the_earlier_files(step, after, tmp_path, monkeypatch):
    wl.convert("tiny_unet").save(tmp_path / "m.webnn")
    before, replace, calls = contents(tmp_path), os.replace, iter(range(99))

    def interrupted(source, target):
        if (now := next(calls) == step) and not after:
            raise KeyboardInterrupt
        replace(source, target)
        if now:
            raise KeyboardInterrupt

    monkeypatch.setattr(disk.os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wl.convert("tiny_transformer").save(tmp_path / "m.webnn")
    assert contents(tmp_path) == before


def test_an_interrupt_among_the_weights_leaves_the_earlier_files(tmp_path, monkeypatch):
    wl.convert("tiny_unet").save(tmp_path / "m.webnn")
    before, graph, chunks = contents(tmp_path), wl.convert("tiny_transformer"), weights.Weight.chunks

    def interrupted(weight):
        yield from chunks(weight)
        if weight.nbytes > 4096:
            raise KeyboardInterrupt

    monkeypatch.setattr(weights.Weight, "chunks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        graph.save(tmp_path / "m.webnn")
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("fault", ["SIGINT", "SIGKILL"])
def test_a_kernel_that_is_interrupted_or_killed_leaves_no_browser(fault, browser):
    def restore():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "preexec_fn": restore}
    with subprocess.Popen([sys.executable, "-c", BUSY], **pipes) as kernel:
        try:
            folder = kernel.stdout.readline().strip()
            time.sleep(1)
            family = psutil.Process(kernel.pid).children(recursive=True)
            assert any("chrom" in process.name() for process in family)
            kernel.send_signal(getattr(signal, fault))
            assert kernel.stdout.readline() == ("interrupted\n" if fault == "SIGINT" else "")
            for _ in range(60):
                family = [p for p in psutil.wait_procs(family, 0.5)[1] if p.status() != psutil.STATUS_ZOMBIE]
            assert family == [] and not os.path.exists(folder)
        finally:
            kernel.kill()


CELLS = {
    "shapes": lambda: wl.infer("tiny_unet")._repr_html_(),
    "conversion": lambda: wl.convert("tiny_unet").to_js(),
    "comparison": lambda: wl.compare("tiny_unet"),
    "browser": lambda: wl.compare("tiny_unet", backends="browser"),
    "explorer": lambda: wl.explore("tiny_unet"),
}


@pytest.mark.long
@pytest.mark.parametrize("cell", CELLS)
def test_a_hundred_runs_keep_nothing(cell, request):
    def held():
        gc.collect()
        own = psutil.Process()
        return len(gc.get_objects()), own.num_fds(), own.num_threads(), own.memory_info().rss

    if cell == "browser":
        request.getfixturevalue("browser")
    for _ in range(10):
        CELLS[cell]()
    before = held()
    for _ in range(100):
        CELLS[cell]()
    objects, files, threads, memory = (now - then for now, then in zip(held(), before))
    assert objects < 1000 and files <= 0 and threads <= 0 and memory < 20e6, (objects, files, threads, memory)
