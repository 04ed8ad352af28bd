// Replays a recorded graph at one set of input shapes, to get a graph for today's WebNN.
import { OPERATORS } from "./operators.js";
import { checkOperands, mapOperands, operandsOf, refusal } from "./arguments.js";
import { interpret, startsOfParts } from "./interpreter.js";
import { StaticGraph } from "./native.js";
import { relaid, resultShapes, staticCall } from "./shapes.js";
import { Value, checkSizes, countOf, elementsFrom, isEmpty, isFloat, isNumber, listText, need } from "./values.js";

/** A larger result, such as a mask, is left to the browser unless a shape depends on it. */
const SMALL_RESULT = 2 ** 16;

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

/** Whether the interpreter can compute a result that no shape needs, and that is no larger than what it holds already. */
function suitsInterpreter(operands, shapes) {
  if (!operands.every((x) => x.elements || (x.data && countOf(x.shape) <= SMALL_RESULT))) return false;
  return countOf(shapes[0]) <= Math.max(SMALL_RESULT, ...operands.map((x) => countOf(x.shape)));
}

function replayCall(recording, graph, recorded, args) {
  const { op, results: [{ dataType, evaluable }] } = recorded;
  checkOperands(op, args);
  const call = staticCall(op, args);
  const shapes = resultShapes(call, recording.emptyTensors);
  for (const shape of shapes) checkSizes(shape, recording.emptyTensors, "the result");
  const operands = op === "shape" ? [] : operandsOf(args);
  // A graph for today's WebNN goes to the browser as it is, constants and all.
  const folds = recording.hasChains && evaluable && suitsInterpreter(operands, shapes);
  if (!recording.interpreted.has(recorded) && !folds) return addToGraph(graph, call, shapes, dataType);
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

// The two moduli of tensor data, from operators that the browser has. Unlike a - b * floor(a / b), both are exact.

/** Long division. Each subtraction is exact. A quotient of 2^128 or more gives NaN, as a divisor of 0 does. */
function floatRemainder(graph, a, b) {
  const number = (value) => graph.filled("float32", [], value);
  const size = graph.call("abs", b);
  let rest = graph.call("abs", a);
  for (let exponent = 127; exponent >= 0; exponent--) {
    const part = graph.call("mul", size, number(2 ** exponent));
    rest = graph.call("where", graph.call("greaterOrEqual", rest, part), graph.call("sub", rest, part), rest);
  }
  rest = graph.call("where", graph.call("lesser", rest, size), rest, number(NaN));
  return graph.call("where", graph.call("lesser", a, number(0)), graph.call("neg", rest), rest);
}

/**
 * A number that differs from a by a multiple of b, and is smaller than b in size. Browsers do not divide int64, so each
 * round takes away a quotient that is estimated in float32. That removes at least 21 bits.
 */
function integerRemainder(graph, a, b) {
  const estimate = graph.call("cast", b, "float32");
  let rest = a;
  for (let round = 0; round < 4; round++) {
    const quotient = graph.call("div", graph.call("cast", rest, "float32"), estimate);
    rest = graph.call("sub", rest, graph.call("mul", graph.call("cast", quotient, "int64"), b));
  }
  return rest;
}

/** The remainder with the sign of `model`, from one that may have the other sign. */
function withSignOf(graph, rest, model, b) {
  const zero = graph.filled(rest.dataType, [], 0);
  const [below, above] = ["lesser", "greater"].map((op) => (x) => graph.call(op, x, zero));
  const size = graph.call("where", below(b), graph.call("neg", b), b);
  const tooLow = graph.call("logicalAnd", below(rest), above(model));
  const tooHigh = graph.call("logicalAnd", above(rest), below(model));
  const raised = graph.call("where", tooLow, graph.call("add", rest, size), rest);
  return graph.call("where", tooHigh, graph.call("sub", rest, size), raised);
}

function addModulus(graph, op, args) {
  const { dataType } = args.a;
  const cast = (x, type) => (x.dataType === type ? x : graph.call("cast", x, type));
  const [a, b] = [args.a, args.b].map((x) => cast(x, isFloat(dataType) ? "float32" : "int64"));
  const rest = (isFloat(dataType) ? floatRemainder : integerRemainder)(graph, a, b);
  return cast(withSignOf(graph, rest, op === "modulusFloor" ? b : a, b), dataType);
}

// Calls that read an empty tensor and still have a result. The browser has no empty tensors, so it never sees one.

/** What a reduction of no elements gives. */
const NEUTRAL = {
  reduceSum: 0,
  reduceSumSquare: 0,
  reduceL1: 0,
  reduceL2: 0,
  reduceProduct: 1,
  reduceMax: -Infinity,
  reduceMin: Infinity,
  reduceLogSum: -Infinity,
  reduceLogSumExp: -Infinity,
  reduceMean: NaN,
};

function addWithoutEmpties(graph, { op, args }, shape, dataType) {
  if (op === "concat") {
    return graph.add(op, { ...args, inputs: args.inputs.filter((x) => !isEmpty(x.shape)) })[0];
  }
  if (Object.hasOwn(NEUTRAL, op)) return graph.filled(dataType, shape, NEUTRAL[op]);
  if (op === "pad" && (args.mode ?? "constant") === "constant") return graph.filled(dataType, shape, args.value ?? 0);
  if (op === "gemm" && args.c) return graph.call("mul", graph.filled(dataType, shape, args.beta), args.c);
  if (op === "gemm" || op === "matmul") return graph.filled(dataType, shape, 0);
  need(op === "scatterND" || op === "scatterElements", "it has no result without the elements of an empty operand");
  need(isEmpty(args.indices.shape) && isEmpty(args.updates.shape), "indices and updates must be empty together");
  return args.input;
}
