// Runs an emitted module under the polyfill: built once, then dispatched at whatever sizes come.
import { contextFor, receive, send } from "./page.js";
import { install, uninstall } from "./webnn-polyfill.js";

const graphs = new Map();
let builds = 0;

/** How often a module's buildGraph() has been called. */
export const buildCount = () => builds;

/** The graph of a module. Those of modules that are no longer served are dropped, and a new context builds anew. */
async function graphFor(context, { stem, device, served }) {
  for (const [key, kept] of graphs) {
    if (served.includes(kept.stem)) continue;
    kept.graph.destroy();
    graphs.delete(key);
  }
  const key = `${stem} on ${device}`;
  if (graphs.get(key)?.context !== context) {
    const module = await import(`./${stem}.js`);
    const weights = await module.WeightsFile.load(`${stem}.weights`, `${stem}.json`);
    graphs.set(key, { stem, context, graph: await module.buildGraph(context, weights) });
    builds++;
  }
  return graphs.get(key).graph;
}

export async function run(request) {
  const { id, device, emptyTensors, inputs, outputs } = request;
  const tensors = [];
  const polyfilled = install({ emptyTensors });
  try {
    const context = await contextFor(device);
    const graph = await graphFor(context, request);
    const allocate = async (descriptor) => tensors[tensors.push(await context.createTensor(descriptor)) - 1];
    const shapes = graph.computeShapes(Object.fromEntries(inputs.map(({ name, shape }) => [name, shape])));
    const data = await receive(id, inputs);
    const [written, read] = [new Map(), new Map()];
    for (const [index, { name, dataType, shape }] of inputs.entries()) {
      written.set(name, await allocate({ dataType, shape, writable: true }));
      context.writeTensor(written.get(name), data[index]);
    }
    for (const { name, dataType } of outputs) {
      read.set(name, await allocate({ dataType, shape: shapes[name], readable: true }));
    }
    context.dispatch(graph, Object.fromEntries(written), Object.fromEntries(read));
    await send(id, await Promise.all([...read.values()].map((tensor) => context.readTensor(tensor))));
    return { shapes: outputs.map(({ name }) => shapes[name]), devices: graph.devices ?? [], polyfilled };
  } finally {
    for (const tensor of tensors) tensor.destroy();
    uninstall(); // the other back ends measure the browser's own WebNN in this page
  }
}
