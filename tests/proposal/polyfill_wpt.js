// Runs web-platform-tests' vectors for today's WebNN through the polyfill, with every size of every input as a name.
import { install } from "./webnn-polyfill.js";

const ARRAYS = { float32: Float32Array, float16: Float16Array, int32: Int32Array, uint32: Uint32Array };
Object.assign(ARRAYS, { int64: BigInt64Array, uint64: BigUint64Array, int8: Int8Array, uint8: Uint8Array });
const number = (item) => (typeof item === "string" && item.endsWith("n") ? BigInt(item.slice(0, -1)) : Number(item));
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v, k)]));

function arrayOf({ descriptor: { dataType, shape }, data }) {
  const length = shape.reduce((a, b) => a * b, 1);
  const convert = dataType.endsWith("64") ? BigInt : Number;
  return ARRAYS[dataType].from({ length }, (_, index) => convert(number(Array.isArray(data) ? data[index] : data)));
}

function record(builder, { inputs, operators, expectedOutputs }, leaf) {
  const operands = mapValues(inputs, leaf);
  const resolved = (given, key) => {
    if (Array.isArray(given)) return given.map((item) => resolved(item));
    if (typeof given === "object") return mapValues(given, resolved);
    return ["minValue", "maxValue", "value"].includes(key) ? number(given) : (operands[given] ?? given);
  };
  for (const call of operators) {
    const given = call.arguments.flatMap((argument) => Object.values(resolved(argument ?? {})));
    const results = [builder[call.name](...given)].flat();
    [call.outputs].flat().forEach((name, index) => (operands[name] = results[index]));
  }
  return mapValues(expectedOutputs, (_, name) => operands[name]);
}

const named = ({ dataType, shape }, name) => ({ dataType, shape: shape.map((_, axis) => `${name} ${axis}`) });
const shapesOf = (entries) => mapValues(entries, ({ descriptor }) => descriptor.shape);

async function each(vectors, work) {
  install();
  const context = await navigator.ml.createContext();
  const results = [];
  for (const { graph } of vectors) {
    results.push(await work(context, graph).catch((error) => ({ error: String(error) })));
  }
  return results;
}

/** What the operands say with numbers and with names, and what computeShapes() says. `native` is the browser's word. */
export async function shapes({ vectors }) {
  const plain = await navigator.ml.createContext();
  const accepted = vectors.map(({ graph }) => {
    const builder = new MLGraphBuilder(plain);
    try {
      return Boolean(record(builder, graph, ({ descriptor }, name) => builder.input(name, descriptor)));
    } catch {
      return false;
    }
  });
  const results = await each(vectors, async (context, graph) => {
    const [fixed, open] = [new MLGraphBuilder(context), new MLGraphBuilder(context)];
    const withNumbers = record(fixed, graph, ({ descriptor }, name) => fixed.input(name, descriptor));
    const withNames = record(open, graph, ({ descriptor }, name) => open.input(name, named(descriptor, name)));
    const scalars = Object.values(graph.inputs).every(({ descriptor }) => descriptor.shape.length === 0);
    const reported = (operands) => mapValues(operands, (x) => x.shape);
    return {
      types: mapValues(withNames, (x) => x.dataType),
      withNumbers: reported(withNumbers),
      withNames: reported(withNames),
      computed: scalars ? reported(withNames) : (await open.build(withNames)).computeShapes(shapesOf(graph.inputs)),
    };
  });
  return results.map((result, index) => ({ ...result, native: accepted[index] }));
}

/** The outputs when every input comes from a shape chain, so that the host computes them. */
export function onHost({ vectors }) {
  return each(vectors, async (context, graph) => {
    const builder = new MLGraphBuilder(context);
    const one = builder.shape(builder.input("one", { dataType: "float32", shape: ["one"] }));
    const chained = (entry) => {
      const flat = builder.unsqueeze(builder.constant(entry.descriptor, arrayOf(entry)), [0]);
      const counts = [one, ...entry.descriptor.shape.map(() => one)];
      return builder.squeeze(builder.tileDynamic(flat, builder.concat(counts, 0)), { axes: [0] });
    };
    const built = await builder.build(record(builder, graph, chained));
    const outputs = {};
    for (const [name, { descriptor }] of Object.entries(graph.expectedOutputs)) {
      outputs[name] = await context.createTensor({ ...descriptor, readable: true });
    }
    context.dispatch(built, { one: await context.createTensor({ dataType: "float32", shape: [1] }) }, outputs);
    const results = {};
    for (const [name, tensor] of Object.entries(outputs)) {
      const array = new ARRAYS[tensor.dataType](await context.readTensor(tensor));
      results[name] = Array.from(array, (item) => (typeof item === "bigint" ? `${item}n` : String(item)));
      tensor.destroy();
    }
    built.destroy();
    return { outputs: results };
  });
}
