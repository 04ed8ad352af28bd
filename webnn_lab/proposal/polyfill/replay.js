// The concrete pass: a recorded graph at one set of input shapes, as a graph for today's WebNN.
import { OPERATORS } from "./operators.js";
import { checkOperands, mapOperands, operandsOf, refusal } from "./arguments.js";
import { addWithoutEmpties } from "./empties.js";
import { interpret, startsOfParts } from "./interpreter.js";
import { addModulus } from "./modulus.js";
import { StaticGraph } from "./native.js";
import { relaid, resultShapes, staticCall } from "./shapes.js";
import { Value, checkSizes, countOf, elementsFrom, isEmpty, isNumber, listText, need } from "./values.js";

/** A larger result, such as a mask, is left to the browser unless a shape depends on it. */
const SMALL_ON_HOST = 2 ** 16;

/** The number that each name stands for. */
function sizesOfNames(inputs, inputShapes) {
  const sizes = new Map();
  const sources = new Map();
  for (const [name, { shape: declared }] of inputs) {
    const shape = inputShapes.get(name);
    need(shape, `The input ${name} is missing.`);
    const problem = `The input ${name} has the shape ${listText(shape)}, but it must be ${listText(declared)}`;
    need(shape.length === declared.length, `${problem}.`);
    declared.forEach((size, axis) => {
      if (isNumber(size)) return need(shape[axis] === size, `${problem}.`);
      if (!sizes.has(size)) {
        sizes.set(size, shape[axis]);
        sources.set(size, name);
      }
      const reason = `${size} is ${sizes.get(size)} in the input ${sources.get(size)}`;
      return need(shape[axis] === sizes.get(size), `${problem}, and ${reason}.`);
    });
  }
  return sizes;
}

/** Chromium refuses a stride or a dilation beyond the size that it steps through. It means the same as that size. */
export function withCappedSteps(op, args) {
  let sizes = args.sizes;
  if (["conv2d", "averagePool2d", "l2Pool2d", "maxPool2d"].includes(op)) {
    if (args.outputShapeRounding === "ceil" || args.outputSizes) return args;
    const [top, bottom, left, right] = args.padding ?? [0, 0, 0, 0];
    const [height, width] = relaid(args.input.shape, op === "conv2d" ? args.inputLayout : args.layout, "hw");
    sizes = [height + top + bottom, width + left + right];
  } else if (op !== "slice") {
    return args;
  }
  const capped = (steps) => steps?.map((step, axis) => Math.min(step, sizes[axis]));
  return { ...args, strides: capped(args.strides), dilations: capped(args.dilations) };
}

function addToGraph(graph, call, shapes, dataType) {
  const { op, args } = call;
  const { input, label } = args;
  const empty = (shape) => new Value(dataType, shape, { elements: [] });
  if (shapes.every(isEmpty)) return shapes.map(empty);
  if (operandsOf(args).some((x) => isEmpty(x.shape))) return [addWithoutEmpties(graph, call, shapes[0], dataType)];
  if (op === "split" && shapes.some(isEmpty)) {
    const starts = startsOfParts(shapes, args.axis);
    const part = (sizes, index) => graph.add("slice", { input, starts: starts[index], sizes, label })[0];
    return shapes.map((shape, index) => (isEmpty(shape) ? empty(shape) : part(shape, index)));
  }
  if (op === "modulusFloor" || op === "modulusTruncate") return [addModulus(graph, op, args)];
  if (OPERATORS[op].proposal) return graph.add("reshape", { input, newShape: shapes[0], label });
  return graph.add(op, withCappedSteps(op, args));
}

/** Whether the host can compute a result that no shape needs, and that is no larger than what it holds already. */
function suitsHost(operands, shapes) {
  if (!operands.every((x) => x.elements || (x.data && countOf(x.shape) <= SMALL_ON_HOST))) return false;
  return countOf(shapes[0]) <= Math.max(SMALL_ON_HOST, ...operands.map((x) => countOf(x.shape)));
}

function replayCall(recording, graph, recorded, args) {
  const { op, results: [{ dataType, evaluable }] } = recorded;
  checkOperands(op, args);
  const call = staticCall(op, args);
  const shapes = resultShapes(call, recording.emptyTensors);
  for (const shape of shapes) checkSizes(shape, recording.emptyTensors, "the result");
  const operands = op === "shape" ? [] : operandsOf(args);
  // A graph for today's WebNN goes to the browser as it is, constants and all.
  const folds = recording.hasChains && evaluable && suitsHost(operands, shapes);
  if (!recording.onHost.has(recorded) && !folds) return addToGraph(graph, call, shapes, dataType);
  for (const x of operands) x.elements ??= elementsFrom(x.dataType, x.data);
  return interpret(call, shapes, dataType).map((elements, index) => new Value(dataType, shapes[index], { elements }));
}

/** Validates a recording at some input shapes. Returns the Value of each output, and the graph that computes them. */
export function replay(recording, inputShapes) {
  const sizes = sizesOfNames(recording.inputs, inputShapes);
  const values = new Map();
  for (const [name, x] of recording.inputs) {
    checkSizes(inputShapes.get(name), recording.emptyTensors, `The input ${name}`);
    values.set(x, new Value(x.dataType, inputShapes.get(name), { name }));
  }
  const concrete = (x) => values.get(x) ?? x; // a constant is the same at all sizes
  const graph = new StaticGraph(recording.context);
  for (const recorded of recording.calls) {
    const args = mapOperands(recorded.args, concrete);
    try {
      replayCall(recording, graph, recorded, args).forEach((x, index) => values.set(recorded.results[index], x));
    } catch (cause) {
      if (!(cause instanceof TypeError)) throw cause;
      const named = [...sizes].map(([name, size]) => `${name} = ${size}`).join(", ");
      throw refusal(recorded.op, args, cause, named && ` Here ${named}.`);
    }
  }
  const outputs = new Map([...recording.outputs].map(([name, x]) => [name, concrete(x)]));
  graph.finish(outputs);
  return { outputs, graph };
}
