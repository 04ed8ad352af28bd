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

/** All that a build needs. A failure here is no fault of any node. */
export async function prepare({ stem, device }) {
  await contextFor(device);
  if (!modules.has(stem)) {
    const module = await import(`./${stem}.js`);
    modules.set(stem, { module, weights: await module.WeightsFile.load(`${stem}.weights`, `${stem}.json`) });
  }
}

export async function build({ id, stem, dims, device }) {
  const context = await contextFor(device);
  const { module, weights } = modules.get(stem);
  const start = performance.now();
  const graph = await module.buildGraph(context, weights, dims);
  const seconds = (performance.now() - start) / 1000;
  const described = module.describe(dims);
  const allocate = (descriptors, use) =>
    Promise.all(Object.entries(descriptors).map(async ([name, d]) => [name, await context.createTensor({ ...d, [use]: true })]));
  const [inputs, outputs] = [await allocate(described.inputs, "writable"), await allocate(described.outputs, "readable")];
  sessions.set(id, { context, graph, inputs, outputs });
  const named = (tensors) => tensors.map(([name, { dataType, shape }]) => [name, dataType, shape]);
  return { seconds, devices: graph.devices ?? null, inputs: named(inputs), outputs: named(outputs) };
}

/** The bytes of each input, from the file in which they lie back to back. */
export async function receive(id, inputs) {
  const buffer = await (await fetch(`${id}.in`)).arrayBuffer();
  return inputs.map(({ offset, length }) => new Uint8Array(buffer, offset, length));
}

/** Puts buffers back to back in one file. */
export async function send(id, buffers) {
  // As a Blob, because the debugging protocol would copy any other body to Playwright, as text.
  const response = await fetch(`${id}.out`, { method: "PUT", body: new Blob(buffers) });
  if (!response.ok) throw new Error(`its outputs cannot be written to the temporary folder: ${response.statusText}`);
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

/** Sends the outputs that the last run kept. */
export const store = ({ id }) => send(id, sessions.get(id).results.splice(0));

export function close({ id }) {
  const session = sessions.get(id);
  sessions.delete(id);
  session?.graph.destroy();
  for (const [, tensor] of session ? [...session.inputs, ...session.outputs] : []) tensor.destroy();
}

export function forget({ stem }) {
  modules.delete(stem);
}
