import concurrent.futures as futures
import json
import multiprocessing
import os
import pickle

import onnx
import pandas as pd
import pytest
from support import ROOT, hub

import webnn_lab as wl
from webnn_lab.evidence import survey as surveying

CATALOGUE = wl.read_catalogue(ROOT / "data" / "models.json")
MODELS = ["tiny_unet", "absent.onnx", wl.load("tiny_transformer"), b"not a model"]
UNTIMED = [number for number in range(1, 15) if number not in (5, 10)]


def survey(models, **options):
    return wl.survey(models, **{"cache": False, "progress": False, "questions": UNTIMED} | options)


def test_a_failure_is_a_row():
    result = survey(MODELS)
    assert list(result.model) == ["tiny_unet", "absent.onnx", "tiny_transformer", ""]
    assert list(result.status) == ["ok", "failed", "ok", "failed"] and "absent.onnx" in result.note[1]
    assert list(wl.answer(result, 4).multiples.items()) == [("tiny_unet", 2), ("tiny_transformer", 0)]
    assert list(survey(["absent.onnx"]).status) == ["failed"] and survey([]).empty


def test_a_question_that_fails_leaves_the_others(tmp_path):
    onnx.save(wl.load("tiny_unet").to_proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    row = survey(tmp_path / "m.onnx").iloc[0]
    assert (row.status, row.q4_multiples) == ("partial", 2) and row.note.startswith("Question 13")
    assert "m.data" in row.not_optimized and "q1_optimized_operators" not in row


def test_an_interrupted_survey_resumes_by_content(tmp_path, monkeypatch):
    for name in ("tiny_unet", "tiny_transformer"):
        onnx.save(wl.load(name).to_proto(), tmp_path / f"{name}.onnx")
    paths, cache = [tmp_path / "tiny_unet.onnx", tmp_path / "tiny_transformer.onnx"], tmp_path / "cache"
    measure = surveying._measure

    def interrupted(entry, questions):
        if entry.source == paths[1]:
            raise KeyboardInterrupt
        return measure(entry, questions)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(surveying, "_measure", interrupted)
        survey(paths, cache=cache)
    resumed = survey(paths, cache=cache)
    assert list(resumed.cached) == [True, False]
    pd.testing.assert_frame_equal(resumed.drop(columns="cached"), survey(paths).drop(columns="cached"))
    moved = paths[0].rename(tmp_path / "moved.onnx")
    onnx.save(wl.load("tiny_decoder").to_proto(), paths[1])
    again = survey([moved, paths[1], wl.Entry(moved, dims={"batch": 1})], cache=cache)
    assert list(again.cached) == [True, False, False] and again.model[0] == "moved"
    for path in cache.iterdir():
        path.write_text("{")
    assert list(survey([moved], cache=cache).status) == ["ok"]


@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
@pytest.mark.long
def test_any_executor_gives_the_same(kind, tmp_path):
    if kind == "dask":
        from distributed import Client, LocalCluster

        options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
        options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            result = survey(MODELS, executor=client.get_executor(), cache=tmp_path)
            assert list(survey(MODELS[:1], executor=client, cache=tmp_path).cached) == [True]
    else:
        spawn = multiprocessing.get_context("spawn")
        with futures.ThreadPoolExecutor(2) if kind == "threads" else futures.ProcessPoolExecutor(2, spawn) as executor:
            result = survey(MODELS, executor=executor)
    pd.testing.assert_frame_equal(result, survey(MODELS))


def test_workers_that_die_are_rows():
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os._exit, (1,)) as executor:
        result = survey(["tiny_unet"] * 3, executor=executor)
    assert list(result.status) == ["failed"] * 3 and "BrokenProcessPool" in result.note[0]


def test_a_survey_saves_and_opens(tmp_path):
    result = survey(MODELS, questions=None)
    opened = wl.load_results(wl.save_results(result, tmp_path / "s.json"))
    pd.testing.assert_frame_equal(opened, result)
    assert opened.attrs == result.attrs
    with pytest.raises(wl.LabError, match="q8_cases"):
        wl.details(opened, "q8_case")
    with pytest.raises(wl.LabError, match="question 15"):
        wl.answer(opened, 15)


def test_results_keep_their_columns_when_a_tool_sorts_the_keys(tmp_path):
    frame = pd.DataFrame({"whole_ms": [1.0], "cut_ms": [2.0]})
    path = wl.save_results(frame, tmp_path / "results.json")
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document, sort_keys=True))
    pd.testing.assert_frame_equal(wl.load_results(path), frame)
    del document["order"]  # it is optional
    path.write_text(json.dumps(document))
    pd.testing.assert_frame_equal(wl.load_results(path), frame)


def test_operators_unlock_models():
    needs = {"a": ["Shape"], "b": ["Div", "Add"], "c": ["Div", "Mod", "Where"], "d": ["Where"], "e": ["Div"], "f": None}
    result = wl.unlocked(pd.DataFrame({"model": list(needs), "q1_exported_operators": list(needs.values())}))
    assert list(zip(result.operator[1:], result.unlocks[1:])) == [("Div", "b, e"), ("Where", "d"), ("Mod", "c")]
    assert list(result.models) == [1, 3, 4, 5]


def test_variants_count_once_and_unknown_is_not_none():
    models = [
        wl.Entry("tiny_decoder", name="a", architecture="decoder", weights="random"),
        wl.Entry("tiny_decoder", name="b", architecture="decoder", weights="trained"),
        wl.Entry("tiny_unet", weights="random"),
        wl.Entry("absent.onnx", name="c", architecture="decoder"),
        wl.Entry("absent.onnx", name="d"),
    ]
    found = wl.finding(survey(models, questions=[3]), 3)
    assert found.sentence.startswith("1 of 3 architectures (1 with trained weights; unknown for 1 more) ")
    assert "| b | trained |" in found and "| a |" not in found and "Unknown for d." in found
    assert pickle.loads(pickle.dumps(found)).sentence == found.sentence


def test_every_question_has_a_finding_and_every_figure_a_basis():
    result = survey(["tiny_decoder", "tiny_unet", "absent.onnx"], questions=None)
    for number in range(1, 15):
        bases = wl.answer(result, number).attrs["basis"]
        assert {*bases.values()} <= {"measured", "proved", "found by search", "modelled"}, bases
        assert f"`webnn-lab finding tiny_decoder tiny_unet absent.onnx --question {number}`" in wl.finding(
            result, number
        )


def test_a_survey_of_the_last_release_gives_findings_and_says_what_it_lacks():
    old = wl.load_results(ROOT / "tests" / "released" / "saved" / "survey.json")
    assert len(wl.unlocked(old)) and len(wl.details(old, "mismatches"))
    findings = {number: wl.finding(old, number) for number in range(1, 15) if number != 10}  # it has no decoder
    assert all("An earlier release made this survey" in text for text in findings.values())
    assert findings[4].architectures == ["tiny_transformer"]  # its table of positions has 512 rows
    assert "| 2 | unknown |" in findings[4] and "It lacks `maxima`, `example`." in findings[4]
    assert "(unknown for 1)" in findings[2].sentence and "every `optimized_` figure" in findings[2]


def test_the_heuristic_resolves_names_and_sums_before_it_guesses():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[a] x, float[b] z) => (float[a] same, float[s] joined, float[w] wider, float[t] twice) {
        same = Relu(x) joined = Concat<axis=0>(x, z) twice = Concat<axis=0>(x, x)
        p = Shape(x) q = Shape(z) most = Max(p, q) wider = ConstantOfShape(most) }""")
    model.graph.output[1].type.tensor_type.shape.dim[0].dim_param = "a + b"
    row = survey(model, questions=[14]).iloc[0]
    assert [row[f"q14_optimized_{way}"] for way in ("by_name", "by_sum", "guessed", "wrong")] == [1, 1, 2, 1]
    assert {case["output"] for case in row.q14_optimized_cases} == {"twice"}


@pytest.mark.long
def test_the_recorded_survey_is_of_this_catalogue_and_this_code():
    recorded = wl.load_results(ROOT / "data" / "survey.json").set_index("model")
    assert list(recorded.index) == list(CATALOGUE) and set(recorded.status) == {"ok"}
    assert list(recorded.architecture) == [entry.architecture for entry in CATALOGUE.values()]
    assert all("random-weight export" in entry.origin for entry in CATALOGUE.values() if entry.weights == "random")
    hub(CATALOGUE["MiniLM"].source, CATALOGUE["MiniLM"].file)
    names = ["MiniLM", "tiny Llama", "tiny Swin", "tiny UNet", "tiny wav2vec2", "tiny YOLO"]
    fresh = survey([CATALOGUE[name] for name in names]).set_index("model")
    for column in fresh.columns.drop(["processor", "cached"]):
        assert list(fresh[column].dropna()) == list(recorded[column][names].dropna()), f"{column}: run `make survey`"
