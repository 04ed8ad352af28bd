// Evaluates the code of a notebook cell, and describes what it logs, returns or throws.
import { install } from "./webnn-polyfill.js";

const AsyncFunction = (async () => {}).constructor;
const MOST_ITEMS = 100;
const MOST_LINES = 200;
const DEEPEST = 6;
const WIDTH = 100;
/** The lines that the AsyncFunction constructor puts before a body, and our own opening line. */
const LINES_BEFORE_CELL = 3;

/** The entries of an object, or the attributes of a WebNN object, which are not its own. */
function entriesOf(value) {
  if (value instanceof Map) return [...value];
  if (value instanceof MLOperand || value instanceof MLTensor) {
    return Object.entries({ dataType: value.dataType, shape: value.shape });
  }
  return Object.entries(value);
}

/** A value as JavaScript's consoles write it, of bounded length. */
function show(value, depth = 0) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `function ${value.name}`;
  if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
  if (value instanceof ArrayBuffer) return `ArrayBuffer(${value.byteLength})`;
  if (depth > DEEPEST) return "...";
  const isList = Symbol.iterator in value && !(value instanceof Map);
  const items = isList ? [...value] : entriesOf(value);
  const entry = ([key, item]) => `${String(key)}: ${show(item, depth + 1)}`;
  const parts = items.slice(0, depth < 3 ? MOST_ITEMS : 8).map(isList ? (item) => show(item, depth + 1) : entry);
  if (items.length > parts.length) parts.push(`... ${items.length - parts.length} more`);
  const kind = value.constructor?.name ?? "Object";
  const name = ["Array", "Object"].includes(kind) ? "" : `${kind} `;
  const line = parts.join(", ");
  if (isList) return `${name}[${line}]`;
  if (line.length > WIDTH) return `${name}{\n  ${parts.join(",\n").replaceAll("\n", "\n  ")}\n}`;
  return line ? `${name}{ ${line} }` : `${name}{}`;
}

const asLogged = (value) => (typeof value === "string" ? value : show(value));

/** The line of the cell at which an error was thrown. V8 lets a script read an error's call sites. */
function watchLines() {
  const lines = new WeakMap();
  Error.stackTraceLimit = 50;
  Error.prepareStackTrace = (error, sites) => {
    const site = sites.find((each) => each.getScriptNameOrSourceURL() === "cell");
    if (site) lines.set(error, site.getLineNumber() - LINES_BEFORE_CELL);
    return [error, ...sites].join("\n    at ");
  };
  return (error) => (error?.stack && lines.get(error)) || null;
}

export async function evaluate({ code, polyfill, emptyTensors }) {
  const polyfilled = polyfill && install({ emptyTensors });
  const context = await navigator.ml.createContext();
  const lineOf = watchLines();
  const answer = { polyfilled, logged: [], returned: null, thrown: null, line: null };
  const log = (...values) => {
    if (answer.logged.length < MOST_LINES) answer.logged.push(values.map(asLogged).join(" "));
    else answer.logged[MOST_LINES] = "... more lines";
  };
  Object.assign(console, { log, info: log, warn: log, error: log, debug: log });
  try {
    // The inner function lets a cell declare a context or a builder of its own.
    const body = `return (async () => {\n${code}\n})();\n//# sourceURL=cell`;
    const value = await new AsyncFunction("context", "builder", body)(context, new MLGraphBuilder(context));
    if (value !== undefined) answer.returned = asLogged(value);
  } catch (error) {
    Object.assign(answer, { thrown: asLogged(error), line: lineOf(error) });
  }
  context.destroy();
  return answer;
}
