// Holds one vector's result against it, for the page. checker.py does the same for results from anywhere.
import { numberOf } from "vectors/runner.js";

const asText = JSON.stringify;
const instead = (outcome) => outcome.error ?? (outcome.lacks ? `no ${outcome.lacks}` : "no error");

function* operandDifferences({ inputs, expectedOperands }, reported) {
  const taken = new Set(["", ...Object.values(inputs).flatMap(({ descriptor }) => descriptor.shape)]);
  const anonymous = (size) => {
    if (typeof size !== "string" || taken.has(size)) return size;
    taken.add(size);
    return null;
  };
  for (const [name, expected] of Object.entries(expectedOperands)) {
    const { dataType, shape } = reported[name];
    if (dataType !== expected.dataType || asText(shape?.map(anonymous) ?? null) !== asText(expected.shape)) {
      const wanted = asText(expected.shape?.map((size) => size ?? "a new name") ?? null);
      yield ["", "build", `${name} is ${expected.dataType} ${wanted}`, `${dataType} ${asText(shape)}`];
    }
  }
}

function isClose(got, expected, tolerance) {
  const [a, b] = [got, expected].map(numberOf);
  return a === b || Object.is(a, b) || Math.abs(Number(a - b)) <= tolerance;
}

function* runDifferences(run, { computeShapes, dispatch }, tolerance) {
  const expected = Object.entries(run.expectedOutputs ?? {});
  if (run.mustFail === "computeShapes") {
    if (!computeShapes.error) yield ["computeShapes", "an error", instead(computeShapes)];
  } else if (!computeShapes.shapes) {
    yield ["computeShapes", "shapes", instead(computeShapes)];
  } else {
    for (const [name, { descriptor }] of expected) {
      const [wanted, got] = [descriptor.shape, computeShapes.shapes[name]].map((shape) => asText(shape));
      if (wanted !== got) yield ["computeShapes", `${name} is ${wanted}`, got];
    }
  }
  if (run.mustFail) {
    if (!dispatch.error) yield ["dispatch", "an error", instead(dispatch)];
  } else if (!dispatch.outputs) {
    yield ["dispatch", "outputs", instead(dispatch)];
  } else {
    for (const [name, { data }] of expected) {
      const got = dispatch.outputs[name].data;
      const index = data.findIndex((wanted, at) => !isClose(got[at], wanted, tolerance));
      if (index >= 0) yield ["dispatch", `element ${index} of ${name} is ${data[index]}`, got[index]];
    }
  }
}

/** Each difference as [run, stage, expected, got]. */
export function* differences(vector, { skipped, build, runs }) {
  if (skipped || (vector.mayFailAtBuild && build.error)) return;
  if (vector.mustFail === "build") {
    if (!build.error) yield ["", "build", "an error", instead(build)];
  } else if (!build.operands) {
    yield ["", "build", "a graph", instead(build)];
  } else {
    yield* operandDifferences(vector.graph, build.operands);
    for (const [index, run] of vector.runs.entries()) {
      for (const found of runDifferences(run, runs[index], vector.tolerance.value)) yield [run.name, ...found];
    }
  }
}
