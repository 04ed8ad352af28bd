// Runs an emitted module under the polyfill: built once, then dispatched at whatever sizes come.
import { install, uninstall } from "./webnn-polyfill.js";

const contexts = new Map();
const graphs = new Map();
let builds = 0;

/** How often a module's buildGraph() has been called. */
export const buildCount = () => builds;

async function contextFor(deviceType) {
  if (!contexts.has(deviceType)) {
    const context = await navigator.ml.createContext({ deviceType, accelerated: deviceType !== "cpu" });
    context.lost.then(() => {
      contexts.delete(deviceType);
      graphs.clear();
    });
    contexts.set(deviceType, context);
  }
  return contexts.get(deviceType);
}

/** The graph of a module. Those of modules that are no longer served are dropped. */
async function graphFor(context, { stem, device, served }) {
  for (const [key, kept] of graphs) {
    if (served.includes(kept.stem)) continue;
    kept.graph.destroy();
    graphs.delete(key);
  }
  const key = `${stem} on ${device}`;
  if (!graphs.has(key)) {
    const module = await import(`./${stem}.js`);
    const weights = await module.WeightsFile.load(`${stem}.weights`, `${stem}.json`);
    graphs.set(key, { stem, graph: await module.buildGraph(context, weights) });
    builds++;
  }
  return graphs.get(key).graph;
}

/** The inputs lie back to back in one file, and so will the outputs. */
export async function run(request) {
  const { id, device, emptyTensors, inputs, outputs } = request;
  const tensors = [];
  const polyfilled = install({ emptyTensors });
  try {
    const context = await contextFor(device);
    const graph = await graphFor(context, request);
    const allocate = async (descriptor) => tensors[tensors.push(await context.createTensor(descriptor)) - 1];
    const shapes = graph.computeShapes(Object.fromEntries(inputs.map(({ name, shape }) => [name, shape])));
    const data = await (await fetch(`${id}.in`)).arrayBuffer();
    const [written, read] = [new Map(), new Map()];
    for (const { name, dataType, shape, offset, length } of inputs) {
      written.set(name, await allocate({ dataType, shape, writable: true }));
      context.writeTensor(written.get(name), new Uint8Array(data, offset, length));
    }
    for (const { name, dataType } of outputs) {
      read.set(name, await allocate({ dataType, shape: shapes[name], readable: true }));
    }
    context.dispatch(graph, Object.fromEntries(written), Object.fromEntries(read));
    const body = new Blob(await Promise.all([...read.values()].map((tensor) => context.readTensor(tensor))));
    const response = await fetch(`${id}.out`, { method: "PUT", body });
    if (!response.ok) throw new Error(`its outputs cannot be written to the temporary folder: ${response.statusText}`);
    return { shapes: outputs.map(({ name }) => shapes[name]), devices: graph.devices ?? [], polyfilled };
  } finally {
    for (const tensor of tensors) tensor.destroy();
    uninstall(); // the other back ends measure the browser's own WebNN in this page
  }
}
