"""`convert`, `split` and `convert_decoder` take the same arguments, and their results answer to the same calls."""

import inspect
import pickle

import pytest
from support import assert_close, fixture, parse, session

import webnn_lab as wl


@pytest.mark.parametrize("function", [wl.split, wl.convert_decoder, wl.mismatches])
def test_the_arguments_are_those_of_convert(function):
    own = {name: p for name, p in inspect.signature(function).parameters.items() if name != "encoder"}
    assert list(own.items()) == list(inspect.signature(wl.convert).parameters.items())
    with pytest.raises(wl.LabError, match="needs target"):
        function("tiny_decoder", style="literal")


@pytest.mark.parametrize(("function", "path"), [(wl.split, "folder"), (wl.convert_decoder, "m.js")])
def test_a_pipeline_and_a_decoder_answer_as_a_graph_does(function, path, tmp_path):
    shapes = wl.infer("tiny_decoder", {"batch_size": 1})
    result, feeds = function(shapes, limits="spec", optimize=False), wl.make_feeds(shapes)
    assert result.save(tmp_path / path).exists() and wl.compare(shapes, result).ok
    assert_close(wl.run(result, feeds), session(shapes.model.to_proto())(feeds), 1e-4)
    assert result.mismatches.drop(columns="graph").equals(wl.mismatches(shapes, limits="spec", optimize=False))


def test_a_decoder_for_the_proposal_is_compared_but_has_no_generation_loop(tmp_path):
    decoder = wl.convert_decoder("tiny_decoder", target="proposal")
    assert decoder.graphs["step"].target == "proposal" and wl.compare("tiny_decoder", decoder).ok
    with pytest.raises(wl.FormatError, match="generates with today's WebNN"):
        decoder.save(tmp_path / "m.js")
    assert list(tmp_path.iterdir()) == []


def test_the_feeds_choose_the_branch_of_a_merged_decoder():
    path = fixture("zoo/t5_decoder_merged.onnx")
    decoder = wl.convert_decoder(path)
    assert set(decoder.mismatches.graph) == {"prompt", "step"}
    both, one = wl.compare(path, decoder), wl.compare(path, decoder, values={"use_cache_branch": [True]})
    assert both.ok and one.ok and len(both) == 2 * len(one)
    for flag in (False, True):
        feeds = wl.make_feeds(wl.infer(path, values={"use_cache_branch": [flag]}))
        assert_close(wl.run(decoder, feeds), session(path)(feeds), 1e-4)
    del feeds["use_cache_branch"]
    with pytest.raises(wl.ShapeError, match=r"must choose one of the graphs .*use_cache_branch"):
        wl.run(decoder, feeds)


def test_a_refusal_keeps_its_tables_through_pickle():
    with pytest.raises(wl.ConversionError) as caught:
        wl.convert(parse("(float[n] x) => (int64[] y)", "y = NonZero(x)"))
    assert list(pickle.loads(pickle.dumps(caught.value)).blockers.op) == ["NonZero"]
