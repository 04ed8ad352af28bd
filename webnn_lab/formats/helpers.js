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
    const weights = new WeightsFile(buffer, manifest);
    await weights.verify();
    return weights;
  }

  /** Throws unless the bytes are those that the manifest was written for. An older manifest has no hash to check. */
  async verify() {
    if (this.manifest.sha256 === undefined) return;
    if (!globalThis.crypto?.subtle) throw new Error("Checking the weights needs https or localhost, as WebNN does");
    const start = Object.values(this.manifest.tensors).reduce((least, x) => Math.min(least, x.byteOffset), Infinity);
    this.hash ??= crypto.subtle.digest("SHA-256", new Uint8Array(this.buffer).subarray(start));
    const hex = Array.from(new Uint8Array(await this.hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
    if (hex !== this.manifest.sha256) {
      throw new Error("The weights file does not have the hash in its manifest: it is stale, damaged or another model's");
    }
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
