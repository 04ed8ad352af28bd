"""Time and peak memory of converting and saving MiniLM, beside onnx.load and onnx.save."""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from common import MINILM, print_environment, race

import webnn_lab as wl


def peak_megabytes(code):
    """The peak resident memory of a fresh interpreter, from Linux's /proc."""
    report = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
    script = f"import webnn_lab as wl, webnn_lab.lowering.convert, webnn_lab.formats.files\n{code}\n{report}"
    return int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) * 1024 / 1e6


def main():
    print_environment()
    path = wl.load(MINILM).path
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "m.webnn"), Path(folder, "m.onnx")
        seconds = race(
            {"ours": lambda: wl.convert(path).save(ours), "onnx": lambda: onnx.save(onnx.load(path), theirs)}, 7
        )
        used = peak_megabytes(f"wl.convert({str(path)!r}).save({str(ours)!r})") - peak_megabytes("")
    print(
        f"convert and save {seconds['ours']:.2f} s, onnx {seconds['onnx']:.2f} s: "
        f"ratio {seconds['ours'] / seconds['onnx']:.2f}"
    )
    print(f"peak memory above the imports: {used:.0f} MB, {used * 1e6 / path.stat().st_size:.2f} times the weights")


if __name__ == "__main__":
    main()
