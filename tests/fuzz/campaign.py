"""Runs many seeds, keeps the counts, and writes down each distinct fault."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

from fuzz.case import Case, Outcome, Result
from fuzz.checks import CPU_SECONDS, STAGES, examine, run_reference
from fuzz.generate import generate
from fuzz.shrink import shrink
from fuzz.worker import Lost, Worker

GRAVEST_FIRST = [outcome for outcome in Outcome if outcome.is_fault]
GRAVEST_FIRST += [Outcome.UNDEFINED, Outcome.UNCHECKED, Outcome.DECLARED, Outcome.AGREES, Outcome.REFUSED]
REFERENCE_LOST = "onnxruntime ends the process on the original model"


class Fault(NamedTuple):
    seed: int
    case: Case
    result: Result

    @property
    def kind(self):
        """Faults that shrink to the same operators are taken to be the same."""
        operators = sorted({node.op_type for node in self.case.model.graph.node})
        return self.result.outcome, self.result.backend, *operators

    def text(self):
        """ONNX text, under comments that say how it fails."""
        case, result = self.case, self.result
        sizes, feeds = case.points[result.point or 0]
        settings = [f"Seed {self.seed}", f"{result.stage} on {result.backend}", f"at {sizes}", f"dims={case.dims}"]
        settings += [f"{name}={value!r}" for name, value in case.options.items()]
        if case.through_file:
            settings.append("saved and read back")
        lines = [", ".join(settings)]
        lines.append(f"{result.outcome.value.capitalize()}: {result.detail}"[:700])
        lines += [f"{name} = {np.array2string(x, separator=', ', threshold=40)}" for name, x in feeds.items()]
        return "".join(f"# {' '.join(line.split())}\n" for line in lines) + onnx.printer.to_text(case.model) + "\n"


class Campaign:
    def __init__(self, backends=("cpu",), shrink_seconds=30):
        self.backends, self.shrink_seconds = list(backends), shrink_seconds
        self.worker, self.begun = Worker(backends), time.monotonic()
        self.graphs, self.stages, self.reasons, self.operators = Counter(), Counter(), Counter(), Counter()
        self.faults, self.failed_seeds = {}, []

    def examine(self, case, backends, stages=STAGES, seconds=CPU_SECONDS):
        try:
            return self.worker.call(examine, case, backends, stages, seconds)
        except Lost as lost:
            fault = lost.result._replace(stage=stages[0], backend=backends[0])
        try:
            self.worker.call(run_reference, case)
        except Lost:
            return [Result(Outcome.UNDEFINED, "infer", detail=REFERENCE_LOST)]
        return [fault]

    def run(self, seed):
        """Check one seed. Returns its Fault if that is of a new kind."""
        try:
            case = self.worker.call(generate, seed)
        except Lost:  # none of the product has run so far
            self.graphs[Outcome.UNDEFINED] += 1
            self.reasons[Outcome.UNDEFINED, f"seed {seed} ends the process while its graph is made"] += 1
            return None
        self.operators.update(node.op_type for node in case.model.graph.node)
        results = self.examine(case, self.backends)
        if len(results) == 1 and results[0].outcome.is_fault:  # the process may be lost, and with it the stage
            results = [result for stage in STAGES for result in self.examine(case, self.backends, [stage])]
        self.stages.update((result.stage, result.backend, result.outcome) for result in results)
        self.reasons.update({(r.outcome, r.detail[:80]) for r in results if r.detail and not r.outcome.is_fault})
        # Inference cannot be refused, so it does not make a graph agree that no target converts.
        telling = [result for result in results if result.stage != "infer" or result.outcome is not Outcome.AGREES]
        gravest = min(telling, key=lambda result: GRAVEST_FIRST.index(result.outcome))
        self.graphs[gravest.outcome] += 1
        if not gravest.outcome.is_fault:
            return None
        self.failed_seeds.append(seed)
        fault = Fault(seed, *self.shrink(case, gravest))
        return fault if self.faults.setdefault(fault.kind, fault) is fault else None

    def shrink(self, case, result):
        def examine_one_stage(candidate):
            return self.examine(candidate, [result.backend], [result.stage], seconds=2)

        return shrink(case, result, examine_one_stage, self.shrink_seconds)

    def summary(self):
        failed = len(self.failed_seeds)
        size = f"{self.graphs.total()} graphs with {len(self.operators)} operators"
        lines = [f"{size} in {time.monotonic() - self.begun:.0f} s: {failed} fail, in {len(self.faults)} ways."]
        if failed:
            lines.append(f"Their seeds: {', '.join(map(str, self.failed_seeds))}")
        lines.append(f"By the gravest outcome of each graph: {listed(self.graphs)}")
        for stage, backend in dict.fromkeys(key[:2] for key in self.stages):
            counts = Counter({key[2]: count for key, count in self.stages.items() if key[:2] == (stage, backend)})
            lines.append(f"  {stage} on {backend}: {listed(counts)}")
        lines.append("Graphs with an outcome that is no fault, by its reason:")
        lines += [f"  {n} {outcome.value}: {reason}" for (outcome, reason), n in self.reasons.most_common()]
        return "\n".join(lines)


def listed(counts):
    return ", ".join(f"{count} {outcome.value}" for outcome, count in counts.most_common())


@contextlib.contextmanager
def campaign(*arguments, **options):
    running = Campaign(*arguments, **options)
    try:
        yield running
    finally:
        running.worker.close()
