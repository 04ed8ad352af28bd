// Creates a session of onnxruntime-web on its WebNN provider, and returns what it logs and builds while it does.
// This file is also the script of a worker, which stays between calls because compiling the runtime takes seconds.

let worker;

export async function sessionLog({ keep, ...request }) {
  worker ??= new Worker(import.meta.url, { type: "module" });
  const answer = await new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = (event) => {
      event.preventDefault();
      resolve({ failure: event.message ?? "the worker did not start" });
    };
    worker.postMessage(request);
  });
  if (answer.failure || !keep) {
    worker.terminate();
    worker = undefined;
  }
  return answer;
}

/** Calls `built` for each graph with its inputs, and the labels of its operators. The provider labels by node. */
function watchBuilders(built) {
  const seen = new WeakMap();
  const { prototype } = MLGraphBuilder;
  for (const name of Object.getOwnPropertyNames(prototype).filter((each) => each !== "constructor")) {
    const method = prototype[name];
    prototype[name] = function (...args) {
      if (!seen.has(this)) seen.set(this, { inputs: [], labels: [] });
      const graph = seen.get(this);
      if (name === "build") built(graph);
      else if (name === "input") graph.inputs.push({ name: args[0], dataType: args[1].dataType, shape: args[1].shape });
      else if (args.at(-1)?.label) graph.labels.push(args.at(-1).label);
      return method.apply(this, args);
    };
  }
}

function serve() {
  let lines, graphs;
  const keep = (...parts) => lines.push(parts.join(" "));
  // The WebAssembly module binds these when it loads, so they are replaced first.
  Object.assign(console, { log: keep, info: keep, warn: keep, error: keep, debug: keep });
  watchBuilders((graph) => graphs.push(graph));
  // The provider does not wait for every promise that it makes, and never returns if one of those fails.
  const fail = (error) => postMessage({ failure: error?.message ?? String(error) });
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));
  const here = (name) => new URL(name, import.meta.url).href;
  globalThis.onmessage = async ({ data: { model, weights, overrides } }) => {
    [lines, graphs] = [[], []];
    try {
      const ort = await import("./ort.all.min.mjs");
      Object.assign(ort.env.wasm, { wasmPaths: here("./"), numThreads: 1 });
      ort.env.logLevel = "verbose";
      const session = await ort.InferenceSession.create(here(model), {
        executionProviders: [{ name: "webnn", deviceType: "cpu" }],
        freeDimensionOverrides: overrides,
        externalData: weights ? [{ path: weights, data: here(weights) }] : [],
        logSeverityLevel: 0,
      });
      await session.release();
      postMessage({ lines, graphs, version: ort.env.versions.web });
    } catch (error) {
      fail(error);
    }
  };
}

if (!globalThis.document) serve();
