// Calls a module's function in a fresh worker, and ends the worker afterwards. This file is also that worker's script.

export async function callInWorker({ seconds, ...request }) {
  const worker = new Worker(import.meta.url, { type: "module" });
  let timer;
  try {
    return await new Promise((resolve, reject) => {
      const stop = () => reject(new Error(`the script was stopped after ${seconds} s`));
      if (seconds) timer = setTimeout(stop, seconds * 1000);
      worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(event.message ?? "the worker did not start"));
      };
      worker.postMessage(request);
    });
  } finally {
    clearTimeout(timer);
    worker.terminate();
  }
}

if (!globalThis.document) {
  const reply = globalThis.postMessage.bind(globalThis);
  const fail = (error) => reply({ error: error?.message ?? String(error) });
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));
  globalThis.onmessage = async ({ data: { address, name, argument } }) => {
    try {
      reply({ result: await (await import(address))[name](argument) });
    } catch (error) {
      fail(error);
    }
  };
}
