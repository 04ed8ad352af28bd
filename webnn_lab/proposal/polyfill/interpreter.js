// The shape interpreter: the operators of shape chains, evaluated in JavaScript in each operand's own type.
import { OPERATORS } from "./operators.js";
import { allAxes } from "./shapes.js";
import { bitsOf, countOf, elementOf, isFloat, need } from "./values.js";

const MAX_INTERPRETED = 2 ** 24;
const isKnown = (element) => typeof element === "bigint" || typeof element === "number";
const larger = (a, b) => (a > b || Number.isNaN(a) ? a : b);
const smaller = (a, b) => (a < b || Number.isNaN(a) ? a : b);

function divisor(b) {
  need(b !== 0n, "an integer is divided by 0");
  return b;
}

function floorRemainder(a, b) {
  const rest = a % divisor(b);
  return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

function power(base, exponent) {
  if (typeof base === "number") return base ** exponent;
  if (exponent < 0n) return 1n / divisor(power(base, -exponent));
  let result = 1n;
  for (const bit of exponent.toString(2)) result = BigInt.asIntN(64, result * result * (bit === "1" ? base : 1n));
  return result;
}

/** Each takes the elements of its operands, then the call's arguments. Its result is then cast to the result's type. */
const ARITHMETIC = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / divisor(b),
  modulusTruncate: (a, b) => a % divisor(b),
  modulusFloor: floorRemainder,
  pow: power,
  max: larger,
  min: smaller,
  equal: (a, b) => Number(a === b),
  notEqual: (a, b) => Number(a !== b),
  greater: (a, b) => Number(a > b),
  greaterOrEqual: (a, b) => Number(a >= b),
  lesser: (a, b) => Number(a < b),
  lesserOrEqual: (a, b) => Number(a <= b),
  logicalAnd: (a, b) => Number(Boolean(a && b)),
  logicalOr: (a, b) => Number(Boolean(a || b)),
  logicalXor: (a, b) => Number(!a !== !b),
  logicalNot: (a) => Number(!a),
  isNaN: (a) => Number(Number.isNaN(a)),
  isInfinite: (a) => Number(Math.abs(Number(a)) === Infinity),
  abs: (a) => (a < 0 ? -a : a),
  neg: (a) => -a,
  sign: (a) => Math.sign(Number(a)),
  relu: (a) => larger(a, 0),
  clamp: (a, { minValue, maxValue }) => {
    if (a < minValue) return minValue;
    return a > maxValue ? maxValue : a;
  },
  ceil: Math.ceil,
  floor: Math.floor,
  roundEven: (a) => (Math.abs(a % 1) === 0.5 ? 2 * Math.round(a / 2) : Math.round(a)),
  sqrt: Math.sqrt,
  reciprocal: (a) => 1 / a,
  exp: Math.exp,
  log: Math.log,
};

/** The elements of a tensor, from a function of their coordinates. */
function tabulate(shape, element) {
  const index = shape.map(() => 0);
  return Array.from({ length: countOf(shape) }, () => {
    const result = element(index);
    for (let axis = shape.length - 1; axis >= 0 && ++index[axis] === shape[axis]; axis--) index[axis] = 0;
    return result;
  });
}

/** Where some coordinates lie among the elements of a shape, which is broadcast to them. */
function offsetOf(shape, index) {
  const skipped = index.length - shape.length;
  return shape.reduce((offset, size, axis) => offset * size + (size === 1 ? 0 : index[skipped + axis]), 0);
}

const elementAt = (x, index) => x.elements[offsetOf(x.shape, index)];

/** A result whose coordinate on each axis comes from the same axis of the input. */
function moved(input, shape, source) {
  return tabulate(shape, (index) => elementAt(input, index.map(source)));
}

/** A function of elements in a type. What it would compute from a name, or from an unknown number, is unknown. */
function typed(dataType, formula, args) {
  return (...elements) => (elements.every(isKnown) ? elementOf(dataType, formula(...elements, args)) : null);
}

/** An index as a coordinate. WebNN clamps indices, and counts negative ones from the end. */
function coordinate(index, size) {
  need(size > 0, "an empty axis has nothing to index");
  const clamped = Math.min(Math.max(Number(index), -size), size - 1);
  return clamped < 0 ? clamped + size : clamped;
}

const reduction = (formula, neutral) => (args, _, dataType) => {
  const { input, axes = allAxes(input.shape) } = args;
  const kept = input.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  const results = Array(countOf(kept)).fill(elementOf(dataType, neutral));
  const combine = typed(dataType, formula);
  tabulate(input.shape, (index) => {
    const offset = offsetOf(kept, index);
    results[offset] = combine(results[offset], elementAt(input, index));
  });
  return results;
};

const unchanged = ({ input }) => input.elements;

/** Each takes the arguments of a static call, and the shape and type of its result. */
const KERNELS = {
  shape: ({ input }) => input.shape.map((size) => (typeof size === "number" ? BigInt(size) : size)),
  range({ start, delta }, [length], dataType) {
    const element = typed(dataType, (first, step, index) => first + step * index);
    const counted = isFloat(dataType) ? Number : BigInt;
    return Array.from({ length }, (_, index) => element(start.elements[0], delta.elements[0], counted(index)));
  },
  cast({ input }, _, dataType) {
    const keepsSizes = !isFloat(dataType) && bitsOf(dataType) >= 32;
    const cast = typed(dataType, (element) => element);
    return input.elements.map((element) => (keepsSizes && typeof element === "string" ? element : cast(element)));
  },
  where({ condition, trueValue, falseValue }, shape) {
    return tabulate(shape, (index) => {
      const holds = elementAt(condition, index);
      return isKnown(holds) ? elementAt(holds ? trueValue : falseValue, index) : null;
    });
  },
  identity: unchanged,
  reshape: unchanged,
  squeeze: unchanged,
  unsqueeze: unchanged,
  reshapeTo2d: unchanged,
  expand: ({ input }, shape) => moved(input, shape, (i) => i),
  tile: ({ input }, shape) => moved(input, shape, (i, axis) => i % input.shape[axis]),
  slice({ input, starts, strides }, shape) {
    return moved(input, shape, (i, axis) => starts[axis] + i * (strides?.[axis] ?? 1));
  },
  reverse({ input, axes = allAxes(input.shape) }, shape) {
    return moved(input, shape, (i, axis) => (axes.includes(axis) ? shape[axis] - 1 - i : i));
  },
  transpose({ input, permutation = allAxes(input.shape).reverse() }, shape) {
    const source = (index) => index.map((_, axis) => index[permutation.indexOf(axis)]);
    return tabulate(shape, (index) => elementAt(input, source(index)));
  },
  concat({ inputs, axis }, shape) {
    const sources = inputs.flatMap((x) => Array.from({ length: x.shape[axis] }, (_, i) => [x, i]));
    return tabulate(shape, (index) => {
      const [x, i] = sources[index[axis]];
      return elementAt(x, index.with(axis, i));
    });
  },
  pad({ input, beginningPadding, mode = "constant", value = 0 }, shape, dataType) {
    return tabulate(shape, (index) => {
      const source = index.map((i, axis) => i - beginningPadding[axis]);
      const nearest = source.map((i, axis) => Math.min(Math.max(i, 0), input.shape[axis] - 1));
      const mirrored = nearest.map((edge, axis) => 2 * edge - source[axis]);
      const inside = (point) => point.every((i, axis) => i >= 0 && i < input.shape[axis]);
      const point = { constant: source, edge: nearest, reflection: mirrored }[mode];
      if (inside(point)) return elementAt(input, point);
      need(mode === "constant", `the input is too short for ${mode} padding`);
      return elementOf(dataType, value);
    });
  },
  triangular({ input, upper, diagonal }, shape, dataType) {
    return tabulate(shape, (index) => {
      const above = index.at(-1) - index.at(-2) - diagonal;
      return (upper ? above >= 0 : above <= 0) ? elementAt(input, index) : elementOf(dataType, 0);
    });
  },
  gather({ input, indices, axis }, shape) {
    const rank = indices.shape.length;
    return tabulate(shape, (index) => {
      const chosen = elementAt(indices, index.slice(axis, axis + rank));
      if (!isKnown(chosen)) return null;
      return elementAt(input, index.toSpliced(axis, rank, coordinate(chosen, input.shape[axis])));
    });
  },
  gatherElements({ input, indices, axis }, shape) {
    return tabulate(shape, (index) => {
      const chosen = elementAt(indices, index);
      return isKnown(chosen) ? elementAt(input, index.with(axis, coordinate(chosen, input.shape[axis]))) : null;
    });
  },
  cumulativeSum({ input, axis, exclusive, reversed }, shape, dataType) {
    const add = typed(dataType, ARITHMETIC.add);
    const totals = new Map();
    const lines = tabulate(shape, (index) => offsetOf(shape, index.with(axis, 0)));
    const results = Array(lines.length);
    const order = [...lines.keys()];
    for (const offset of reversed ? order.reverse() : order) {
      const before = totals.has(lines[offset]) ? totals.get(lines[offset]) : elementOf(dataType, 0);
      totals.set(lines[offset], add(before, input.elements[offset]));
      results[offset] = exclusive ? before : totals.get(lines[offset]);
    }
    return results;
  },
  reduceSum: reduction(ARITHMETIC.add, 0),
  reduceProduct: reduction(ARITHMETIC.mul, 1),
  reduceMax: reduction(larger, -Infinity),
  reduceMin: reduction(smaller, Infinity),
};

export function interprets(op) {
  const name = OPERATORS[op].twin ?? op;
  return name === "split" || Object.hasOwn(ARITHMETIC, name) || Object.hasOwn(KERNELS, name);
}

/** Where each part of a split starts. */
export function startsOfParts(shapes, axis) {
  let end = 0;
  return shapes.map((shape) => {
    end += shape[axis];
    return shape.map((size, index) => (index === axis ? end - size : 0));
  });
}

/** The elements of each result of a static call, whose operands have theirs. */
export function interpret({ op, args }, shapes, dataType) {
  need(countOf(shapes[0]) <= MAX_INTERPRETED, "the polyfill computes at most 2^24 elements of a tensor in JavaScript");
  if (op === "split") {
    const starts = startsOfParts(shapes, args.axis);
    return shapes.map((shape, part) => KERNELS.slice({ input: args.input, starts: starts[part] }, shape));
  }
  if (Object.hasOwn(KERNELS, op)) return [KERNELS[op](args, shapes[0], dataType)];
  const operands = Object.keys(OPERATORS[op].required).map((name) => args[name]);
  const formula = typed(dataType, ARITHMETIC[op], args);
  return [tabulate(shapes[0], (index) => formula(...operands.map((x) => elementAt(x, index))))];
}
