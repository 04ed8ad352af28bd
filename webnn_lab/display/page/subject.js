// The model or graph that content.py describes, and its tensors at given sizes.

import { runSteps } from "./formulas.js";

const NO_SHAPE = { text: "", axes: null, bytes: null, most: null, values: null, absent: false };
const ABSENT = { ...NO_SHAPE, text: "not computed", absent: true };

export function valuesText({ axes }, values) {
  return axes.length ? `[${values.join(", ")}]` : values[0];
}

function bytesOf({ bits }, axes) {
  return axes.includes(null) ? null : Number((axes.reduce((all, axis) => all * axis, BigInt(bits)) + 7n) / 8n);
}

export function isRunTime(tensor) {
  return tensor.role === "activation" || tensor.role === "input";
}

export class Subject {
  /** `side` names it in questions to Python: "given", or "converted" for the WebNN graph of a given model. */
  constructor(data, side) {
    Object.assign(this, data, { side, checks: data.steps.slice(0, data.checkingSteps) });
    this.folders = data.folders.map(([label, parent], id) => ({ id, label, parent, entries: [], tensors: [] }));
    for (const folder of this.folders) folder.parent = this.folders[folder.parent] ?? null;
    this.tensors = data.tensors.map(([name, form, role, when = null], id) => {
      return { id, name, label: name, form: data.forms[form], formId: form, role, when, producer: null, users: [] };
    });
    this.nodes = data.nodes.map((row, id) => this.readNode(row, id));
    this.inputs = data.inputs.map((id) => this.tensors[id]);
    this.outputs = data.outputs.map(([name, id]) => ({ name, tensor: this.tensors[id] }));
    this.traced = this.nodes.flatMap((node) => node.outputs.filter((tensor) => tensor.role === "activation"));
    this.runTime = this.tensors.filter(isRunTime);
    this.hasSubgraphs = this.nodes.some((node) => node.subgraphs);
    this.kept = new Set([...this.inputs, ...this.outputs.map((output) => output.tensor)]);
  }

  readNode([name, op, folder, below, inputs, outputs, options, subgraphs, origin], id) {
    const tensors = (ids) => ids.map((each) => this.tensors[each]);
    const node = { id, name, op, options, subgraphs, origin, inputs: tensors(inputs), outputs: tensors(outputs) };
    const within = (path) =>
      path
        .split("/")
        .slice(-1 - below)
        .join("/") || path;
    Object.assign(node, { folder: this.folders[folder], label: within(name) });
    for (const tensor of new Set(node.inputs)) tensor.users.push(node);
    for (const tensor of node.outputs) {
      Object.assign(tensor, { producer: node, label: within(tensor.name) });
      for (let place = node.folder; place; place = place.parent) {
        if (!place.tensors.length) place.parent?.entries.push(place);
        place.tensors.push(tensor);
      }
      node.folder.entries.push(tensor);
    }
    return node;
  }

  /** The folder that holds most of the work, which is where a reader wants to start. */
  get trunk() {
    const most = 0.7 * this.folders[0].tensors.length;
    const isTrunk = (folder) => folder.tensors.length > most && folder.entries.some((entry) => entry.entries);
    return this.folders.findLast(isTrunk) ?? this.folders[0];
  }

  /** The sizes, with those that follow others set from them. */
  follow(sizes) {
    const followed = new Map(sizes);
    for (let turn = 0; turn < this.followers.length; turn++) {
      const done = runSteps(this.checks, followed); // one may follow another
      for (const [name, step] of this.followers) if (done[step] !== null) followed.set(name, Number(done[step]));
    }
    return followed;
  }

  /** Why the formulas do not hold: a size `below` its least, or a broken `rule` or `assumption`. Else null. */
  objection(sizes) {
    const done = runSteps(this.checks, sizes);
    const below = this.least.find(([name, least]) => sizes.get(name) < least)?.[0];
    const [rule, assumption] = [this.rules, this.assumptions].map((all) =>
      all.find(({ step }) => done[step] === false),
    );
    return below !== undefined || rule || assumption ? { below, rule, assumption } : null;
  }

  byFormula(sizes) {
    const done = runSteps(this.steps, sizes);
    const listed = (parts) => parts.map(([step]) => String(done[step] ?? "?"));
    const found = [];
    for (const form of this.forms) {
      const shape = { ...NO_SHAPE, text: form.formula, axes: form.axes && listed(form.axes) };
      if (form.items) shape.text = `[${form.items.map((item) => found[item].text).join(", ")}]`;
      if (form.values) shape.values = valuesText(form, listed(form.values));
      if (form.axes) shape.text = `[${shape.axes.join(", ")}]`;
      if (form.axes && form.bits)
        shape.bytes = bytesOf(
          form,
          form.axes.map(([step]) => done[step]),
        );
      if (shape.bytes === null && form.bits && form.most?.sizes.every((name) => !sizes.has(name))) {
        shape.most = bytesOf(
          form,
          form.most.axes.map((step) => done[step]),
        );
      }
      found.push(shape);
    }
    return new Snapshot(this, ({ when, formId }) => (when !== null && done[when] === false ? ABSENT : found[formId]));
  }

  /** From Python's answer to the question "shapes". */
  byAnswer({ shapes, positions }) {
    return new Snapshot(this, (tensor) => shapes[positions[tensor.id]] ?? ABSENT);
  }

  withoutShapes() {
    return new Snapshot(this, () => NO_SHAPE, false);
  }
}

/** The tensors at one set of sizes. `of(tensor)` has the `text` of its shape, its `axes`, and its `bytes` or `most`. */
class Snapshot {
  constructor(subject, of, valid = true) {
    Object.assign(this, { subject, valid, shapes: subject.tensors.map(of) });
    this.largestOfAll = this.largest(subject.runTime);
  }

  of(tensor) {
    return this.shapes[tensor.id];
  }

  largest(tensors) {
    let [found, most] = [null, -1];
    for (const tensor of tensors) {
      const { bytes } = this.of(tensor);
      if (isRunTime(tensor) && bytes !== null && bytes > most) [found, most] = [tensor, bytes];
    }
    return found;
  }

  /** As `wl.peak_memory` counts it: the most `bytes` alive at once, and at which `node`. Else the reason `why` not. */
  peak() {
    const { subject } = this;
    const exists = (tensor) => !this.of(tensor).absent;
    if (subject.hasSubgraphs || !subject.schedule) subject.schedule = scheduleOf(subject, exists);
    const { why, nodes, lives } = subject.schedule;
    if (why) return { why };
    const [made, freed] = [new Float64Array(nodes.length), new Float64Array(nodes.length)];
    for (const { tensor, first, last } of lives) {
      const { bytes } = this.of(tensor);
      if (bytes === null) return { why: "a size has no formula" };
      made[first] += bytes;
      if (last !== null) freed[last] += bytes;
    }
    let [alive, peak] = [0, { bytes: 0, node: null }];
    nodes.forEach((node, turn) => {
      alive += made[turn];
      if (alive > peak.bytes) peak = { bytes: alive, node };
      alive -= freed[turn];
    });
    return peak;
  }
}

/** The node of each turn, and the turns in which each activation is made and last read. Inputs are there at turn 0. */
function scheduleOf(subject, exists) {
  const nodes = [null];
  const lives = new Map(subject.inputs.map((tensor) => [tensor, { tensor, first: 0, last: null }]));
  const turn = (node, inputs, outputs) => {
    for (const tensor of outputs.filter(isRunTime)) lives.set(tensor, { tensor, first: nodes.length, last: null });
    for (const tensor of [...inputs, ...outputs]) {
      if (lives.has(tensor) && !subject.kept.has(tensor)) lives.get(tensor).last = nodes.length;
    }
    nodes.push(node);
  };
  for (const node of subject.nodes.filter(({ outputs }) => outputs.some(exists))) {
    if (!node.subgraphs) {
      turn(node, node.inputs, node.outputs);
      continue;
    }
    const [, ...results] = node.inputs.filter(exists);
    if (node.op !== "If") return { why: "the model has a loop" };
    if (results.length > node.outputs.length) return { why: "a branch depends on data" };
    node.outputs.forEach((output, at) => turn(node, results.slice(at, at + 1), [output])); // each is copied out
  }
  return { nodes, lives: [...lives.values()] };
}
