// The two ways in: a widget that can ask Python, and a saved page that has the answers in it.

import { Explorer } from "./explorer.js";

const ONLY_PYTHON = {
  refusal: "Only Python can answer that, and this saved page has none. Open the model with wl.explore.",
};

export function openSaved(container, { data, state, answers, layouts, sources }) {
  const ask = async (question) => {
    const [topic, side] = question;
    const answer = topic === "sources" ? sources[side] : answers[JSON.stringify(question)];
    if (topic === "drawing" && answer?.boxes) return { ...answer, layout: layouts[side][answer.layout] ?? null };
    return answer ?? ONLY_PYTHON;
  };
  return new Explorer(container, data, state, { live: false, ask, changed() {} });
}

function render({ model, el }) {
  const waiting = new Map();
  let explorer = null;
  const host = {
    live: true,
    ask(question) {
      const id = Math.random().toString(36);
      model.send({ id, question });
      return new Promise((resolve) => waiting.set(id, resolve));
    },
    changed(name, value) {
      if (!explorer || JSON.stringify(model.get(`_${name}`)) === JSON.stringify(value)) return;
      model.set(`_${name}`, value);
      model.save_changes();
    },
  };
  const followSizes = () => {
    const sizes = new Map(Object.entries(model.get("_sizes")));
    if ([...sizes].every(([name, value]) => explorer.sizes.get(name) === value)) return;
    explorer.panel.unreadable.clear();
    explorer.setSizes(sizes);
  };
  const listeners = {
    "msg:custom": ({ id, answer }) => {
      waiting.get(id)?.(JSON.parse(answer));
      waiting.delete(id);
    },
    "change:_sizes": followSizes,
    "change:_search": () =>
      model.get("_search") === explorer.search || explorer.filter({ search: model.get("_search") }),
    "change:_selected": () => {
      const tensor = explorer.named(model.get("_selected"));
      if (tensor !== explorer.selected) explorer.showSubject(explorer.given, tensor);
    },
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  const state = { sizes: model.get("_sizes"), search: model.get("_search"), selected: model.get("_selected") };
  explorer = new Explorer(el, JSON.parse(model.get("_data")), state, host);
  return () => {
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    explorer.close();
  };
}

export default { render };
