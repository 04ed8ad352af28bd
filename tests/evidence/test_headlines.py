"""Each headline of notebooks 5, 7 and 8, recomputed for a model from onnx, onnxruntime or onnxruntime-web alone.

The package only opens the recorded results and words their headlines. No inference or lowering of ours is asked.
"""

import functools
import json
import re
import shutil
import tempfile

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import ROOT, hub, random_feeds, session

import webnn_lab as wl
from webnn_lab.backend.browser_process import shared_browser
from webnn_lab.proposal.in_browser import call_in_worker

ENTRIES = json.loads((ROOT / "data" / "models.json").read_text("utf-8"))["models"]
LLAMA = {"batch": 2, "seq": 3, "past": 4, "total": 7}
IMAGE = {"batch": 2, "height": 48, "width": 72}


@functools.cache
def survey():
    return wl.load_results(ROOT / "data" / "survey.json")


def recorded(name):
    return survey().set_index("model").loc[name]


def counted(question, name):
    """Whether the headline counts this model's architecture."""
    return ENTRIES[name]["architecture"] in wl.finding(survey(), question).architectures


def exported(name):
    return onnx.load(ROOT / "data" / ENTRIES[name]["path"])


def offered(name, **overrides):
    options = ort.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for size, value in overrides.items():
        options.add_free_dimension_override_by_name(size, value)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/m.onnx"
        ort.InferenceSession(exported(name).SerializeToString(), options)
        return onnx.load(f"{folder}/m.onnx")


def tensors(model, sizes, seed=0, high=1):
    feeds = random_feeds(model, sizes, {value.name: (0, high) for value in model.graph.input}, seed)
    feeds |= {name: np.ones_like(x) for name, x in feeds.items() if "mask" in name}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return stored | feeds | session(model, everything=True)(feeds)


def sizes_in(text):
    return {name: int(size) for name, size in (pair.split("=") for pair in text.split(", "))}


def nodes_of(model, *ops):
    return [node for node in model.graph.node if node.op_type in ops]


def declared(model):
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    return {value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim] for value in values}


def test_the_catalogue_has_enough_architectures_and_variants_count_once():
    architectures = {entry["architecture"] for entry in ENTRIES.values()}
    trained = {entry["architecture"] for entry in ENTRIES.values() if entry["weights"] == "trained"}
    assert len(architectures) >= 30 and len(trained) >= 10
    for question in set(range(1, 15)) - {10}:
        found = wl.finding(survey(), question)
        assert f" of {len(architectures)} architectures" in found.sentence
        assert len(set(found.architectures)) == len(found.architectures)
        assert "…" not in found and "miaobin/webnn@" in found and f"--question {question}`" in found
        assert "**Reproducer**" in found and "**Caveat.**" in found and "| Model | Weights |" in found


def test_1_operators_on_chains():
    model = offered("tiny Llama")
    producers = {name: node for node in model.graph.node for name in node.output}
    pending = [name for node in nodes_of(model, "Reshape", "Expand", "Slice") for name in node.input[1:]]
    pending += [name for node in nodes_of(model, "Range", "ConstantOfShape") for name in node.input]
    operators = set()
    while pending:
        if node := producers.pop(pending.pop(), None):
            operators.add(node.op_type)
            pending += [] if node.op_type == "Shape" else node.input
    assert sorted(operators) == recorded("tiny Llama").q1_optimized_operators
    assert {"Div", "Where"} <= operators and counted(1, "tiny Llama")


def test_2_negative_values():
    model = offered("tiny Swin")
    cases = [case for case in recorded("tiny Swin").q2_optimized_values if case["verdict"] == "negative"]
    for case in cases:
        (node,) = [node for node in model.graph.node if node.name == case["node"]]
        assert 0 > case["value_there"] in tensors(model, sizes_in(case["sizes"]))[node.output[0]].ravel()
    assert cases and counted(2, "tiny Swin")


def test_3_empty_tensors():
    model, row = exported("tiny Llama"), recorded("tiny Llama")
    real = tensors(model, LLAMA | {"past": 0, "total": 3})
    empty = {name for name, x in real.items() if x.size == 0} - {n.output[0] for n in nodes_of(model, "Constant")}
    readers = {node.op_type for node in model.graph.node if empty & {*node.input}}
    assert sorted(readers) == row.q3_receivers and counted(3, "tiny Llama")
    smallest = tensors(exported("tiny MobileNetV2"), {"batch_size": 1, "height": 32, "width": 32})
    assert all(x.size for x in smallest.values()) and not counted(3, "tiny MobileNetV2")


def test_4_a_maximum():
    model, batches = exported("tiny CLIP"), {"text_batch_size": 1, "image_batch_size": 1}
    assert recorded("tiny CLIP").q4_maxima == ["sequence_length <= 77"] and counted(4, "tiny CLIP")
    tensors(model, batches | {"sequence_length": 77})
    with pytest.raises(Exception, match="Add"):
        tensors(model, batches | {"sequence_length": 78})


def test_5_names_cannot_match_the_two_paths_of_a_residual_block():
    """ONNX's own inference has only names. It gives two to sizes that are equal at every size that we run."""
    model, row = exported("tiny ResNet"), recorded("tiny ResNet")
    names = declared(onnx.shape_inference.infer_shapes(model))
    unmatched = [node for node in nodes_of(model, "Add") if names[node.input[0]] != names[node.input[1]]]
    for height, width in ((1, 1), (33, 70), (96, 131)):
        real = tensors(model, {"batch": 1, "height": height, "width": width})
        assert all(real[node.input[0]].shape == real[node.input[1]].shape for node in unmatched)
    assert row.q5_deferred_with_expressions == 0 < len(unmatched) <= row.q5_deferred_with_names
    assert counted(5, "tiny ResNet")


def test_6_sizes_from_data():
    model, sizes = exported("tiny Qwen MoE"), {"batch_size": 2, "sequence_length": 9}
    runs = [tensors(model, sizes, seed, high=90) for seed in range(4)]
    varying = {name for name in runs[0] if len({run[name].shape for run in runs}) > 1}
    starts = [node for node in model.graph.node if varying & {*node.output} and not varying & {*node.input}]
    assert {node.name for node in starts} == {start["node"] for start in recorded("tiny Qwen MoE").q6_starts}
    assert starts and counted(6, "tiny Qwen MoE")


def test_7_squeezes_without_axes():
    model, row = exported("tiny Swin"), recorded("tiny Swin")
    bare = [node for node in nodes_of(model, "Squeeze") if len(node.input) == 1 and not node.attribute]
    runs = [tensors(model, sizes) for sizes in ({"batch": 1, "height": 1, "width": 1}, IMAGE)]
    assert len(bare) == row.q7_without_axes > 0
    assert sum(runs[0][node.output[0]].ndim != runs[1][node.output[0]].ndim for node in bare) == row.q7_rank_is_open


def test_8_expand_in_both_directions():
    model = offered("tiny ViT")
    real = tensors(model, IMAGE)
    larger = [node for node in nodes_of(model, "Expand") if real[node.output[0]].shape != tuple(real[node.input[1]])]
    assert len(larger) == recorded("tiny ViT").q8_optimized_two_way > 0 and counted(8, "tiny ViT")


def test_9_the_optimiser_writes_zeros():
    row, sizes = recorded("tiny DeBERTa"), {"batch": 2, "seq": 5}
    for model, prefix in ((exported("tiny DeBERTa"), "q9_"), (offered("tiny DeBERTa"), "q9_optimized_")):
        real = tensors(model, sizes)
        assert sum(0 in real[node.input[1]] for node in nodes_of(model, "Reshape")) == row[f"{prefix}with_zero"]
    assert row.q9_optimized_with_zero > row.q9_with_zero and counted(9, "tiny DeBERTa")


def test_10_a_new_shape_at_every_token():
    model = exported("tiny Llama")
    run, shapes, past, new = session(model), set(), 0, 8
    for _ in range(12):
        feeds = random_feeds(model, {"batch": 1, "seq": new, "past": past, "total": past + new}, (0, 1))
        shapes.add(tuple(x.shape for x in feeds.values()))
        past, new = list(run(feeds).values())[-1].shape[2], 1
    builds = {each["strategy"]: each["builds"] for each in recorded("tiny Llama").q10_runs}
    assert builds["rebuild"] == len(shapes) and f"takes {len(shapes)} builds" in wl.finding(survey(), 10).sentence


def test_11_sizes_that_meet_tensors():
    """A size is one integer that changes with the input sizes. It meets data where the result's shape changes too."""
    model, row = offered("tiny Llama"), recorded("tiny Llama")
    first, second = tensors(model, LLAMA), tensors(model, {"batch": 3, "seq": 5, "past": 6, "total": 11})
    sizes = {name for name, x in first.items() if x.size == 1 == second[name].size and x != second[name]}
    takers = nodes_of(model, "Add", "Sub", "Mul", "Div", "Equal", "Less", "LessOrEqual", "Greater", "Where")
    places = [n for n in takers if sizes & {*n.input} and first[n.output[0]].shape != second[n.output[0]].shape]
    assert (
        len(places) == row.q11_optimized_places and sorted({n.op_type for n in places}) == row.q11_optimized_receivers
    )
    assert counted(11, "tiny Llama")


def test_12_recurrent_steps():
    model = exported("tiny LSTM voice detector")
    short, long = (tensors(model, {"batch": 1, "samples": samples}) for samples in (512, 1536))
    open_steps = [node for node in nodes_of(model, "LSTM") if len(short[node.input[0]]) != len(long[node.input[0]])]
    assert len(open_steps) == recorded("tiny LSTM voice detector").q12_steps > 0
    assert counted(12, "tiny LSTM voice detector")


def test_13_what_is_left_once_all_sizes_are_pinned():
    """Also the headline on folding in notebook 7."""
    assert not nodes_of(offered("tiny Llama", **LLAMA), "Shape") and recorded("tiny Llama").q13_onnxruntime_left == 0
    assert nodes_of(offered("tiny Qwen MoE", batch_size=1, sequence_length=21), "Shape")
    assert "Shape" in recorded("tiny Qwen MoE").q13_onnxruntime_keeps
    assert counted(13, "tiny Qwen MoE") and not counted(13, "tiny Llama")


def test_14_a_wrong_guess():
    model, cases = offered("tiny ResNet"), recorded("tiny ResNet").q14_optimized_cases
    names = declared(model)
    for case in cases:
        sizes, label = sizes_in(case["sizes"]), names[case["output"]][case["axis"]]
        assert isinstance(label, str) and label not in sizes and "+" not in label
        assert tensors(model, sizes)[case["output"]].shape[case["axis"]] == case["real"] != case["guess"]
        assert case["reading"] == "same_axis" or case["guess"] == max(sizes.values())
    assert cases and counted(14, "tiny ResNet")


def uses(name, kind):
    return sum(row["uses"] for row in recorded(name).mismatches if row["kind"] == kind)


def one_dimensional(model):
    convolutions = nodes_of(model, "Conv", "ConvTranspose")
    return sum(len(a.ints) == 1 for node in convolutions for a in node.attribute if a.name == "strides")


def test_what_blocks_a_model():
    """The specification has no operator whose result's size depends on data."""
    model, row = exported("tiny YOLO"), recorded("tiny YOLO")
    (suppression,) = nodes_of(model, "NonMaxSuppression")
    assert not row.converts
    assert suppression.name in {each["node"] for each in row.mismatches if each["result"] == "blocked"}


@pytest.mark.long
def test_an_approximate_bridge():
    """WebNN has no product of integers, and float32 has too few bits for their sums."""
    model = onnx.load(hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx").path)
    rows = [row for row in recorded("MiniLM quantised").mismatches if row["kind"] == "integer-kernel"]
    assert sum(row["uses"] for row in rows) == len(nodes_of(model, "MatMulInteger")) > 0


def test_bridges_that_cost_nodes():
    model = exported("tiny wav2vec2")
    others = len(nodes_of(model, "InstanceNormalization"))  # of the first convolution's result
    assert uses("tiny wav2vec2", "spatial-rank") == one_dimensional(model) + others > others


@pytest.mark.long
def test_the_whole_of_a_blocked_model_is_counted():
    entry = ENTRIES["Kokoro"]
    model = onnx.load(hub(entry["repository"], entry["file"]).path)
    assert uses("Kokoro", "spatial-rank") == one_dimensional(model) == 94


def partition_totals(name, case):
    table = wl.load_results(ROOT / "data" / "partitions.json")
    rows = table[(table.model == name) & (table.case == case)]
    return [(rows.side == "webnn").sum(), rows.nodes.sum(), rows.nodes[rows.side == "webnn"].sum()]


def test_the_ideal_framework_takes_all_under_the_proposal_and_no_open_node_without():
    model = offered("tiny ResNet")
    names, count = declared(onnx.shape_inference.infer_shapes(model)), len(model.graph.node)
    assert not any(all(isinstance(size, int) for size in names[node.output[0]]) for node in model.graph.node)
    assert partition_totals("tiny ResNet", "ideal, open sizes") == [0, count, 0]
    assert partition_totals("tiny ResNet", "ideal, the proposal") == [1, count, count]


SESSION = """
export async function log(freeDimensionOverrides) {
  const lines = [];
  for (const level of ["log", "info", "warn", "error"]) console[level] = (line) => lines.push(line);
  const ort = await import("./ort.all.min.mjs");
  Object.assign(ort.env.wasm, { wasmPaths: new URL("./", import.meta.url).href, numThreads: 1 });
  const options = { executionProviders: ["webnn"], freeDimensionOverrides, logSeverityLevel: 1 };
  await ort.InferenceSession.create(new URL("direct.onnx", import.meta.url).href, options);
  return lines.join();
}"""


@pytest.mark.parametrize(
    ("case", "overrides"), [("open sizes", {}), ("empty cache", {"batch": 1, "seq": 1, "past": 0, "total": 1})]
)
def test_partitions_are_those_in_the_summary_of_onnxruntime_web(case, overrides, onnxruntime_web):
    folder, path = shared_browser().folder, ROOT / "data" / ENTRIES["tiny Llama"]["path"]
    for file in onnxruntime_web:
        shutil.copy(file, folder)
    shutil.copy(path, folder / "direct.onnx")
    summary = re.search(
        r"by WebNN: (\d+) .*? graph: (\d+) .*? by WebNN: (\d+)", call_in_worker(SESSION, "log", overrides)
    )
    assert partition_totals("tiny Llama", f"onnxruntime-web, {case}") == list(map(int, summary.groups()))
