"""Whether ten times the work takes about ten times as long, in cases that once took far longer."""

import tempfile
import time
from pathlib import Path

import onnx
from common import print_environment

import webnn_lab as wl


def model(inputs, outputs, nodes):
    signature = f"growth ({', '.join(inputs)}) => ({', '.join(outputs)})"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {signature} {{ {" ".join(nodes)} }}')


def unnamed_caches(count):
    """Each cache has two sizes without names, which the graph makes equal to those of the first cache."""
    inputs = ["float[?, 4, ?, 8] new", *[f"float[?, 4, ?, 8] past{index}" for index in range(count)]]
    nodes = [f"present{index} = Concat<axis=2>(past{index}, new)" for index in range(count)]
    nodes += [f"y = Concat<axis=1>({', '.join(f'present{index}' for index in range(count))})"]
    return model(inputs, ["float[?, ?, ?, 8] y"], nodes)


def wide_concat(count):
    nodes = [f"part{index} = Relu(x)" for index in range(count)]
    nodes += [f"y = Concat<axis=1>({', '.join(f'part{index}' for index in range(count))})"]
    return model(["float[batch, length, 8] x"], ["float[batch, ?, 8] y"], nodes)


def explore_and_save(proto):
    with tempfile.TemporaryDirectory() as folder:
        wl.explore(proto).save(Path(folder, "page.html"))


CASES = [
    ("explore, caches whose sizes have no names", unnamed_caches, wl.explore, 6),
    ("explore().save, inputs of one Concat", wide_concat, explore_and_save, 90),
]


def seconds(work, proto):
    start = time.process_time()
    work(proto)
    return time.process_time() - start


def main():
    print_environment()
    explore_and_save("tiny_unet")  # so that no case pays for the imports
    for title, make, work, count in CASES:
        times = {n: min(seconds(work, make(n)) for _ in range(3)) for n in (count, 10 * count)}
        shown = ", ".join(f"{n} take {taken:.3f} s" for n, taken in times.items())
        print(f"{title}: {shown}, which is {times[10 * count] / times[count]:.1f} times as long")


if __name__ == "__main__":
    main()
