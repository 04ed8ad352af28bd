// Runs the steps that program.py writes. Integers are BigInts, and null is a value that is not known.

const LARGEST = 1n << 4096n;

function floorDivide(a, b) {
  if (b === 0n) return null;
  const inexact = a % b !== 0n;
  return inexact && a < 0n !== b < 0n ? a / b - 1n : a / b;
}

/** One floating-point step, rounded as the model rounds it. */
function realStep(bits, operation, numbers) {
  const round = { 16: Math.f16round, 32: Math.fround, 64: Number }[bits];
  if (!round) return null;
  const [a, b] = numbers.map((number) => round(Number(number)));
  const even = Math.abs(a % 1) === 0.5 ? 2 * Math.round(a / 2) : Math.round(a);
  const basic = { cast: a, add: a + b, sub: a - b, mul: a * b, div: a / b, round: even };
  return round(basic[operation] ?? Math[operation](a, b));
}

function sumOfProducts(terms, done) {
  let sum = 0n;
  for (const factors of terms) {
    let product = 1n;
    for (const factor of factors) {
      if (done[factor] === null) return null;
      product *= done[factor];
    }
    sum += product;
  }
  return sum;
}

function joined(decisive, parts) {
  if (parts.includes(decisive)) return decisive;
  return parts.includes(null) ? null : !decisive;
}

function chosen(condition, a, b) {
  if (condition === false || a === b) return b;
  return condition ? a : null;
}

const ON_UNKNOWN_TOO = {
  and: (...parts) => joined(false, parts),
  or: (...parts) => joined(true, parts),
  select: chosen,
};

const ON_KNOWN = {
  floordiv: floorDivide,
  min: (...parts) => parts.reduce((a, b) => (b < a ? b : a)),
  max: (...parts) => parts.reduce((a, b) => (b > a ? b : a)),
  named: (a) => (a > LARGEST || a < -LARGEST ? null : a),
  trunc: (a) => (Number.isFinite(Number(a)) ? BigInt(Math.trunc(Number(a))) : null),
  ge: (a) => a >= 0n,
  eq: (a) => a === 0n,
  ne: (a) => a !== 0n,
};

function runStep([op, ...args], done, sizes) {
  if (op === "integer") return BigInt(args[0]);
  if (op === "float") return Number(args[0]);
  if (op === "truth") return args[0];
  if (op === "size") return sizes.has(args[0]) ? BigInt(sizes.get(args[0])) : null;
  if (op === "sum") return sumOfProducts(args, done);
  const parts = args.slice(op === "real" ? 2 : 0).map((position) => done[position]);
  if (op in ON_UNKNOWN_TOO) return ON_UNKNOWN_TOO[op](...parts);
  if (parts.includes(null)) return null;
  return op === "real" ? realStep(args[0], args[1], parts) : ON_KNOWN[op](...parts);
}

/** The value of each step, for a Map from the name of each size to its number. */
export function runSteps(steps, sizes) {
  const done = [];
  for (const step of steps) done.push(runStep(step, done, sizes));
  return done;
}
