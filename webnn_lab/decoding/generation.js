// Runs an emitted module's Decoder, and times each token.
import { contextFor, receive } from "./page.js";

const runs = new Map();

/** The inputs come as float64. Returns the seconds that loading the weights took. */
export async function start({ stem, device, options, prompt, maxTokens, inputs }) {
  const module = await import(`./${stem}.js`);
  const context = await contextFor(device);
  const bytes = await receive(stem, inputs);
  const given = inputs.map(({ name, shape }, i) => [name, { data: new Float64Array(bytes[i].slice().buffer), shape }]);
  const begun = performance.now();
  const weights = await module.WeightsFile.load(`${stem}.weights`, `${stem}.manifest.json`);
  const seconds = (performance.now() - begun) / 1000;
  const decoder = await module.Decoder.create(weights, { context, ...options });
  runs.set(stem, { weights, decoder, tokens: decoder.generate(prompt, { maxTokens, inputs: Object.fromEntries(given) }) });
  return seconds;
}

/** The next tokens, each with its seconds of building and of running. It answers soon, so that no call times out. */
export async function advance({ stem, seconds }) {
  const { weights, decoder, tokens } = runs.get(stem);
  const steps = [];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    const [built, begun] = [decoder.stats.buildMs, performance.now()];
    const { value, done } = await tokens.next();
    const building = decoder.stats.buildMs - built;
    if (done) break;
    steps.push([value, building / 1000, (performance.now() - begun - building) / 1000]);
  }
  const { builds, devices } = decoder.stats;
  return { steps, builds, devices, bytesBeyond: weights.expansion?.bytesBeyond ?? 0 };
}

export async function finish({ stem }) {
  const run = runs.get(stem);
  runs.delete(stem);
  await run?.tokens.return();
  await run?.decoder.dispose();
}
