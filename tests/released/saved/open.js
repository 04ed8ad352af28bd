// The WebNN graph "model", written by webnn-lab.

/** Builds one graph for the sizes in `dims`. */
export async function buildGraph(context, weights, dims = {}) {
  const [batch, length, past] = readSizes(dims);
  const builder = new MLGraphBuilder(context);
  const x_0 = builder.input("x:0", { dataType: "float32", shape: [batch, length, 4] });
  const cache = past >= 1 ? builder.input("cache", { dataType: "float32", shape: [batch, past, 5] }) : null;
  const ids = builder.input("ids", { dataType: "int64", shape: [batch] });
  const w = builder.constant({ dataType: "float32", shape: [4, 5] }, stored(weights, "w"));
  const table = builder.constant({ dataType: "float32", shape: [3, 5] }, decode("AACAPwAAAEAAAEBAAACAQAAAoEAAAIC/AAAAwAAAQMAAAIDAAACgwAAAAD8AAAA/AAAAPwAAAD8AAAA/"));
  const zero = builder.constant({ dataType: "float32", shape: [] }, decode("AAAAAA=="));
  const product = builder.matmul(x_0, w, { label: "MatMul(product)" });
  const picked = builder.gather(table, ids, { axis: 0, label: "Gather(picked)" });
  const row = builder.reshape(picked, [batch, 1, 5], { label: "Unsqueeze(row)" });
  const total = builder.add(product, row, { label: "Add(total)" });
  const Softplus_smooth = builder.relu(total, { label: "Softplus(smooth)" });
  const Softplus_smooth_2 = builder.abs(total, { label: "Softplus(smooth)" });
  const Softplus_smooth_3 = builder.neg(Softplus_smooth_2, { label: "Softplus(smooth)" });
  const Softplus_smooth_4 = builder.softplus(Softplus_smooth_3, { label: "Softplus(smooth)" });
  const smooth = builder.add(Softplus_smooth, Softplus_smooth_4, { label: "Softplus(smooth)" });
  const present_2 = builder.concat([cache, smooth].filter(Boolean), 1, { label: "Concat(present)" });
  const flat = builder.reshape(present_2, [batch * length + batch * past, 5], { label: "Reshape(flat)" });
  const positive = builder.greater(present_2, zero, { label: "Greater(positive)" });
  return builder.build(present([
    ["present", present_2],
    ["flat", flat],
    ["positive", positive],
  ]));
}

/** The tensors that dispatch() needs at these sizes. */
export function describe(dims = {}) {
  const [batch, length, past] = readSizes(dims);
  const $inputs = present([
    ["x:0", { dataType: "float32", shape: [batch, length, 4] }],
    ["cache", past >= 1 ? { dataType: "float32", shape: [batch, past, 5] } : null],
    ["ids", { dataType: "int64", shape: [batch] }],
  ]);
  const $outputs = present([
    ["present", { dataType: "float32", shape: [batch, length + past, 5] }],
    ["flat", { dataType: "float32", shape: [batch * length + batch * past, 5] }],
    ["positive", { dataType: "uint8", shape: [batch, length + past, 5] }],
  ]);
  return { inputs: $inputs, outputs: $outputs };
}

/** The shape of each output, from the shapes of the inputs. */
export function computeShapes(inputShapes) {
  return $outputShapes(inputShapes, Object.fromEntries([
    ["batch", axisOf(inputShapes, "x:0", 0) ?? axisOf(inputShapes, "cache", 0) ?? axisOf(inputShapes, "ids", 0)],
    ["length", axisOf(inputShapes, "x:0", 1)],
    ["past", axisOf(inputShapes, "cache", 1)],
  ]));
}

/** Checks the inputs against the sizes. */
function $outputShapes(inputShapes, dims) {
  const [batch, length, past] = readSizes(dims);
  need(same(named(inputShapes, "x:0") ?? [batch, length, 4], [batch, length, 4]), "The input x:0 must be float32[batch, length, 4]", inputShapes);
  need(same(named(inputShapes, "cache") ?? [batch, past, 5], [batch, past, 5]), "The input cache must be float32[batch, past, 5]", inputShapes);
  need(same(named(inputShapes, "ids") ?? [batch], [batch]), "The input ids must be int64[batch]", inputShapes);
  return present([
    ["present", [batch, length + past, 5]],
    ["flat", [batch * length + batch * past, 5]],
    ["positive", [batch, length + past, 5]],
  ]);
}

/** The sizes, checked against what the graph accepts. */
function readSizes(dims) {
  const batch = named(dims, "batch");
  need(Number.isSafeInteger(batch) && batch >= 1, "dims needs batch, a whole number of at least 1", dims);
  const length = named(dims, "length");
  need(Number.isSafeInteger(length) && length >= 1, "dims needs length, a whole number of at least 1", dims);
  const past = named(dims, "past");
  need(Number.isSafeInteger(past) && past >= 0, "dims needs past, a whole number of at least 0", dims);
  need(length <= 64, "The graph needs length <= 64  (the bounds that you gave for length)", dims);
  return [batch, length, past];
}

/** The weights of a graph, fetched once and used for every build. */
export class WeightsFile {
  constructor(buffer, manifest) {
    this.buffer = buffer;
    this.manifest = manifest;
  }

  static async load(weightsUrl, manifestUrl) {
    const get = async (url) => {
      const response = await fetch(url);
      if (!response.ok) throw new Error(`Cannot fetch ${url}: status ${response.status}`);
      return response;
    };
    const [buffer, manifest] = await Promise.all([
      get(weightsUrl).then((response) => response.arrayBuffer()),
      get(manifestUrl).then((response) => response.json()),
    ]);
    if (manifest.format !== "wg-weights-manifest" || manifest.version !== 1) {
      throw new Error(`${manifestUrl} is not a wg-weights-manifest of version 1`);
    }
    return new WeightsFile(buffer, manifest);
  }

  getTensorNames() {
    return Object.keys(this.manifest.tensors);
  }

  getSlice(name) {
    if (!Object.hasOwn(this.manifest.tensors, name)) throw new Error(`The manifest has no weight ${name}`);
    return this.manifest.tensors[name];
  }

  getData(name) {
    return stored(this, name).slice().buffer;
  }
}

function stored(weights, name) {
  const { byteOffset, byteLength } = weights.getSlice(name);
  if (byteOffset + byteLength > weights.buffer.byteLength) throw new Error(`The weights file is too short for ${name}`);
  return new Uint8Array(weights.buffer, byteOffset, byteLength);
}

function decode(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

function need(holds, message, sizes) {
  if (!holds) throw new RangeError(`${message} (the sizes are ${JSON.stringify(sizes)})`);
}

function named(dims, name) {
  return Object.hasOwn(dims, name) ? dims[name] : undefined;
}

function axisOf(inputShapes, name, axis) {
  return named(inputShapes, name)?.[axis];
}

function same(a, b) {
  return a.length === b.length && b.every((size, axis) => size === a[axis]);
}

/** An object from entries, without those that do not exist at these sizes. */
function present(entries) {
  return Object.fromEntries(entries.filter(([, value]) => value));
}
