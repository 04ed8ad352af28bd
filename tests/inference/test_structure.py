"""Results survive copying, users' rules keep their interface, and our own faults are not blamed on the model."""

import copy
import pickle

import pytest
from support import assert_close, fixture, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.inference.registry import rule
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import ge

TWO = "(float[N, 2] x) => (float[] y)"
COPIES = {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy}


@pytest.fixture
def own_rules(monkeypatch):
    monkeypatch.setattr(rule, "entries", dict(rule.entries))


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("model", ["tiny_unet", "zoo/t5_decoder_merged.onnx"])
def test_a_copy_of_shapes_says_the_same(model, how):
    shapes = wl.infer(fixture(model) if model.endswith(".onnx") else model)
    sizes = shapes.constraints.example()
    expected = dict(shapes), shapes.evaluate(sizes), repr(shapes), shapes.explain(shapes.model.outputs[0])
    twin = COPIES[how](shapes)
    del shapes
    assert (dict(twin), twin.evaluate(sizes), repr(twin), twin.explain(twin.model.outputs[0])) == expected


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_converts_even_if_the_file_is_unsorted(how):
    model = parse(TWO, "y = Neg(a) a = Relu(x)")
    feeds = random_feeds(model, {"N": 3})
    assert_close(wl.run(wl.convert(COPIES[how](wl.infer(model))), feeds), session(model)(feeds))


def test_the_facts_of_a_result_cannot_change():
    shapes = wl.infer(parse(TWO, "y = Neg(x)"))
    long = ge(shapes["y"].shape[0], 5)
    with pytest.raises(RuntimeError, match="finished result"):
        shapes.facts.require(long, "a reason")
    for facts in (Facts(shapes.facts), shapes.context.facts):
        facts.require(long, "a reason")
        assert facts.proves(long) and not shapes.facts.proves(long) and not shapes.facts.constraints


def test_a_rule_may_ask_the_context_itself(own_rules):
    @wl.rule("Halve", domain="custom")
    def halve(c, x):
        c.require(ge(x.shape[0], 4), "it needs four rows")
        return x.with_shape(kernels.broadcast(c, (c.max(c.simplify(x.shape[0] // 2), 1), 1), (1, 3)))

    shapes = wl.infer(parse(TWO, "y = custom.Halve(x)"))
    assert str(shapes["y"].shape) == "(N//2, 3)"
    assert [(str(c.condition), c.node) for c in shapes.constraints] == [("N >= 4", "Halve(y)")]


@pytest.mark.parametrize("error", [TypeError, AssertionError, IndexError])
@pytest.mark.parametrize(("op", "domain"), [("Relu", ""), ("Gelu", "com.microsoft")])
def test_our_own_mistake_is_not_blamed_on_the_model(own_rules, op, domain, error):
    @wl.rule(op, domain=domain)
    def broken(c, x):
        raise error("a slip")

    (found,) = wl.infer(parse(TWO, f"y = {domain}.{op}(x)".replace("= .", "= "))).diagnostics
    assert found.kind == "rule-failed" and "a slip" in found.message and "fault in webnn-lab" in found.message
    assert "does not have the inputs" not in found.message


@pytest.mark.parametrize("node", ["Conv(x)", "Cast(x)", "MaxPool(x)", "com.microsoft.MatMulNBits(x)"])
def test_a_malformed_node_is_named_as_such(node):
    (found,) = wl.infer(parse(TWO, f"y = {node}")).diagnostics
    assert found.kind == "unresolved" and "does not have the inputs and attributes" in found.message
