// The shapes that the browser cannot report: of operands with named sizes, of empty ones, and of shape chains.
// A rule takes sizes as numbers or names, and gives null for a size that it would compute from a name. It refuses only
// what numbers contradict. The browser checks each call again, in full, once the sizes are known.
import { OPERATORS } from "./operators.js";
import { operandsOf, shapeOperands } from "./arguments.js";
import { countOf, elementOf, isFloat, isNumber, isStatic, listText, need } from "./values.js";

const sumOf = (sizes) => sizes.reduce((a, b) => a + b, 0);
export const allAxes = (shape) => shape.map((_, axis) => axis);
/** Sizes in one layout, such as "nhwc", in the order of another. */
export const relaid = (shape, from, to) => [...to].map((letter) => shape[from.indexOf(letter)]);
const mayBeOne = (size) => size === 1 || !isNumber(size);
const computed = (sizes, formula) => (sizes.every(isNumber) ? formula(...sizes) : null);

function equalSize(a, b, what) {
  need(a === b || !isNumber(a) || !isNumber(b), `${what} must be equal, but are ${a} and ${b}`);
  return isNumber(b) ? b : a;
}

function checkAxes(axes, rank) {
  for (const axis of axes) need(axis < rank, `axis ${axis} does not exist at rank ${rank}`);
  need(new Set(axes).size === axes.length, "an axis is named twice");
  return axes;
}

function checkLength(name, items, length) {
  need(items.length === length, `${name} must have the length ${length}, not ${items.length}`);
  return items;
}

function productOf(sizes) {
  const factors = sizes.filter((size) => size !== 1);
  return factors.length === 1 ? factors[0] : computed(factors, (...numbers) => countOf(numbers));
}

function broadcastSize(a, b) {
  if (a === 1 || a === b) return b;
  if (b === 1) return a;
  if (!isNumber(a) && !isNumber(b)) return null;
  need(!isNumber(a) || !isNumber(b), `the sizes ${a} and ${b} do not broadcast`);
  return isNumber(a) ? a : b;
}

function broadcast(shapes) {
  const rank = Math.max(...shapes.map((shape) => shape.length));
  return Array.from({ length: rank }, (_, axis) => shapes.map((shape) => shape.at(axis - rank)))
    .map((sizes) => sizes.filter((size) => size !== undefined))
    .map((sizes) => sizes.reduce(broadcastSize));
}

function checkExpansion(shape, target) {
  need(shape.length <= target.length, `rank ${shape.length} does not broadcast to rank ${target.length}`);
  shape.forEach((size, axis) => {
    const wanted = target.at(axis - shape.length);
    need(size === 1 || size === wanted || !isStatic([size, wanted]), `${size} does not broadcast to ${wanted}`);
  });
  return target;
}

function reduced({ shape }, axes, keepDimensions) {
  checkAxes(axes, shape.length);
  const kept = shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  return keepDimensions ? kept : shape.filter((_, axis) => !axes.includes(axis));
}

function matmulShape(a, b) {
  equalSize(a.at(-1), b.at(-2), "the inner sizes");
  return [...broadcast([a.slice(0, -2), b.slice(0, -2)]), a.at(-2), b.at(-1)];
}

/** The two spatial sizes of a result, from `formula(size, extent of the window, stride, padding, axis)`. */
function windows(sides, kernel, { padding = [0, 0, 0, 0], strides = [1, 1], dilations = [1, 1] }, formula) {
  checkLength("padding", padding, 4);
  const steps = [...checkLength("strides", strides, 2), ...checkLength("dilations", dilations, 2)];
  need(!steps.includes(0), "strides and dilations must be at least 1");
  return sides.map((side, axis) => {
    const added = padding[2 * axis] + padding[2 * axis + 1];
    const extent = (length) => (length - 1) * dilations[axis] + 1;
    return computed([side, kernel[axis]], (size, length) => formula(size, extent(length), strides[axis], added, axis));
  });
}

const sliding = (round) => (size, extent, stride, added) => {
  need(extent <= size + added, `a window of ${extent} does not fit a padded size of ${size + added}`);
  return round((size + added - extent) / stride) + 1;
};

function pooled(args) {
  const [batch, channels, ...sides] = relaid(args.input.shape, args.layout, "nchw");
  const kernel = checkLength("windowDimensions", args.windowDimensions ?? sides, 2);
  const whole = !args.windowDimensions && !args.padding && !args.dilations;
  const sizes = whole ? [1, 1] : windows(sides, kernel, args, sliding(Math[args.outputShapeRounding]));
  return relaid([batch, channels, ...checkLength("outputSizes", args.outputSizes ?? sizes, 2)], "nchw", args.layout);
}

function layerShapes({ input, steps, hiddenSize, direction, returnSequence }, states) {
  equalSize(input.shape[0], steps, "steps and the input's first size");
  const state = [direction === "both" ? 2 : 1, input.shape[1], hiddenSize];
  const shapes = Array(states).fill(state);
  return returnSequence ? [...shapes, [steps, ...state]] : shapes;
}

function alongAxis({ input, axis }) {
  checkAxes([axis], input.shape.length);
  return input.shape;
}

/** How many elements a range has. Its operands hold BigInts or floats. */
function rangeLength(dataType, start, limit, delta) {
  if (isFloat(dataType)) {
    const length = Math.ceil(elementOf(dataType, limit - start) / delta);
    need(Number.isFinite(length), "the range has no finite length");
    return Math.max(length, 0);
  }
  const [span, step] = delta > 0n ? [limit - start, delta] : [start - limit, -delta];
  return span > 0n ? Number((span + step - 1n) / step) : 0;
}

const RULES = {
  softmax: alongAxis,
  cumulativeSum: alongAxis,
  batchNormalization: alongAxis,
  scatterElements: alongAxis,
  argMin: ({ input, axis, keepDimensions }) => reduced(input, [axis], keepDimensions),
  argMax: ({ input, axis, keepDimensions }) => reduced(input, [axis], keepDimensions),
  matmul: ({ a, b }) => matmulShape(a.shape, b.shape),
  gemm({ a, b, c, aTranspose, bTranspose }) {
    const flipped = ({ shape }, flip) => (flip ? shape.toReversed() : shape);
    return checkExpansion(c?.shape ?? [], matmulShape(flipped(a, aTranspose), flipped(b, bTranspose)));
  },
  conv2d(args) {
    const [batch, channels, ...sides] = relaid(args.input.shape, args.inputLayout, "nchw");
    const [outputs, inputs, ...kernel] = relaid(args.filter.shape, args.filterLayout, "oihw");
    equalSize(channels, productOf([inputs, args.groups]), "the channels of the input and of the filter");
    return relaid([batch, outputs, ...windows(sides, kernel, args, sliding(Math.floor))], "nchw", args.inputLayout);
  },
  convTranspose2d(args) {
    const [batch, channels, ...sides] = relaid(args.input.shape, args.inputLayout, "nchw");
    const [inputs, outputs, ...kernel] = relaid(args.filter.shape, args.filterLayout, "iohw");
    equalSize(channels, inputs, "the channels of the input and of the filter");
    const extra = checkLength("outputPadding", args.outputPadding ?? [0, 0], 2);
    const grown = (size, extent, stride, added, axis) => (size - 1) * stride + extent - added + extra[axis];
    const sizes = checkLength("outputSizes", args.outputSizes ?? windows(sides, kernel, args, grown), 2);
    return relaid([batch, productOf([outputs, args.groups]), ...sizes], "nchw", args.inputLayout);
  },
  averagePool2d: pooled,
  l2Pool2d: pooled,
  maxPool2d: pooled,
  resample2d({ input: { shape }, axes = [2, 3], scales = [1, 1], sizes }) {
    checkAxes(checkLength("axes", axes, 2), 4);
    if (sizes) checkLength("sizes", sizes, 2);
    else need(Math.min(...checkLength("scales", scales, 2)) > 0, "scales must be positive");
    return shape.map((size, axis) => {
      const index = axes.indexOf(axis);
      if (sizes && index >= 0) return sizes[index];
      if (index < 0 || scales[index] === 1) return size;
      return computed([size], () => Math.floor(size * Math.fround(scales[index])));
    });
  },
  reshape({ input: { shape }, newShape }, emptyTensors) {
    // Equal names cancel, unless they may be 0.
    const names = (sizes) => JSON.stringify(sizes.filter((size) => !isNumber(size)).sort());
    if (shape && names(shape) === names(newShape) && (isStatic(shape) || !emptyTensors)) {
      const [before, after] = [shape, newShape].map((sizes) => countOf(sizes.filter(isNumber)));
      need(before === after, `${listText(shape)} and ${listText(newShape)} hold different numbers of elements`);
    }
    return newShape;
  },
  expand: ({ input, newShape }) => checkExpansion(input.shape ?? [], newShape),
  slice({ input: { shape }, starts, sizes, strides = shape.map(() => 1) }) {
    for (const [name, items] of Object.entries({ starts, sizes, strides })) checkLength(name, items, shape.length);
    need(!strides.includes(0), "strides must be at least 1");
    return sizes.map((size, axis) => {
      const beyond = computed([starts[axis], size, shape[axis]], (start, span, whole) => start + span > whole);
      need(!beyond, `the slice must lie inside the input, but leaves axis ${axis}`);
      return strides[axis] === 1 ? size : computed([size], () => Math.ceil(size / strides[axis]));
    });
  },
  pad({ input: { shape }, beginningPadding, endingPadding }) {
    checkLength("beginningPadding", beginningPadding, shape.length);
    checkLength("endingPadding", endingPadding, shape.length);
    return shape.map((size, axis) => {
      const amounts = [beginningPadding[axis], endingPadding[axis]];
      return amounts.every((amount) => amount === 0) ? size : computed([size, ...amounts], (...all) => sumOf(all));
    });
  },
  tile({ input: { shape }, repetitions }) {
    return checkLength("repetitions", repetitions, shape.length).map((count, axis) => productOf([shape[axis], count]));
  },
  split({ input, splits, axis }) {
    const size = alongAxis({ input, axis })[axis];
    let parts = splits;
    if (isNumber(splits)) {
      need(!isNumber(size) || size % splits === 0, `${size} cannot be split into ${splits} equal parts`);
      parts = Array(splits).fill(splits === 1 ? size : computed([size], () => size / splits));
    }
    if (isStatic(parts)) equalSize(sumOf(parts), size, "the sum of the parts and the axis");
    return parts.map((part) => input.shape.with(axis, part));
  },
  concat({ inputs, axis }) {
    const shapes = inputs.map((input) => alongAxis({ input, axis }));
    need(new Set(shapes.map((shape) => shape.length)).size === 1, "the inputs must have one rank");
    return shapes[0].map((_, index) => {
      const sizes = shapes.map((shape) => shape[index]);
      if (index !== axis) return sizes.reduce((a, b) => equalSize(a, b, `the sizes of axis ${index}`));
      return sizes.length === 1 ? sizes[0] : computed(sizes, (...numbers) => sumOf(numbers));
    });
  },
  transpose({ input: { shape }, permutation = allAxes(shape).reverse() }) {
    return checkAxes(checkLength("permutation", permutation, shape.length), shape.length).map((axis) => shape[axis]);
  },
  reverse({ input: { shape }, axes = [] }) {
    checkAxes(axes, shape.length);
    return shape;
  },
  gather: ({ input, indices, axis }) => alongAxis({ input, axis }).toSpliced(axis, 1, ...indices.shape),
  gatherElements({ input, indices, axis }) {
    need(indices.shape.length === input.shape.length, "indices must have the input's rank");
    alongAxis({ input, axis }).forEach((size, index) => {
      if (index !== axis) equalSize(size, indices.shape[index], `the sizes of axis ${index}`);
    });
    return indices.shape;
  },
  gatherND({ input, indices }) {
    const depth = indices.shape.at(-1);
    if (!isNumber(depth)) return null;
    need(depth <= input.shape.length, "the last size of indices cannot exceed the input's rank");
    return [...indices.shape.slice(0, -1), ...input.shape.slice(depth)];
  },
  gru: (args) => layerShapes(args, 1),
  lstm: (args) => layerShapes(args, 2),
  gruCell: ({ input, hiddenSize }) => [input.shape[0], hiddenSize],
  lstmCell: ({ input, hiddenSize }) => Array(2).fill([input.shape[0], hiddenSize]),

  shape: ({ input }) => [input.shape?.length ?? null],
  range({ start, limit, delta }) {
    const scalars = [start, limit, delta];
    for (const { shape } of scalars) need(mayBeOne(shape?.[0]), "start, limit and delta must each hold one number");
    const [first, last, step] = scalars.map(({ elements }) => elements?.[0] ?? null);
    need(step !== 0n && step !== 0, "delta cannot be 0");
    if (first === 0n && step === 1n && typeof last === "string") return [last];
    const known = [first, last, step].every((element) => element !== null && typeof element !== "string");
    return [known ? rangeLength(start.dataType, first, last, step) : null];
  },
  squeeze({ input: { shape }, axes }) {
    if (!axes) return isStatic(shape) ? shape.filter((size) => size !== 1) : null;
    for (const axis of checkAxes(axes, shape.length)) need(mayBeOne(shape[axis]), `axis ${axis} must have the size 1`);
    return shape.filter((_, axis) => !axes.includes(axis));
  },
  unsqueeze({ input: { shape }, axes }) {
    const ascending = checkAxes(axes, shape.length + axes.length).toSorted((a, b) => a - b);
    return ascending.reduce((sizes, axis) => sizes.toSpliced(axis, 0, 1), shape);
  },
  reshapeTo2d({ input: { shape }, axis }) {
    if (!shape) return [null, null];
    need(axis <= shape.length, `axis cannot exceed the rank, which is ${shape.length}`);
    return [productOf(shape.slice(0, axis)), productOf(shape.slice(axis))];
  },
};
const TAKE_UNRANKED = new Set(["shape", "range", "reshape", "expand", "reshapeTo2d"]);
const MAX_PARTS = 8192;

/** The sizes that a shape operand holds, or null if not even their count is known. */
function sizesIn(name, { shape, elements }, expectedLength) {
  const length = isNumber(shape?.[0]) ? shape[0] : expectedLength;
  if (length === undefined) return null;
  need(length <= MAX_PARTS, `${name} has too many entries`);
  return (elements ?? Array(length).fill(null)).map((element) => {
    if (typeof element !== "bigint") return element;
    need(element >= 0n, `${name} cannot be negative`);
    return Number(element);
  });
}

/** A call with lists of sizes in place of shape operands: that of the static twin, for a *Dynamic operator. */
export function staticCall(op, args) {
  const { twin } = OPERATORS[op];
  if (!twin) return { op, args };
  const rank = args.input.shape?.length;
  const expectedLength = { slice: rank, pad: rank, tile: rank, resample2d: 2 }[twin];
  const lists = shapeOperands(op, args).map(([name, x]) => [name, sizesIn(name, x, expectedLength)]);
  return { op: twin, args: { ...args, ...Object.fromEntries(lists) } };
}

function resultCount(op, { splits, returnSequence }) {
  if (op !== "split") return ({ lstm: 2, lstmCell: 2 }[op] ?? 1) + Number(returnSequence ?? false);
  const count = isNumber(splits) ? splits : splits?.length;
  need(count >= 1 && count <= MAX_PARTS, `it gives a fixed number of 1 to ${MAX_PARTS} parts`);
  return count;
}

/** The shape of each result of a static call. */
export function resultShapes({ op, args }, emptyTensors) {
  const { elementwise, reduces, returnsList } = OPERATORS[op];
  const shapes = operandsOf(args).map((x) => x.shape);
  need(shapes.length > 0, "it needs an operand");
  const count = returnsList ? resultCount(op, args) : 1;
  if (args.newShape === null || (shapes.includes(null) && !TAKE_UNRANKED.has(op))) return Array(count).fill(null);
  if (elementwise) return [broadcast(shapes)];
  if (reduces) return [reduced(args.input, args.axes ?? allAxes(args.input.shape), args.keepDimensions)];
  if (!RULES[op]) return [args.input.shape];
  const result = RULES[op](args, emptyTensors);
  return returnsList ? result : [result];
}
