"""`vectors`: the conformance vectors as one object, which saves them, runs them and checks results."""

from __future__ import annotations

import base64
import functools
import json
import string
from collections import Counter
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from webnn_lab.backend.running import run as run_graph
from webnn_lab.base.card import Section, card
from webnn_lab.base.errors import FormatError, LabError, ShapeError, unknown_name
from webnn_lab.base.files import PathLike, as_path, read_file, read_json
from webnn_lab.base.saving import File, json_kind, marked_kind, write_together
from webnn_lab.proposal.in_browser import POLYFILL_FILE, call_in_worker
from webnn_lab.proposal.polyfill.module import polyfill
from webnn_lab.proposal.vectors.checker import (
    RESULTS_FORMAT,
    VECTORS_FORMAT,
    VERSION,
    Failure,
    Vector,
    array_of,
    differences,
    expectation_of,
    is_skipped,
    written,
)
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.draft import Validation
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand

if TYPE_CHECKING:
    import pandas as pd

Implementation: TypeAlias = Literal["builder", "polyfill", "browser"]
Results: TypeAlias = Mapping[str, Any]
"""The contents of a results file."""


def _resolved(argument: object, operands: Mapping[str, Operand]) -> object:
    if isinstance(argument, list):
        return [_resolved(item, operands) for item in argument]
    if isinstance(argument, dict):
        return {name: _resolved(item, operands) for name, item in argument.items()}
    return operands.get(argument, argument) if isinstance(argument, str) else argument


def _operands(b: Builder, network: Mapping[str, Any]) -> dict[str, Operand]:
    operands = {}
    for name, leaf in network["inputs"].items():
        operands[name] = b.constant(array_of(leaf)) if leaf.get("constant") else b.input(name, leaf["descriptor"])
    for call in network["operators"]:
        given = [_resolved(value, operands) for argument in call["arguments"] for value in argument.values()]
        result = getattr(b, call["name"])(*given)
        if isinstance(call["outputs"], list):
            operands.update(zip(call["outputs"], result))
        else:
            operands[call["outputs"]] = result
    return operands


def _described(x: Operand) -> dict[str, object]:
    shape = None if x.shape is None else [size if isinstance(size, int) else str(size) for size in x.shape]
    return {"dataType": x.dtype, "shape": shape}


def _attempt(key: str, work: Callable[[], object]) -> dict[str, object]:
    try:
        return {key: work()}
    except LabError as error:
        return {"error": f"{type(error).__name__}: {error}"}


def _run(graph: Graph, run: Mapping[str, Any]) -> dict[str, object]:
    feeds = {name: array_of(entry) for name, entry in run["inputs"].items()}

    def compute_shapes() -> object:
        shapes = graph.compute_shapes({name: array.shape for name, array in feeds.items()})
        return {name: list(shape) for name, shape in shapes.items()}

    def dispatch() -> object:
        outputs = {name: written(array) for name, array in run_graph(graph, feeds).items()}
        # `run` allocates its own outputs, so the caller's tensors are held against those.
        if run.get("mustFail") == "dispatch":
            for name, descriptor in run["outputTensors"].items():
                if outputs[name]["descriptor"] != descriptor:
                    raise ShapeError(f"The output {name} does not fit a tensor of {descriptor}.")
        return outputs

    return {"computeShapes": _attempt("shapes", compute_shapes), "dispatch": _attempt("outputs", dispatch)}


def run_on_builder(vector: Vector, validation: Validation) -> dict[str, object]:
    b, network = Builder(validation, empty_tensors=vector.get("emptyTensors", False)), vector["graph"]
    try:
        operands = _operands(b, network)
        graph = b.build({name: operands[name] for name in network["outputs"]})
    except LabError as error:
        return {"build": {"error": f"{type(error).__name__}: {error}"}}
    reported = {name: _described(operands[name]) for name in network["expectedOperands"]}
    return {"build": {"operands": reported}, "runs": [_run(graph, run) for run in vector["runs"]]}


class Vectors:
    """Conformance vectors for the dynamic shape proposal, in the format of web-platform-tests' WebNN vectors.

    `vectors()` gives them all. `save` writes them with a page that runs them in any browser, `run` runs them here, and
    `check` compares any implementation's results with them.

    Parameters
    ----------
    tests : list of dicts
        The vectors as plain data. They are kept as `tests`.

    Examples
    --------
    >>> few = wl.Vectors(wl.vectors().tests[:2])
    >>> few.check(few.run("builder")).empty
    True
    """

    def __init__(self, tests: list[Vector]) -> None:
        self.tests = tests

    def __len__(self) -> int:
        return len(self.tests)

    def _file(self) -> dict[str, object]:
        return {"format": VECTORS_FORMAT, "version": VERSION, "tests": self.tests}

    def save(self, folder: PathLike) -> Path:
        """Write `vectors.json`, and `vectors.html`, which needs no other file.

        Parameters
        ----------
        folder : path
            Where to write them.

        Returns
        -------
        pathlib.Path
            The page.

        Examples
        --------
        >>> wl.vectors().save("conformance").name
        'vectors.html'
        """
        folder = as_path(folder)
        head = f'{{"format": "{VECTORS_FORMAT}", "version": {VERSION}, "tests": [\n'
        text = head + ",\n".join(map(json.dumps, self.tests)) + "\n]}\n"
        data = File(text, json_kind("a file of conformance vectors", VECTORS_FORMAT))
        page = File(self._page(), marked_kind("the vectors' own page", rb"(?s).*<title>WebNN dynamic shapes: conform"))
        write_together({folder / "vectors.json": data, folder / "vectors.html": page})
        return folder / "vectors.html"

    def _page(self) -> str:
        modules = {"controls.js": _asset("controls.js"), "runner.js": _asset("runner.js"), POLYFILL_FILE: polyfill()}
        data = self._file() | {"expectations": [expectation_of(vector) for vector in self.tests]}
        return string.Template(_asset("page.html")).substitute(
            vectors=json.dumps(data).replace("<", r"\u003c"),
            modules=json.dumps({"imports": {f"vectors/{name}": _address(code) for name, code in modules.items()}}),
        )

    def run(self, implementation: Implementation | PathLike) -> Results:
        """Run the vectors on an implementation of the proposal.

        Parameters
        ----------
        implementation : str or path
            "builder" (`Builder`, on onnxruntime), "polyfill", "browser" (its own WebNN), or a JavaScript module that
            exports `install()` and takes the place of our polyfill.

        Returns
        -------
        dict
            The contents of a results file, for `check`.

        Examples
        --------
        >>> wl.Vectors(wl.vectors().tests[:1]).run("builder")["implementation"]
        'wl.Builder'
        """
        if implementation == "builder":
            results = {vector["name"]: run_on_builder(vector, "names") for vector in self.tests}
            return {"format": RESULTS_FORMAT, "version": VERSION, "implementation": "wl.Builder", "results": results}
        if implementation == "browser":
            address = None
        elif implementation == "polyfill":
            address = f"./{POLYFILL_FILE}"
        elif as_path(implementation).suffix in (".js", ".mjs"):
            address = _address(read_file(as_path(implementation)))
        else:
            raise LabError(unknown_name("implementation", implementation, get_args(Implementation)))
        arguments = {"vectors": self._file(), "implementation": Path(implementation).name, "polyfill": address}
        file: Results = call_in_worker(_asset("runner.js"), "runWith", arguments)
        return file

    def check(self, results: Results | PathLike) -> pd.DataFrame:
        """Compare an implementation's results with the vectors.

        Parameters
        ----------
        results : dict or path
            What `run` returned, or a results file.

        Returns
        -------
        pandas.DataFrame
            A row for each difference, so an empty table is a pass. The columns are `test`, `run`, `stage`, `expected`,
            `got`, and `explainer_is_silent`, which says what the proposal's explainer leaves open if the vector depends
            on that. `attrs["skipped"]` names the vectors that were skipped.

        Examples
        --------
        >>> one = wl.Vectors(wl.vectors().tests[:1])
        >>> one.check(one.run("builder") | {"results": {}}).got.tolist()
        ['no result']
        """
        import pandas as pd

        by_name = _read_results(results)
        rows = [
            (vector["name"], *difference, vector.get("explainerIsSilent", ""))
            for vector in self.tests
            for difference in differences(vector, by_name.get(vector["name"]))
        ]
        table = pd.DataFrame(rows, columns=["test", *Failure._fields, "explainer_is_silent"])
        table.attrs["skipped"] = [v["name"] for v in self.tests if is_skipped(v, by_name.get(v["name"]))]
        return table

    def to_frame(self) -> pd.DataFrame:
        """A row for each vector: its runs, the stages at which it must fail, and what the explainer leaves open."""
        import pandas as pd

        rows = []
        for vector in self.tests:
            stages = dict.fromkeys(filter(None, [vector.get("mustFail"), *[r.get("mustFail") for r in vector["runs"]]]))
            rows.append((vector["name"], len(vector["runs"]), ", ".join(stages), vector.get("explainerIsSilent", "")))
        return pd.DataFrame(rows, columns=["test", "runs", "must_fail_at", "explainer_is_silent"])

    def _open_questions(self) -> Counter[str]:
        return Counter(vector["explainerIsSilent"] for vector in self.tests if "explainerIsSilent" in vector)

    def headline(self) -> str:
        runs = sum(len(vector["runs"]) for vector in self.tests)
        return f"{len(self)} graphs with {runs} runs; on {self._open_questions().total()} the explainer is silent"

    def __repr__(self) -> str:
        return f"Vectors: {self.headline()}"

    def _repr_html_(self) -> str:
        questions = Section("What the explainer leaves open", ["", "vectors"], self._open_questions().most_common())
        return card("Conformance vectors", self.headline(), questions)


def vectors() -> Vectors:
    """Get the conformance vectors for the proposal's 14 operators, `computeShapes` and deferred validation.

    Returns
    -------
    Vectors
        The tests, with methods that save them, run them and check an implementation's results.

    Examples
    --------
    >>> wl.vectors()
    Vectors: 139 graphs with 346 runs; on 30 the explainer is silent
    """
    return Vectors(json.loads(_asset("vectors.json")))


@functools.cache
def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _address(module: str) -> str:
    """A JavaScript module as an address that holds it. A page from a file may import no other file."""
    return "data:text/javascript;base64," + base64.b64encode(module.encode()).decode()


def _read_results(results: Results | PathLike) -> Mapping[str, object]:
    where = "The results" if isinstance(results, Mapping) else str(results)
    file = results if isinstance(results, Mapping) else read_json(as_path(results))
    if not isinstance(file, Mapping) or file.get("format") != RESULTS_FORMAT:
        raise FormatError(f'{where} must be a JSON object whose "format" is "{RESULTS_FORMAT}".')
    if file.get("version") != VERSION:
        raise FormatError(f"{where} has version {file.get('version')!r}, but this release reads version {VERSION}.")
    if not isinstance(file.get("results"), Mapping):
        raise FormatError(f'{where} needs "results": an object with an entry for each vector\'s name.')
    by_name: Mapping[str, object] = file["results"]
    return by_name
