// Calls a module's function in a worker. This file is also that worker's script.

const kept = new Map();

/** The worker is ended afterwards. With `keep`, one that has not failed serves the module's next call too. */
export async function callInWorker({ seconds, keep, ...request }) {
  const worker = kept.get(request.address) ?? new Worker(import.meta.url, { type: "module" });
  kept.delete(request.address);
  let timer;
  try {
    const result = await new Promise((resolve, reject) => {
      const stop = () => reject(new Error(`the script was stopped after ${seconds} s`));
      if (seconds) timer = setTimeout(stop, seconds * 1000);
      worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(event.message ?? "the worker did not start"));
      };
      worker.postMessage(request);
    });
    if (keep) kept.set(request.address, worker);
    return result;
  } finally {
    clearTimeout(timer);
    if (kept.get(request.address) !== worker) worker.terminate();
  }
}

if (!globalThis.document) {
  const reply = globalThis.postMessage.bind(globalThis);
  const fail = (error) => reply({ error: error?.message ?? String(error) });
  // onnxruntime-web, for one, does not wait for every promise that it makes, and never returns if one of those fails.
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));
  globalThis.onmessage = async ({ data: { address, name, argument } }) => {
    try {
      reply({ result: await (await import(address))[name](argument) });
    } catch (error) {
      fail(error);
    }
  };
}
