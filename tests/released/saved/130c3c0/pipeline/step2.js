// The WebNN graph "picked", written by webnn-lab.

/** Builds one graph for the sizes in `dims`. */
export async function buildGraph(context, weights, dims = {}, builder = null) {
  const [n, compress_1] = readSizes(dims);
  builder ??= new MLGraphBuilder(context);
  const c = compress_1 >= 1 ? builder.input("c", { dataType: "float32", shape: [compress_1] }) : null;
  const y = compress_1 >= 1 ? builder.softmax(c, 0, { label: "Softmax(y)" }) : null;
  return builder.build(present([
    ["y", compress_1 >= 1 ? y : null],
  ]));
}

/** The tensors that dispatch() needs at these sizes. */
export function describe(dims = {}) {
  const [n, compress_1] = readSizes(dims);
  const $inputs = present([
    ["c", compress_1 >= 1 ? { dataType: "float32", shape: [compress_1] } : null],
  ]);
  const $outputs = present([
    ["y", compress_1 >= 1 ? { dataType: "float32", shape: [compress_1] } : null],
  ]);
  return { inputs: $inputs, outputs: $outputs };
}

/** Checks the inputs against the sizes. */
function $outputShapes(inputShapes, dims) {
  const [n, compress_1] = readSizes(dims);
  need(same(named(inputShapes, "c") ?? [compress_1], [compress_1]), "The input c must be float32[compress_1]", inputShapes);
  need(same(named(inputShapes, "x") ?? [n], [n]), "The input x must be float32[n]", inputShapes);
  return present([
    ["y", [compress_1]],
  ]);
}

/** The sizes that these shapes give. */
function $sizesOf(inputShapes) {
  return Object.fromEntries([
    ["n", axisOf(inputShapes, "x", 0)],
    ["compress_1", axisOf(inputShapes, "c", 0)],
  ].filter(([, size]) => size !== undefined));
}

/** The sizes, checked against what the graph accepts. */
function readSizes(dims) {
  const n = named(dims, "n");
  need(Number.isSafeInteger(n) && n >= 1, "dims needs n, a whole number of at least 1", dims);
  const compress_1 = named(dims, "compress_1");
  need(Number.isSafeInteger(compress_1) && compress_1 >= 0, "dims needs compress_1, a whole number of at least 0", dims);
  need(n >= compress_1, "The graph needs n >= compress_1  (no data gives another size)", dims);
  return [n, compress_1];
}

const $GRAPH = {
  buildGraph,
  describe,
  outputShapes: $outputShapes,
  sizesOf: $sizesOf,
  forAllSizes: false,
  inputs: new Map([
    ["c", { dataType: "float32", shape: ["compress_1"], used: true }],
    ["x", { dataType: "float32", shape: ["n"], used: false }],
  ]),
  outputs: new Map([
    ["y", "float32"],
  ]),
};

/** The shape of each output, from the shapes of the inputs. */
export function computeShapes(inputShapes) {
  return $outputShapes(inputShapes, $sizesOf(inputShapes));
}

/** No ArrayBuffer holds 2 GiB, so a longer file is kept as one buffer a tensor. */
const $LARGEST_BUFFER = 2 ** 31 - 2 ** 24;
const $OTHER_WEIGHTS = "The weights file does not have the hash in its manifest: it is stale, damaged or another model's";

/** The weights of a graph, fetched once and used for every build. */
export class WeightsFile {
  constructor(buffer, manifest) {
    this.buffer = buffer;
    this.manifest = manifest;
  }

  /**
   * `onProgress` gets `{ loaded, total }` in bytes. `expansionBudget` is how many bytes of floats may be made from
   * quantised weights where that is faster. `signal` aborts the download.
   */
  static async load(weightsUrl, manifestUrl, { onProgress, expansionBudget, signal } = {}) {
    if (expansionBudget !== undefined && !(typeof expansionBudget === "number" && expansionBudget >= 0)) {
      throw new RangeError(`expansionBudget must be a number of bytes, not ${expansionBudget}`);
    }
    const get = async (url) => {
      const response = await fetch(url, { signal });
      if (!response.ok) throw new Error(`Cannot fetch ${url}: status ${response.status}`);
      return response;
    };
    const [response, manifest] = await Promise.all([get(weightsUrl), get(manifestUrl).then((text) => text.json())]);
    if (manifest.format !== "wg-weights-manifest" || manifest.version !== 1) {
      throw new Error(`${manifestUrl} is not a wg-weights-manifest of version 1`);
    }
    const total = $extent(manifest).end;
    const weights = new WeightsFile(total <= $LARGEST_BUFFER ? new ArrayBuffer(total) : null, manifest);
    weights.expansionBudget = expansionBudget;
    const take = weights.buffer ? $intoBuffer(weights) : $intoPieces(weights);
    const reader = response.body?.getReader();
    let loaded = 0;
    while (loaded < total) {
      const chunk = (await reader?.read())?.value?.subarray(0, total - loaded);
      if (!chunk) throw new Error(`The weights file is too short: ${weightsUrl} has ${loaded} of ${total} bytes`);
      take(chunk, loaded);
      loaded += chunk.length;
      onProgress?.({ loaded, total });
    }
    if (!(await reader?.read())?.done) await reader?.cancel(); // other tools may pad a file, or share it
    await weights.verify();
    return weights;
  }

  /** Throws unless the bytes are those that the manifest was written for. An older manifest has no hash to check. */
  async verify() {
    if (this.manifest.sha256 === undefined) return;
    if (!globalThis.crypto?.subtle) throw new Error("Checking the weights needs https or localhost, as WebNN does");
    const { start, end } = $extent(this.manifest);
    this.hash ??= this.streamed?.digest() ?? crypto.subtle.digest("SHA-256", new Uint8Array(this.buffer).subarray(start, end));
    const hex = Array.from(new Uint8Array(await this.hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
    if (hex !== this.manifest.sha256) throw new Error($OTHER_WEIGHTS);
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
  if (weights.pieces) return weights.pieces.get(name);
  if (byteOffset + byteLength > weights.buffer.byteLength) throw new Error(`The weights file is too short for ${name}`);
  return new Uint8Array(weights.buffer, byteOffset, byteLength);
}

/** Where the tensors begin and end in the file. */
function $extent(manifest) {
  const tensors = Object.values(manifest.tensors);
  const end = tensors.reduce((most, x) => Math.max(most, x.byteOffset + x.byteLength), 0);
  return { start: tensors.reduce((least, x) => Math.min(least, x.byteOffset), end), end };
}

function $intoBuffer(weights) {
  const bytes = new Uint8Array(weights.buffer);
  return (chunk, position) => bytes.set(chunk, position);
}

function $intoPieces(weights) {
  const tensors = Object.entries(weights.manifest.tensors);
  const { start } = $extent(weights.manifest);
  weights.pieces = new Map(tensors.map(([name, { byteLength }]) => [name, new Uint8Array(byteLength)]));
  if (weights.manifest.sha256 !== undefined) weights.streamed = new $Sha256();
  return (chunk, position) => {
    weights.streamed?.update(chunk.subarray(Math.max(start - position, 0)));
    for (const [name, { byteOffset, byteLength }] of tensors) {
      const from = Math.max(byteOffset, position);
      const to = Math.min(byteOffset + byteLength, position + chunk.length);
      if (from < to) weights.pieces.get(name).set(chunk.subarray(from - position, to - position), from - byteOffset);
    }
  };
}

/** SHA-256 (FIPS 180-4) of a stream. crypto.subtle takes only one whole buffer. */
class $Sha256 {
  constructor() {
    const primes = [];
    for (let n = 2; primes.length < 64; n++) if (primes.every((prime) => n % prime)) primes.push(n);
    const fraction = (root) => Math.floor((root % 1) * 2 ** 32);
    this.constants = Int32Array.from(primes, (prime) => fraction(Math.cbrt(prime)));
    this.state = Int32Array.from(primes.slice(0, 8), (prime) => fraction(Math.sqrt(prime)));
    this.words = new Int32Array(64);
    this.pending = new Uint8Array(64);
    this.length = 0;
  }

  update(bytes) {
    const held = this.length % 64;
    let at = held ? Math.min(64 - held, bytes.length) : 0;
    this.length += bytes.length;
    this.pending.set(bytes.subarray(0, at), held);
    if (held + at === 64) this.compress(new DataView(this.pending.buffer), 0);
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    for (; at + 64 <= bytes.length; at += 64) this.compress(view, at);
    this.pending.set(bytes.subarray(at));
  }

  compress(view, offset) {
    const { constants, state, words } = this;
    const turn = (x, bits) => (x >>> bits) | (x << (32 - bits));
    for (let i = 0; i < 16; i++) words[i] = view.getInt32(offset + 4 * i);
    for (let i = 16; i < 64; i++) {
      const x = words[i - 15], y = words[i - 2];
      const mixed = ((turn(x, 7) ^ turn(x, 18) ^ (x >>> 3)) + (turn(y, 17) ^ turn(y, 19) ^ (y >>> 10))) | 0;
      words[i] = (words[i - 16] + words[i - 7] + mixed) | 0;
    }
    let a = state[0], b = state[1], c = state[2], d = state[3], e = state[4], f = state[5], g = state[6], h = state[7];
    for (let i = 0; i < 64; i++) {
      const first = (h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + words[i]) | 0;
      const second = ((turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + ((a & b) ^ (a & c) ^ (b & c))) | 0;
      h = g; g = f; f = e; e = (d + first) | 0;
      d = c; c = b; b = a; a = (first + second) | 0;
    }
    state[0] += a; state[1] += b; state[2] += c; state[3] += d;
    state[4] += e; state[5] += f; state[6] += g; state[7] += h;
  }

  digest() {
    const tail = new Uint8Array(72 - ((this.length + 8) % 64));
    tail[0] = 0x80;
    new DataView(tail.buffer).setBigUint64(tail.length - 8, BigInt(this.length) * 8n);
    this.update(tail);
    const result = new DataView(new ArrayBuffer(32));
    this.state.forEach((word, index) => result.setInt32(4 * index, word));
    return result.buffer;
  }
}

function decode(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

function values(dataType, numbers) {
  if (dataType.endsWith("int64")) return new Uint8Array(BigInt64Array.from(numbers, BigInt).buffer);
  const Type = { float32: Float32Array, float16: globalThis.Float16Array, int32: Int32Array, uint32: Uint32Array };
  return new Uint8Array((Type[dataType] ?? Uint8Array).from(numbers).buffer);
}

function sequence(dataType, length, start, step) {
  return values(dataType, Array.from({ length }, (_, index) => start + step * index));
}

function floorDiv(a, b) {
  return Math.floor(a / b) + 0;
}

function floorMod(a, b) {
  return a - b * Math.floor(a / b);
}

/** One floating-point step of a size formula, rounded as the model rounds it. */
function real(bits, operation, ...numbers) {
  const round = bits === 64 ? Number : bits === 32 ? Math.fround : Math.f16round;
  const [a, b] = numbers.map((number) => round(number));
  const even = Math.abs(a % 1) === 0.5 ? 2 * Math.round(a / 2) : Math.round(a);
  const basic = { cast: a, add: a + b, sub: a - b, mul: a * b, div: a / b, round: even };
  return round(basic[operation] ?? Math[operation](a, b));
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

/** A WebNN context, or an error that says how to get one. */
export async function createContext({ deviceType, ...options } = {}) {
  const how = "In Chrome or Edge, enable chrome://flags/#web-machine-learning-neural-network and restart.";
  if (globalThis.isSecureContext === false) throw new Error("WebNN is off: it needs a page from https or localhost.");
  if (!globalThis.navigator?.ml) throw new Error(`WebNN is off in this browser: it has no navigator.ml. ${how}`);
  const device = deviceType === undefined ? {} : { deviceType, accelerated: deviceType !== "cpu" };
  try {
    return await navigator.ml.createContext({ ...device, ...options });
  } catch (cause) {
    throw new Error(`WebNN is off in this browser: it cannot create a context (${cause.message}). ${how}`, { cause });
  }
}

/** Runs the graph on typed arrays. It builds for each new set of shapes, and keeps the last `maxGraphs` builds. */
export class Session {
  #graphs;
  #part;
  #weights;

  constructor(context, weights, { maxGraphs = 4 } = {}, part = $GRAPH) {
    this.context = context;
    this.#graphs = new $Graphs(maxGraphs);
    this.#part = part;
    this.#weights = weights;
  }

  /** The options are `context` or else `deviceType`, and `maxGraphs`. */
  static async create(weights, { context, deviceType, maxGraphs } = {}) {
    return new Session(context ?? (await createContext({ deviceType })), weights, { maxGraphs });
  }

  /** `builds` and `buildMs` so far, how many `graphs` are kept, and the `devices` that the last build reported. */
  get stats() {
    return this.#graphs.stats;
  }

  /**
   * Each input is `{ data, shape }`, or just its data if the shape follows from its length or from `dims`.
   * Each output is `{ data, shape, dataType }`. Calls that overlap take turns.
   */
  async run(inputs, dims) {
    const part = this.#part;
    const given = $readInputs(part.inputs, inputs, dims && part.describe(dims).inputs);
    const shapes = Object.fromEntries([...given].map(([name, { shape }]) => [name, shape]));
    const sizes = { ...dims, ...part.sizesOf(shapes) };
    for (const [name, { used }] of part.inputs) {
      if (used && !given.has(name) && !$isLeftOut(part, name, sizes)) throw new TypeError(`The input ${name} is missing`);
    }
    return this.#graphs.inTurn(async () => {
      const built = part.forAllSizes ? await this.#forAllSizes(shapes) : await this.#forSizes(shapes, sizes);
      for (const [name, tensor] of built.inputs) this.context.writeTensor(tensor, $bytesOf(given.get(name).data));
      if (built.graph) this.context.dispatch(built.graph, Object.fromEntries(built.inputs), Object.fromEntries(built.outputs));
      const read = async ([name, dataType]) => {
        const tensor = built.outputs.get(name); // WebNN has no empty tensors
        const buffer = tensor ? await this.context.readTensor(tensor) : new ArrayBuffer(0);
        return [name, { data: new ($arrayType(dataType))(buffer), shape: [...built.shapes[name]], dataType }];
      };
      return Object.fromEntries(await Promise.all([...part.outputs].map(read)));
    });
  }

  async #forSizes(inputShapes, sizes) {
    const shapes = this.#part.outputShapes(inputShapes, sizes);
    const { inputs, outputs } = this.#part.describe(sizes);
    return this.#graphs.get(JSON.stringify([inputs, shapes, $sorted(sizes)]), async (built) => {
      built.shapes = shapes;
      if (Object.keys(outputs).length) built.graph = await this.#graphs.timed(() => this.#build(sizes));
      await $allocate(this.context, built.inputs, inputs, { writable: true });
      await $allocate(this.context, built.outputs, outputs, { readable: true });
    });
  }

  /** Under the proposal there is one graph, and only its tensors change. */
  async #forAllSizes(inputShapes) {
    const built = await this.#graphs.get("", async (first) => {
      first.graph = await this.#graphs.timed(() => this.#build({}));
    });
    const used = [...this.#part.inputs].filter(([, input]) => input.used);
    const inputs = used.map(([name, { dataType }]) => [name, { dataType, shape: inputShapes[name] }]);
    const key = JSON.stringify(inputs);
    if (built.key !== key) {
      built.key = undefined;
      $destroyAll(built.inputs, built.outputs);
      built.shapes = built.graph.computeShapes(Object.fromEntries(inputs.map(([name, { shape }]) => [name, shape])));
      const outputs = [...this.#part.outputs].map(([name, dataType]) => [name, { dataType, shape: built.shapes[name] }]);
      await $allocate(this.context, built.inputs, Object.fromEntries(inputs), { writable: true });
      await $allocate(this.context, built.outputs, Object.fromEntries(outputs), { readable: true });
      built.key = key;
    }
    return built;
  }

  #build(sizes) {
    return this.#part.buildGraph(this.context, this.#weights, sizes);
  }

  /** Frees the graphs and their tensors, once the calls so far have ended. A later call builds again. */
  dispose() {
    return this.#graphs.clear();
  }
}

/** Built graphs with their tensors. The one that was used longest ago goes first. */
class $Graphs {
  #kept = new Map();
  #last = Promise.resolve();
  #totals = { builds: 0, buildMs: 0, devices: null };

  constructor(most) {
    this.most = $whole("maxGraphs", most, 1);
  }

  get stats() {
    return { ...this.#totals, graphs: this.#kept.size };
  }

  inTurn(work) {
    const result = this.#last.then(work);
    this.#last = result.catch(() => {});
    return result;
  }

  async timed(build) {
    const start = performance.now();
    const graph = await build();
    const { builds, buildMs } = this.#totals;
    this.#totals = { builds: builds + 1, buildMs: buildMs + performance.now() - start, devices: graph.devices ?? null };
    return graph;
  }

  async get(key, fill) {
    let built = this.#kept.get(key);
    if (!built) {
      this.#keepAtMost(this.most - 1); // first, since a graph may hold a copy of all the weights
      built = { graph: null, inputs: new Map(), outputs: new Map() };
      try {
        await fill(built);
      } catch (error) {
        $destroyBuilt(built);
        throw error;
      }
    }
    this.#kept.delete(key);
    this.#kept.set(key, built);
    return built;
  }

  #keepAtMost(count) {
    for (const [key, built] of this.#kept) {
      if (this.#kept.size <= count) return;
      this.#kept.delete(key);
      $destroyBuilt(built);
    }
  }

  clear() {
    return this.inTurn(() => this.#keepAtMost(0));
  }
}

function $destroyBuilt({ graph, inputs, outputs }) {
  graph?.destroy();
  $destroyAll(inputs, outputs);
}

function $destroyAll(...maps) {
  for (const tensors of maps) {
    for (const tensor of tensors.values()) tensor.destroy();
    tensors.clear();
  }
}

async function $allocate(context, tensors, descriptors, usage) {
  const create = async ([name, descriptor]) => [name, await context.createTensor({ ...descriptor, ...usage })];
  for (const [name, tensor] of await Promise.all(Object.entries(descriptors).map(create))) tensors.set(name, tensor);
}

function $whole(name, value, least) {
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be a whole number of at least ${least}, not ${value}`);
}

function $sorted(sizes) {
  return Object.keys(sizes).sort().map((name) => [name, sizes[name]]);
}

/** Whether an input is empty, or not needed, at these sizes. */
function $isLeftOut(part, name, sizes) {
  try {
    return !part.forAllSizes && !Object.hasOwn(part.describe(sizes).inputs, name);
  } catch {
    return false; // the sizes cannot be told without it
  }
}

function $bytesOf(array) {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** Four-bit values travel packed, and float16 as its bits where the engine has no Float16Array. */
function $arrayType(dataType) {
  const floats = { float32: Float32Array, float16: globalThis.Float16Array ?? Uint16Array };
  const wide = { int32: Int32Array, uint32: Uint32Array, int64: BigInt64Array, uint64: BigUint64Array };
  return { ...floats, ...wide, int8: Int8Array }[dataType] ?? Uint8Array;
}

/** A copy of the data in the input's own type. A number that an integer type cannot hold is an error. */
function $typed(name, data, dataType) {
  const Type = $arrayType(dataType);
  if (data instanceof Type) return data.slice();
  if (dataType === "float16" && data instanceof Uint16Array) return new Type(data.slice().buffer);
  if (Type === Uint16Array) throw new TypeError(`The input ${name} needs the bits of float16 in a Uint16Array`);
  const isFloat = dataType.startsWith("float");
  const array = new Type(data.length);
  const convert = dataType.endsWith("int64") ? BigInt : Number;
  for (let i = 0; i < data.length; i++) {
    const value = data[i];
    const isNumber = ["number", "bigint", "boolean"].includes(typeof value);
    const fits = isNumber && (isFloat || Number.isInteger(Number(value)));
    if (fits) array[i] = convert(value);
    if (!fits || (!isFloat && array[i] !== convert(value))) {
      throw new TypeError(`The input ${name} is ${dataType}, which cannot hold its element ${i}: ${String(value)}`);
    }
  }
  return array;
}

/** The shape of bare data, which has at most one open size. */
function $shapeFromLength(name, declared, length) {
  const numbers = declared.filter((size) => typeof size === "number");
  if (declared.length - numbers.length > 1) {
    throw new TypeError(`The input ${name} is [${declared.join(", ")}], so give it as { data, shape }, or pass dims`);
  }
  const open = Math.floor(length / numbers.reduce((a, b) => a * b, 1));
  return declared.map((size) => (typeof size === "number" ? size : open));
}

/** A Map from each name to its checked `{ data, shape }`. */
function $readInputs(declared, inputs, described = {}) {
  const given = new Map();
  for (const [name, input] of Object.entries(inputs ?? {})) {
    if (!declared.has(name)) throw new TypeError(`There is no input ${name}. There are ${[...declared.keys()].join(", ")}`);
    const { dataType, shape: sizes } = declared.get(name);
    const values = input?.data ?? input;
    if (!Array.isArray(values) && !ArrayBuffer.isView(values)) {
      throw new TypeError(`The input ${name} must be a typed array, or { data, shape }`);
    }
    const data = $typed(name, values, dataType);
    const shape = [...(input.shape ?? named(described, name)?.shape ?? $shapeFromLength(name, sizes, data.length))];
    const length = Math.ceil(shape.reduce((a, b) => a * b, dataType.endsWith("int4") ? 0.5 : 1));
    if (length !== data.length) {
      throw new RangeError(`The input ${name} has ${data.length} elements, but its shape [${shape}] needs ${length}`);
    }
    given.set(name, { data, shape });
  }
  return given;
}
