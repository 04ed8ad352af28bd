// Walks the table of sources.py, which says for each axis which sizes it is copied or computed from.

const MOST_LINES = 7;
const startsByTable = new WeakMap();

export class Sources {
  constructor(subject, { steps }) {
    if (!startsByTable.has(steps))
      startsByTable.set(steps, new Map(steps.map(([tensor, axis], at) => [`${tensor} ${axis}`, at])));
    Object.assign(this, { subject, steps, starts: startsByTable.get(steps) });
  }

  step(at) {
    const [tensor, axis, sources, how = "copied", size] = this.steps[at];
    return { at, tensor: this.subject.tensors[tensor], axis, sources, how, size };
  }

  /** Every step behind an axis, the nearest first. */
  trail(tensor, axis) {
    const found = new Set([this.starts.get(`${tensor.id} ${axis}`)]);
    for (const at of found) for (const source of this.step(at).sources) found.add(source);
    return [...found].map((at) => this.step(at));
  }

  /** Where a size first appears, and one `depth` further, the same for those that it is computed from. */
  account(tensor, axis) {
    const lines = [];
    const passed = new Set();
    const pending = [[this.starts.get(`${tensor.id} ${axis}`), 0]];
    while (pending.length) {
      const [at, depth] = pending.pop();
      if (passed.has(at)) continue;
      passed.add(at);
      const step = this.step(at);
      const copied = step.how === "copied";
      if (!copied && lines.length === MOST_LINES) return [...lines, { step: null, depth }];
      if (!copied) lines.push({ step, depth });
      pending.push(...step.sources.toReversed().map((source) => [source, copied ? depth : depth + 1]));
    }
    return lines;
  }
}
