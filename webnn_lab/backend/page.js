// What runs in the browser: it builds emitted modules, dispatches them and times them.
const contexts = new Map();
const modules = new Map();
const sessions = new Map();
let lost = null;
/** Ends the call that is in progress. After an error that nothing catches, it might otherwise wait for ever. */
let abandon = null;
addEventListener("error", ({ error, message }) => abandon?.(error ?? message));
addEventListener("unhandledrejection", ({ reason }) => abandon?.(reason));

/** Calls the function that a request names, and answers with its result or its error. */
export async function answer(line) {
  const { module, call, args } = JSON.parse(line);
  let abandoned = false;
  try {
    const result = await new Promise((resolve, reject) => {
      abandon = (error) => {
        abandoned = true; // the call may still be running, so the page cannot be used again
        reject(error);
      };
      import(module).then((exports) => exports[call](args)).then(resolve, reject);
    });
    return JSON.stringify({ result: result ?? null });
  } catch (error) {
    await new Promise((resolve) => setTimeout(resolve, 20)); // news of a lost context can follow the error
    const cause = lost === null ? "" : ` (the WebNN context was lost: ${lost})`;
    return JSON.stringify({ error: `${error}${cause}`, fatal: abandoned || lost !== null });
  }
}

export async function contextFor(deviceType) {
  if (!navigator.ml) throw new Error("it has no navigator.ml");
  if (!contexts.has(deviceType)) {
    const context = await navigator.ml.createContext({ deviceType, accelerated: deviceType !== "cpu" });
    context.lost.then(({ message }) => {
      lost = message;
      contexts.delete(deviceType);
    });
    contexts.set(deviceType, context);
    lost = null;
  }
  return contexts.get(deviceType);
}

export async function limits({ device }) {
  return (await contextFor(device)).opSupportLimits();
}

/** A served module and its weights, loaded once. `graphs` are those that the polyfill back end keeps, by context. */
export async function load(stem) {
  if (!modules.has(stem)) {
    const module = await import(`./${stem}.js`);
    const weights = await module.WeightsFile.load(`${stem}.weights`, `${stem}.json`);
    modules.set(stem, { module, weights, graphs: new Map() });
  }
  return modules.get(stem);
}

/** All that a build needs. A failure here is no fault of any node. */
export async function prepare({ stem, device }) {
  await contextFor(device);
  await load(stem);
}

/** Starts a session with a tensor for each input and output, which are given as [name, descriptor]. */
export async function open(id, context, graph, inputs, outputs) {
  const allocate = (descriptors, use) =>
    Promise.all(descriptors.map(async ([name, d]) => [name, await context.createTensor({ ...d, [use]: true })]));
  sessions.set(id, { context, graph, inputs: await allocate(inputs, "writable"), outputs: await allocate(outputs, "readable") });
}

export async function build({ id, stem, dims, device }) {
  const context = await contextFor(device);
  const { module, weights } = await load(stem);
  const start = performance.now();
  const graph = await module.buildGraph(context, weights, dims);
  const seconds = (performance.now() - start) / 1000;
  const described = module.describe(dims);
  const [inputs, outputs] = [Object.entries(described.inputs), Object.entries(described.outputs)];
  await open(id, context, graph, inputs, outputs);
  return { seconds, devices: graph.devices ?? null, inputs, outputs };
}

/** The bytes of each input, from the file in which they lie back to back. */
export async function receive(id, inputs) {
  const buffer = await (await fetch(`${id}.in`)).arrayBuffer();
  return inputs.map(({ offset, length }) => new Uint8Array(buffer, offset, length));
}

export async function bind({ id, inputs }) {
  sessions.get(id).data = await receive(id, inputs);
}

/** dispatch() returns at once, so the time runs until the outputs are read. */
export async function run({ id, keep }) {
  const { context, graph, inputs, outputs, data } = sessions.get(id);
  const start = performance.now();
  inputs.forEach(([, tensor], index) => context.writeTensor(tensor, data[index]));
  context.dispatch(graph, Object.fromEntries(inputs), Object.fromEntries(outputs));
  const results = await Promise.all(outputs.map(([, tensor]) => context.readTensor(tensor)));
  const seconds = (performance.now() - start) / 1000;
  if (keep) sessions.get(id).results = results;
  return seconds;
}

/** Puts the outputs that the last run kept back to back in one file. */
export async function store({ id }) {
  // As a Blob, because the debugging protocol would copy any other body to Playwright, as text.
  const response = await fetch(`${id}.out`, { method: "PUT", body: new Blob(sessions.get(id).results.splice(0)) });
  if (!response.ok) throw new Error(`its outputs cannot be written to the temporary folder: ${response.statusText}`);
}

export function close({ id, keepGraph }) {
  const session = sessions.get(id);
  sessions.delete(id);
  if (!keepGraph) session?.graph.destroy();
  for (const [, tensor] of session ? [...session.inputs, ...session.outputs] : []) tensor.destroy();
}

export function forget({ stem }) {
  for (const graph of modules.get(stem)?.graphs.values() ?? []) graph.destroy();
  modules.delete(stem);
}
