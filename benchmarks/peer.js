// onnxruntime-web's WebNN provider, with the same interface and the same clock as the package's page.js.
let session, feeds;

export async function start({ dims, inputs }) {
  const ort = await import("./ort.all.min.mjs");
  ort.env.wasm.wasmPaths = new URL("./", import.meta.url).href;
  const options = { executionProviders: [{ name: "webnn", deviceType: "cpu" }], freeDimensionOverrides: dims };
  session = await ort.InferenceSession.create("model.onnx", options);
  const tensor = (row) => new ort.Tensor("int64", BigInt64Array.from(row, BigInt), [1, row.length]);
  feeds = Object.fromEntries(Object.entries(inputs).map(([name, row]) => [name, tensor(row)]));
  return Array.from((await session.run(feeds)).last_hidden_state.data.slice(0, 8));
}

export async function run() {
  const begun = performance.now();
  await session.run(feeds);
  return (performance.now() - begun) / 1000;
}
