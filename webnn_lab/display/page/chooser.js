// The picker's form: a list of models, a box for any other, and the files of a folder or a repository.

import { button, div, fill, html, keepKeys, onKeys } from "./dom.js";

function render({ model, el }) {
  const send = (request, shown) => {
    fill(message, html("div", { class: "wlx-status", role: "status" }, `Loading ${shown}…`));
    model.send(request);
  };
  const open = () => typed.value.trim() && send({ typed: typed.value }, typed.value);
  const typed = html("input", {
    type: "text",
    class: "wlx-grow",
    "aria-label": "Path or Hub reference",
    placeholder: "or a path or a Hub id, then Enter",
    keydown: onKeys({ Enter: open }),
  });
  const menu = (label, request) => {
    const change = () => send({ [request]: list.selectedIndex - 1 }, list.value);
    const list = html("select", { "aria-label": label, class: "wlx-wide", change });
    return list;
  };
  const [listed, files, message] = [menu("Model", "listed"), menu("File", "file"), html("div")];
  const offer = (list, prompt, names, chosen) => {
    const options = [html("option", { disabled: "" }, prompt), names.map((name) => html("option", {}, name))];
    fill(list, options).selectedIndex = (chosen ?? -1) + 1;
  };
  const show = () => {
    const state = model.get("_state");
    offer(listed, "Choose a model", model.get("_names"), state.listed);
    offer(files, "Choose a file", state.files, state.file);
    files.hidden = !state.files.length;
    if (state.listed !== null) typed.value = "";
    const problem = state.problem && html("div", { class: "wlx-alert wlx-lines", role: "alert" }, state.problem);
    fill(message, problem || (state.note && html("div", { class: "wlx-status", role: "status" }, state.note)));
  };
  model.on("change:_state", show);
  show();
  const form = div("wlx-bar", listed, typed, button("Open", open), files);
  el.append(keepKeys(div("wlx mathjax_ignore tex2jax_ignore", form, message)));
  return () => model.off("change:_state", show);
}

export default { render };
