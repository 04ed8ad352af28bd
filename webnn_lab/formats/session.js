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
   * Each output is `{ data, shape, dataType }`. Calls that overlap run one after another.
   */
  async run(inputs, dims) {
    const part = this.#part;
    const given = $readInputs(part.inputs, inputs, dims && part.describe(dims).inputs);
    const shapes = Object.fromEntries([...given].map(([name, { shape }]) => [name, shape]));
    const sizes = { ...dims, ...part.sizesOf(shapes) };
    for (const [name, { used }] of part.inputs) {
      if (used && !given.has(name) && !$isLeftOut(part, name, sizes)) throw new TypeError(`The input ${name} is missing`);
    }
    const checks = part.checks(sizes);
    $checkInputs(checks, given);
    return this.#graphs.inTurn(async () => {
      const built = part.forAllSizes ? await this.#forAllSizes(shapes, checks) : await this.#forSizes(shapes, sizes);
      for (const [name, tensor] of built.inputs) this.context.writeTensor(tensor, $bytesOf(given.get(name).data));
      if (built.graph) this.context.dispatch(built.graph, Object.fromEntries(built.inputs), Object.fromEntries(built.outputs));
      const read = async ([name, dataType]) => {
        const tensor = built.outputs.get(name); // WebNN has no empty tensors
        const buffer = tensor ? await this.context.readTensor(tensor) : new ArrayBuffer(0);
        return [name, { data: new ($arrayType(dataType))(buffer), shape: [...built.shapes[name]], dataType }];
      };
      const checking = $checkComputed(checks, this.context, built.outputs);
      const [results] = await Promise.all([Promise.all([...part.outputs].map(read)), checking]);
      return Object.fromEntries(results);
    });
  }

  async #forSizes(inputShapes, sizes) {
    const shapes = this.#part.outputShapes(inputShapes, sizes);
    const { inputs, outputs } = this.#part.describe(sizes, true);
    return this.#graphs.get(JSON.stringify([inputs, shapes, $sorted(sizes)]), async (built) => {
      built.shapes = shapes;
      if (Object.keys(outputs).length) built.graph = await this.#graphs.timed(() => this.#build(sizes));
      await $allocate(this.context, built.inputs, inputs, { writable: true });
      await $allocate(this.context, built.outputs, outputs, { readable: true });
    });
  }

  /** Under the proposal there is one graph, and only its tensors change. */
  async #forAllSizes(inputShapes, checks) {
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
      const checked = checks.filter(({ output }) => output).map(({ output, dataType }) => [output, dataType]);
      const outputs = [...this.#part.outputs, ...checked].map(([name, dataType]) => [name, { dataType, shape: built.shapes[name] }]);
      await $allocate(this.context, built.inputs, Object.fromEntries(inputs), { writable: true });
      await $allocate(this.context, built.outputs, Object.fromEntries(outputs), { readable: true });
      built.key = key;
    }
    return built;
  }

  #build(sizes) {
    return this.#part.buildGraph(this.context, this.#weights, sizes, null, true);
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

/** WebNN cannot raise an error as it runs: it clamps an index, and a narrow integer wraps around. So we look. */
function $checkValues({ low, high, words }, data) {
  for (const value of data) {
    if (!(value >= low && value <= high)) {
      throw new RangeError(words.join(`${value}, but must stay from ${low} to ${high}`));
    }
  }
}

function $checkInputs(checks, given) {
  for (const check of checks) if (given.has(check.input)) $checkValues(check, given.get(check.input).data);
}

/** `tensors` are the outputs of the last dispatch. One that is empty at these sizes is absent. */
async function $checkComputed(checks, context, tensors) {
  const due = checks.filter(({ output }) => tensors.has(output));
  const buffers = await Promise.all(due.map(({ output }) => context.readTensor(tensors.get(output))));
  due.forEach((check, index) => $checkValues(check, new ($arrayType(check.dataType))(buffers[index])));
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
    return !part.forAllSizes && !Object.hasOwn(part.describe(sizes, true).inputs, name);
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

/** The shape of bare data, which has at most one dynamic size. */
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
