"""Large models: 3 GB of external weights, and 100,000 nodes. It needs 10 GB of disk and 8 GB of memory.

With the argument `prover` or `growth` it runs only that part, which is quick and small.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from common import print_environment
from onnx import helper

import webnn_lab as wl

WIDTH, LAYERS = 4096, 48


def finish(nodes, last, width, initializers):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "seq", width]) for name in "xy")
    graph = helper.make_graph([*nodes, helper.make_node("Identity", [last], ["y"])], "large", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def write_heavy(folder):
    """Dense layers of 64 MB each, all different."""
    nodes, tensors, last = [], [], "x"
    base = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    with (folder / "heavy.data").open("wb") as file:
        for layer in range(LAYERS):
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=base.shape, data_location=1)
            for key, value in (("location", "heavy.data"), ("offset", file.tell()), ("length", base.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            np.roll(base, layer, 0).tofile(file)
            tensors += [tensor, onnx.numpy_helper.from_array(base[layer], f"b{layer}")]
            nodes += [
                helper.make_node("MatMul", [last, f"w{layer}"], [f"m{layer}"]),
                helper.make_node("Add", [f"m{layer}", f"b{layer}"], [last := f"a{layer}"]),
            ]
    onnx.save(finish(nodes, last, WIDTH, tensors), folder / "heavy.onnx")


def shapes(folder):
    return wl.infer(folder / "heavy.onnx")["y"]


def convert_and_save(folder):
    wl.convert(folder / "heavy.onnx").save(folder / "heavy.webnn")
    return f"{(folder / 'heavy.weights').stat().st_size / 1e9:.2f} GB written"


def run_on_cpu(folder):
    import onnxruntime

    feeds = wl.make_feeds(folder / "heavy.onnx")
    (expected,) = onnxruntime.InferenceSession(folder / "heavy.onnx").run(None, feeds)
    ours = wl.run(folder / "heavy.webnn", feeds)["y"]
    return f"relative error {np.abs(ours - expected).max() / np.abs(expected).max():.1e} against onnxruntime"


def deep(count):
    """One chain of blocks, each with a shape chain and a constant of its own, so that no result can be reused."""
    nodes, tensors, last = [], [], "x"
    for block in range(count // 5):
        tensors.append(onnx.numpy_helper.from_array(np.full(8, block, np.float32), f"w{block}"))
        steps = [("Shape", [last]), ("Transpose", [last]), ("Reshape", [f"{block}.1", f"{block}.0"])]
        steps += [("Add", [f"{block}.2", f"w{block}"]), ("Tanh", [f"{block}.3"])]
        nodes += [helper.make_node(op, reads, [last := f"{block}.{i}"]) for i, (op, reads) in enumerate(steps)]
    return finish(nodes, last, 8, tensors)


def parsed(inputs, nodes, constants=""):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (float[] y) <{constants}> {{ {' '.join(nodes)} }}")


def size_arithmetic(steps):
    """Each step multiplies, adds, divides and takes a remainder, a maximum and a minimum of the size before it."""
    nodes = ["s0 = Shape(x) t = Shape(z)"]
    for i in range(steps):
        nodes.append(f"a{i} = Mul(s{i}, three) b{i} = Add(a{i}, t) c{i} = Div(b{i}, two) d{i} = Mod(c{i}, m)")
        nodes.append(f"e{i} = Max(d{i}, t) f{i} = Min(e{i}, s{i}) s{i + 1} = Add(f{i}, d{i})")
    constants = "int64[1] three = {3}, int64[1] two = {2}, int64[1] m = {97}"
    return parsed("float[N] x, float[M] z", [*nodes, f"y = ConstantOfShape(s{steps})"], constants)


def chained_broadcasts(steps):
    """A sum of vectors whose lengths all have different names."""
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(steps + 1))
    sums = [f"y{i + 1} = Add(y{i}, x{i + 1})" for i in range(steps)]
    return parsed(inputs, ["y0 = Neg(x0)", *sums, f"y = Neg(y{steps})"])


def prover():
    """Graphs whose questions the prover cannot answer. Ten times the steps should take at most 15 times as long."""
    for build, steps in ((size_arithmetic, 150), (chained_broadcasts, 100)):
        seconds = []
        for model in (build(steps), build(10 * steps)):
            start = time.process_time()
            dict(wl.infer(model))
            seconds.append(time.process_time() - start)
        ratio = seconds[1] / seconds[0]
        print(f"{build.__name__}: {seconds[0]:.2f} s of CPU for {steps} steps, {ratio:.1f} times that for {10 * steps}")


def unnamed_caches(count):
    """No size has a name. The graph makes all batches equal, and leaves each cache a length of its own."""
    inputs = ["float[?, 4, ?, 8] new", *[f"float[?, 4, ?, 8] past{index}" for index in range(count)]]
    nodes = [f"present{index} = Concat<axis=2>(past{index}, new)" for index in range(count)]
    return parsed(", ".join(inputs), [*nodes, "y = Relu(present0)"])


def wide_concat(count):
    nodes = [f"part{index} = Relu(x)" for index in range(count)]
    nodes += [f"y = Concat<axis=1>({', '.join(f'part{index}' for index in range(count))})"]
    return parsed("float[batch, length, 8] x", nodes)


def chained_filters(count):
    """Each stage keeps some rows of a matrix multiplication, so each needs a host step."""
    nodes = []
    for i in range(count):
        nodes.append(f"m{i} = MatMul(x{i}, w) s{i} = ReduceSum<keepdims=0>(m{i}, last) k{i} = Greater(s{i}, zero)")
        nodes.append(f"x{i + 1} = Compress<axis=0>(m{i}, k{i})")
    constants = "float[2, 2] w = {1, 2, 3, 4}, int64[1] last = {1}, float zero = {0}"
    return parsed("float[n, 2] x0", [*nodes, f"y = MatMul(x{count}, w)"], constants)


def explore_and_save(model):
    with tempfile.TemporaryDirectory() as folder:
        wl.explore(model).save(Path(folder, "page.html"))


def cpu_seconds(work, model):
    start = time.process_time()
    work(model)
    return time.process_time() - start


def growth():
    """Ten times the work should take about ten times as long. The best of three runs leaves the imports out."""
    for title, build, work, count in (
        ("explore, caches whose sizes have no names", unnamed_caches, wl.explore, 6),
        ("explore().save, inputs of one Concat", wide_concat, explore_and_save, 90),
        ("split, stages", chained_filters, wl.split, 10),
    ):
        few, many = (min(cpu_seconds(work, build(n)) for _ in range(3)) for n in (count, 10 * count))
        print(f"{title}: {few:.3f} s of CPU for {count}, {many:.3f} s for {10 * count}, {many / few:.1f} times as long")


def stages(model, folder):
    seconds = {}

    def timed(name, function):
        start = time.perf_counter()
        result = function()
        seconds[name] = time.perf_counter() - start
        return result

    timed("infer", lambda: wl.infer(model).evaluate({"batch": 2, "seq": 3}))
    graph = timed("convert", lambda: wl.convert(model))
    timed("convert for the proposal", lambda: wl.convert(model, target="proposal"))
    timed("save", lambda: graph.save(folder / "deep.webnn"))
    timed("read_graph", lambda: wl.read_graph(folder / "deep.webnn"))
    timed("to_js", graph.to_js)
    timed("specialize", lambda: graph.specialize({"batch": 2, "seq": 3}))
    timed("to_onnx", graph.to_onnx)
    return seconds


def main():
    print_environment()
    prover()
    growth()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for step in (write_heavy, shapes, convert_and_save, run_on_cpu):  # a process each, for its own peak of memory
            subprocess.run([sys.executable, __file__, step.__name__, name], check=True)
        _, small, large = (stages(deep(count), folder) for count in (100, 10_000, 100_000))
        for stage, seconds in large.items():
            print(f"{stage}: {seconds:.2f} s for 100,000 nodes, {seconds / small[stage]:.1f} times that for 10,000")


if __name__ == "__main__" and sys.argv[1:] in (["prover"], ["growth"]):
    globals()[sys.argv[1]]()
elif __name__ == "__main__" and sys.argv[1:]:
    begun = time.perf_counter()
    outcome = globals()[sys.argv[1]](Path(sys.argv[2]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{sys.argv[1]}: {time.perf_counter() - begun:.1f} s, at most {peak:.0f} MB of memory; {outcome or 'done'}")
elif __name__ == "__main__":
    main()
