import copy
import json
import runpy

import pytest
from support import ROOT

import webnn_lab as wl
from webnn_lab.backend.browser_process import shared_browser
from webnn_lab.backend.browser_worker import FLAGS
from webnn_lab.cli import main
from webnn_lab.proposal.vectors.suite import run_on_builder
from webnn_lab.webnn.operators import OPERATORS

MODULUS = "modulusFloor of int32 data, with every pair of signs"


@pytest.fixture(scope="module")
def vectors():
    return wl.vectors()


@pytest.fixture(scope="module")
def ours(vectors):
    return json.loads(json.dumps(vectors.run("builder")))


def test_the_packaged_vectors_are_those_of_their_sources(vectors, monkeypatch):
    """If this fails, run `make vectors`. The last bits of onnxruntime's Resize may differ between processors."""
    monkeypatch.syspath_prepend(ROOT / "tools")
    text = runpy.run_path(str(ROOT / "tools" / "record_vectors.py"))["vectors_text"]()
    assert vectors.tests == json.loads(text, parse_float=lambda number: pytest.approx(float(number), rel=1e-6))


def test_every_new_operator_runs_at_several_sizes(vectors):
    several = [v for v in vectors.tests if sum("mustFail" not in run for run in v["runs"]) > 1]
    covered = {call["name"] for vector in several for call in vector["graph"]["operators"]}
    new = {name for name, operator in OPERATORS.items() if operator.proposal}
    assert len(new) == 14 and new <= covered
    table = vectors.to_frame()
    assert table.test.is_unique
    assert set(table.must_fail_at) == {"", "build", "computeShapes", "dispatch"}


def test_the_known_case_of_wrapping(vectors):
    """2**32 - 37 leaves 3 when divided by 24, so 37 is padded to 40 and not to 48."""
    (vector,) = [v for v in vectors.tests if v["name"] == "padding to a block of 24 by 0 - length in uint32"]
    (output,) = vector["runs"][-1]["expectedOutputs"].values()
    assert output["descriptor"]["shape"] == [40] and "wraps" in vector["explainerIsSilent"]


def test_our_builder_passes(vectors, ours):
    assert vectors.check(ours).to_dict("records") == []


def test_with_expressions_only_the_names_of_derived_sizes_differ(vectors, ours):
    results = {vector["name"]: run_on_builder(vector, "expressions") for vector in vectors.tests}
    differences = vectors.check(ours | {"results": results})
    assert list(differences.test) == ["each derived size gets a name of its own"]


def first_output(result):
    return next(iter(result["runs"][0]["dispatch"]["outputs"].values()))


@pytest.mark.parametrize(
    ("test", "change", "stage", "expected", "got"),
    [
        (
            MODULUS,
            lambda r: first_output(r)["data"].__setitem__(1, -1),
            "dispatch",
            "element 1 of modulusFloor0 is 2",
            "-1",
        ),
        (
            MODULUS,
            lambda r: first_output(r)["data"].__setitem__(0, "NaN"),
            "dispatch",
            "element 0 of modulusFloor0 is 1",
            "NaN",
        ),
        (
            MODULUS,
            lambda r: first_output(r)["data"].__setitem__(0, None),
            "dispatch",
            "element 0 of modulusFloor0 is 1",
            "None",
        ),
        (MODULUS, lambda r: first_output(r)["data"].pop(), "dispatch", "modulusFloor0 has 4 elements", "3"),
        (
            MODULUS,
            lambda r: first_output(r)["descriptor"].update(dataType="int64"),
            "dispatch",
            "modulusFloor0 is int32[4]",
            "int64[4]",
        ),
        (
            MODULUS,
            lambda r: r["runs"][0].update(computeShapes={"shapes": {}}),
            "computeShapes",
            "modulusFloor0 is [4]",
            "no result",
        ),
        (MODULUS, lambda r: r["runs"][0].update(dispatch={"error": "lost"}), "dispatch", "outputs", "lost"),
        (MODULUS, lambda r: r.update(build=7), "build", "a graph", "no result"),
        (MODULUS, lambda r: r.update(build=None, skipped="too hard"), "build", "a graph", "no result"),
        ("a name cannot be empty", lambda r: r.update(build={"operands": {}}), "build", "an error", "no error"),
        ("a name cannot be empty", lambda r: r.update(build={"lacks": "relu()"}), "build", "an error", "no relu()"),
        ("matmul defers its inner sizes", lambda r: r.update(build={"error": "early"}), "build", "a graph", "early"),
        (
            "matmul defers its inner sizes",
            lambda r: r["runs"][2].update(computeShapes={"shapes": {}}),
            "computeShapes",
            "an error",
            "no error",
        ),
        (
            "squeeze without axes is unranked",
            lambda r: r["build"]["operands"]["squeeze0"].update(shape=["a", "b"]),
            "build",
            "squeeze0 is float32 of unknown rank",
            "float32[a, b]",
        ),
    ],
)
def test_the_checker_finds_each_kind_of_difference(vectors, ours, test, change, stage, expected, got):
    changed = copy.deepcopy(ours["results"][test])
    change(changed)
    table = vectors.check(ours | {"results": ours["results"] | {test: changed}})
    assert table[["test", "stage", "expected", "got"]].to_numpy().tolist() == [[test, stage, expected, got]]


def test_no_results_is_no_pass(vectors, ours):
    assert set(vectors.check(ours | {"results": {}}).test) == {vector["name"] for vector in vectors.tests}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "not valid JSON"),
        ("[]", "webnn-dynamic-shape-results"),
        ('{"format": "webnn-dynamic-shape-results", "version": 2}', "has version 2"),
        ('{"format": "webnn-dynamic-shape-results", "version": 1}', 'needs "results"'),
    ],
)
def test_a_file_that_is_not_results(vectors, tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(wl.FormatError, match=message):
        vectors.check(tmp_path / "r.json")


def test_an_unknown_implementation(vectors):
    with pytest.raises(wl.LabError, match="polyfill"):
        vectors.run("polyfil")


def test_commands(vectors, ours, tmp_path, capsys):
    assert main(["polyfill", "--output", str(tmp_path / "p.js")]) == 0
    assert (tmp_path / "p.js").read_text("utf-8") == wl.polyfill()
    assert main(["vectors", str(tmp_path)]) == 0
    saved = json.loads((tmp_path / "vectors.json").read_text("utf-8"))
    assert saved == {"format": "webnn-dynamic-shape-vectors", "version": 1, "tests": vectors.tests}
    silent = "expandDynamic broadcasts one way"
    for without, status, shown in (("", 0, "No differences"), (silent, 0, "both ways"), (MODULUS, 1, "no result")):
        results = {name: result for name, result in ours["results"].items() if name != without}
        (tmp_path / "r.json").write_text(json.dumps(ours | {"results": results}))
        assert main(["check-vectors", str(tmp_path / "r.json")]) == status
        assert shown in capsys.readouterr().out


@pytest.mark.long
def test_a_broken_implementation_fails_where_it_is_broken(vectors, browser, tmp_path):
    code = wl.polyfill()
    faults = {
        "modulusFloor: floorRemainder": "modulusFloor: (a, b) => a % b",
        "shape[axis] === sizes.get(size)": "true",
    }
    for right, wrong in faults.items():
        assert code.count(right) == 1
        code = code.replace(right, wrong)
    (tmp_path / "broken.js").write_text(code, "utf-8")
    found = set(vectors.check(vectors.run(tmp_path / "broken.js")).test)
    assert found >= {"modulusFloor by 4 on a chain, of both signs", "equal names need equal values across inputs"}
    assert "modulusTruncate by 4 on a chain, of both signs" not in found


@pytest.mark.long
def test_the_page_runs_from_a_file_and_the_polyfill_passes(vectors, browser, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    address, tables = vectors.save(tmp_path).as_uri(), {}
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shared_browser().executable, args=FLAGS)
        page = chromium.new_page()
        page.goto(address)
        for button in ("Run under the polyfill", "Run in this browser"):
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("status")).to_contain_text("skipped.", timeout=120_000)
            with page.expect_download() as saving:
                page.get_by_role("link", name="Save the results").click()
            tables[button] = table = vectors.check(saving.value.path())
            assert set(page.locator("tr.differs td:nth-child(2)").all_inner_texts()) == set(table.test)
            assert page.locator("tr.skipped").count() == len(table.attrs["skipped"])
            assert page.locator("tbody tr").count() == len(vectors)
        chromium.close()
    polyfilled, today = tables.values()
    assert polyfilled.to_dict("records") == [] and polyfilled.attrs["skipped"] == []
    assert "no reshapeDynamic()" in set(today.got) and today.attrs["skipped"]


@pytest.mark.long
def test_the_page_and_check_find_the_same_planted_differences(vectors, browser, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    by_name = {vector["name"]: vector for vector in copy.deepcopy(vectors.tests)}
    element, unranked, accepted, right = tests = [
        by_name[name]
        for name in (
            MODULUS,
            "squeeze without axes is unranked",
            "matmul defers its inner sizes",
            "each derived size gets a name of its own",
        )
    ]
    element["runs"][0]["expectedOutputs"]["modulusFloor0"]["data"][1] += 1
    unranked["graph"]["expectedOperands"]["squeeze0"]["shape"] = [None]
    accepted["mustFail"] = "build"
    planted = wl.Vectors(tests)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shared_browser().executable, args=FLAGS)
        page = chromium.new_page()
        page.goto(planted.save(tmp_path).as_uri())
        page.get_by_role("button", name="Run under the polyfill").click()
        expect(page.get_by_role("status")).to_contain_text("1 pass, 3 differ", timeout=120_000)
        details = page.locator("tr.differs td:nth-child(4)").all_inner_texts()
        chromium.close()
    table = planted.check(planted.run("polyfill"))
    assert right["name"] not in set(table.test)
    assert all(f"expected {expected};" in shown for expected, shown in zip(table.expected, details, strict=True))
