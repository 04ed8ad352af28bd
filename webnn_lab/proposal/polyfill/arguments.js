// The arguments of a call: reading them as WebIDL does, checking their types and ranks, and wording a refusal.
import { OPERATORS, TYPES } from "./operators.js";
import { Value, isNumber, listText, need } from "./values.js";

/** The Value behind each MLOperand. */
export const valueBehind = new WeakMap();

export function readList(name, items) {
  need(typeof items === "object" && items?.[Symbol.iterator], `${name} must be a list`);
  return [...items];
}

export function readWholeNumber(name, given, lowest = 0) {
  const number = Math.trunc(Number(given)) + 0;
  need(number >= lowest && number < lowest + 2 ** 32, `${name} takes whole numbers from ${lowest}, not ${given}`);
  return number;
}

/** A descriptor. Only that of an input may have names. */
export function readDescriptor(descriptor, namesAllowed) {
  const dataType = descriptor?.dataType;
  need(TYPES.any.includes(dataType), `dataType must be one of ${TYPES.any.join(", ")}, not ${dataType}`);
  const shape = readList("shape", descriptor.shape).map((size) => {
    if (typeof size !== "string" || !namesAllowed) return readWholeNumber("shape", size);
    need(size !== "", "the name of a size cannot be empty");
    return size;
  });
  return { dataType, shape };
}

function readOne(name, { kind, choices }, given) {
  switch (kind) {
    case "operand":
      need(valueBehind.has(given), `${name} must be an MLOperand`);
      return valueBehind.get(given);
    case "enum":
      need(choices.includes(given), `${name} must be one of ${choices.join(", ")}, not ${given}`);
      return given;
    case "bool":
      return Boolean(given);
    case "double":
      need(Number.isFinite(Number(given)), `${name} must be a finite number, not ${given}`);
      return Number(given);
    case "number":
      return typeof given === "bigint" ? given : Number(given);
    default:
      return readWholeNumber(name, given, kind === "offset" ? -(2 ** 31) : 0);
  }
}

function readArgument(name, parameter, given) {
  if (!parameter.many || (name === "splits" && isNumber(given))) return readOne(name, parameter, given);
  return readList(name, given).map((item) => readOne(name, parameter, item));
}

/** A copy of a call's arguments by name, with the defaults filled in. */
export function readArguments(op, given) {
  const { required, options, proposal } = OPERATORS[op];
  const dictionary = given[Object.keys(required).length] ?? {};
  need(typeof dictionary === "object", "the options must be an object");
  const args = {};
  Object.entries(required).forEach(([name, parameter], position) => {
    need(given[position] !== undefined, `${name} is missing`);
    args[name] = readArgument(name, parameter, given[position]);
  });
  for (const [name, parameter] of Object.entries(options)) {
    args[name] = dictionary[name] === undefined ? parameter.default : readArgument(name, parameter, dictionary[name]);
  }
  args.label = String(dictionary.label ?? "");
  // A browser may know options that the table lacks. A new operator ignores them, as WebIDL does.
  const unknown = Object.entries(dictionary).filter(([name, item]) => !(name in args) && !valueBehind.has(item));
  return proposal ? args : { ...args, ...Object.fromEntries(unknown) };
}

/** Each operand of a call, as [the parameter's name, the Value]. */
export function namedOperands(args) {
  const entries = Object.entries(args).flatMap(([name, given]) => [given].flat().map((item) => [name, item]));
  return entries.filter(([, item]) => item instanceof Value);
}

export const operandsOf = (args) => namedOperands(args).map(([, x]) => x);

export function mapOperands(args, change) {
  const mapped = (item) => {
    if (Array.isArray(item)) return item.map(mapped);
    return item instanceof Value ? change(item) : item;
  };
  return Object.fromEntries(Object.entries(args).map(([name, given]) => [name, mapped(given)]));
}

/** The operands whose elements, and not only their shapes, decide the shape of the result. */
export function shapeOperands(op, args) {
  if (op !== "range" && !OPERATORS[op].twin) return [];
  return namedOperands(args).filter(([name]) => name !== "input");
}

/** The specification's rules for the types and ranks of operands. */
export function checkOperands(op, args) {
  const { required, options } = OPERATORS[op];
  for (const [name, x] of namedOperands(args)) {
    const { types: typeSet, like, ranks } = required[name] ?? options[name];
    const types = TYPES[typeSet];
    need(!types || types.includes(x.dataType), `${name} must be one of ${types?.join(", ")}, not ${x.dataType}`);
    const [{ dataType }] = [args[like ?? name]].flat();
    need(x.dataType === dataType, `${name} must have the type ${dataType}, not ${x.dataType}`);
    if (ranks && x.shape) {
      need(ranks[0] < ranks[1] || x.shape.length === ranks[0], `${name} must have rank ${ranks[0]}`);
      need(x.shape.length >= ranks[0], `${name} must have a rank of at least ${ranks[0]}`);
      need(x.shape.length <= ranks[1], `${name} must have a rank of at most ${ranks[1]}`);
    }
  }
}

/** Why a context's opSupportLimits() do not allow a call, if they do not. */
export function beyondLimits(limits, op, args) {
  for (const [name, x] of namedOperands(args)) {
    const { dataTypes, rankRange } = limits[op]?.[name] ?? {};
    if (dataTypes && !dataTypes.includes(x.dataType)) return `this browser takes ${name} as ${dataTypes.join(", ")}`;
    if (x.shape?.length > rankRange?.max) return `this browser takes ${name} up to rank ${rankRange.max}`;
  }
  return null;
}

export function resultType(op, args) {
  if (op === "shape") return "uint32";
  if (OPERATORS[op].givesFlags) return "uint8";
  const source = { where: args.trueValue, quantizeLinear: args.zeroPoint, dequantizeLinear: args.scale }[op];
  const [first] = Object.keys(OPERATORS[op].required);
  const chosen = { cast: args.dataType, argMin: args.outputDataType, argMax: args.outputDataType }[op];
  return chosen ?? (source ?? [args[first]].flat()[0]).dataType;
}

export const callName = (op, label) => (label ? `${op} (${label})` : op);

/** The error for a refused call. It names the operator, its label, and what it was given. */
export function refusal(op, args, cause, more = "") {
  const chained = new Set(shapeOperands(op, args).map(([name]) => name));
  const given = Object.entries(args).flatMap(([name, item]) => {
    if (Array.isArray(item)) return [`${name} = ${listText(item)}`];
    if (!(item instanceof Value)) return [];
    const known = chained.has(name) && item.elements;
    return [`${name} = ${known ? listText(item.elements.map((element) => element ?? "?")) : item}`];
  });
  const reason = cause.message.replace(/\.$/, "");
  return new TypeError(`${callName(op, args.label)} is given ${given.join(", ")}: ${reason}.${more}`, { cause });
}

/** Runs `work`, and puts the name of a method before the reason for a refusal. */
export function inMethod(method, work) {
  try {
    return work();
  } catch (cause) {
    if (!(cause instanceof TypeError)) throw cause;
    throw new TypeError(`${method}: ${cause.message.replace(/\.$/, "")}.`, { cause });
  }
}
