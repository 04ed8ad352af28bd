// What the polyfill knows of a tensor, and how its elements are stored.

const MAX_ELEMENTS = 2 ** 31 - 1;
const ARRAYS = {
  float32: Float32Array,
  float16: globalThis.Float16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  int8: Int8Array,
  uint8: Uint8Array,
};

/**
 * A tensor of a graph. A size in `shape` is a number or a name, and `shape` is null while the rank is unknown.
 * `elements`, where the polyfill knows them, are BigInts for integer types and numbers for floats. Until the sizes are
 * known an element may also be a size's name, or null for any other number.
 */
export class Value {
  constructor(dataType, shape, more = {}) {
    Object.assign(this, { dataType, shape }, more);
  }

  toString() {
    return `${this.dataType}${this.shape ? listText(this.shape) : " of unknown rank"}`;
  }
}

export const listText = (items) => `[${items.join(", ")}]`;
export const isNumber = (size) => typeof size === "number";
export const isStatic = (shape) => shape !== null && shape.every(isNumber);
export const isEmpty = (shape) => shape.includes(0);
export const isFloat = (dataType) => dataType.startsWith("float");
export const countOf = (shape) => shape.reduce((a, b) => a * b, 1);
export const sameShape = (a, b) => a.length === b.length && a.every((size, axis) => size === b[axis]);
export const hasArrayType = (dataType) => ARRAYS[dataType] !== undefined;
export const bitsOf = (dataType) => Number(dataType.replace(/\D+/, ""));
export const byteLengthOf = ({ dataType, shape }) => Math.ceil((countOf(shape) * bitsOf(dataType)) / 8);

export function need(holds, reason) {
  if (!holds) throw new TypeError(reason);
}

/** Refuses a shape that WebNN cannot hold, as far as its sizes are numbers. */
export function checkSizes(shape, emptyTensors, what) {
  const numbers = shape.filter(isNumber);
  const subject = `${what} has the shape ${listText(shape)}`;
  need(emptyTensors || !isEmpty(numbers), `${subject}, and a size of 0 needs install({ emptyTensors: true }).`);
  need(Math.max(countOf(numbers), ...numbers) <= MAX_ELEMENTS, `${subject}, which is more than 2^31 - 1 elements.`);
}

/** The lowest and the highest element of a type. */
export function extremesOf(dataType) {
  if (isFloat(dataType)) return [-Infinity, Infinity];
  const span = 1n << BigInt(bitsOf(dataType));
  return dataType.startsWith("u") ? [0n, span - 1n] : [-span / 2n, span / 2n - 1n];
}

/** A number as an element of a type. Floats are rounded, integers wrap, and a float is cut to the nearest end. */
export function elementOf(dataType, number) {
  if (dataType === "float32") return Math.fround(Number(number));
  if (dataType === "float16") return Math.f16round(Number(number));
  if (typeof number === "bigint") {
    const wrap = dataType.startsWith("u") ? BigInt.asUintN : BigInt.asIntN;
    return wrap(bitsOf(dataType), number);
  }
  const [lowest, highest] = extremesOf(dataType);
  if (number <= lowest) return lowest;
  if (number >= highest) return highest;
  return BigInt(Math.trunc(number) || 0);
}

export function elementsFrom(dataType, bytes) {
  return Array.from(new ARRAYS[dataType](bytes.buffer), isFloat(dataType) ? Number : BigInt);
}

export function bytesFrom(dataType, elements) {
  return new Uint8Array(ARRAYS[dataType].from(elements, bitsOf(dataType) === 64 ? BigInt : Number).buffer);
}

/** The bytes of a buffer or of a view, without a copy. */
export function viewOf(data) {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  need(Number.isInteger(data?.byteLength), "the data must be an ArrayBuffer or a typed array");
  return new Uint8Array(data);
}

/** A copy of a constant's data, which may come as bytes or in the typed array of its type. */
export function copyOfData(descriptor, data) {
  const bytes = viewOf(data);
  const { dataType } = descriptor;
  const fits = [Uint8Array, ARRAYS[dataType], dataType === "float16" && Uint16Array].filter(Boolean);
  const kind = data[Symbol.toStringTag];
  need(!ArrayBuffer.isView(data) || fits.some(({ name }) => name === kind), `a ${kind} cannot hold ${dataType}`);
  const wanted = byteLengthOf(descriptor);
  need(bytes.length === wanted, `${dataType}${listText(descriptor.shape)} takes ${wanted} bytes, not ${bytes.length}`);
  return bytes.slice();
}
