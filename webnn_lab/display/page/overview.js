// The line above the trace: the largest tensor, the peak of memory, and the ways in which tensors grow.

import { button, bytesText, fill, html, link, refill } from "./dom.js";

export const PACES = ["constant", "linear", "quadratic", "faster", "unknown"];
const PACE_WORDS = { faster: "cubic or more", unknown: "no formula" };
const PEAK_METHOD =
  "Worked out from the shapes, not measured. Nodes run in the file's order without fusion, a tensor is freed after " +
  "its last reader, and weights are not counted.";

export function paceMark(pace) {
  return html("i", { class: `wlx-mark wlx-${pace}`, "aria-hidden": true });
}

export class Overview {
  constructor(app) {
    this.app = app;
    this.figures = html("div", { class: "wlx-figures", tabindex: -1 });
    this.paces = html("div", { class: "wlx-bar", role: "group", "aria-label": "Show only one kind of growth" });
    this.element = html("div", { class: "wlx-overview" }, this.figures, this.paces);
  }

  reset() {
    const { app } = this;
    this.chips = new Map();
    for (const pace of PACES) {
      const number = app.subject.traced.filter((tensor) => tensor.form.pace === pace).length;
      const label = [paceMark(pace), `${PACE_WORDS[pace] ?? pace} `, html("span", { class: "wlx-dim" }, number)];
      const click = () => app.filter({ pace: app.pace === pace ? null : pace });
      if (number) this.chips.set(pace, button(label, click, { class: "wlx-chip", title: "List only these tensors" }));
    }
    fill(this.paces, [...this.chips.values()]);
  }

  figure(title, value, tensor, note, hint) {
    const place = tensor && link(html("bdi", {}, tensor.name), () => this.app.select(tensor), { title: tensor.name });
    return html(
      "div",
      { class: "wlx-figure", title: hint },
      html("span", { class: "wlx-dim" }, `${title} `),
      html("b", {}, value),
      html("div", { class: "wlx-dim wlx-cut" }, note, place),
    );
  }

  resize() {
    const { now, subject } = this.app;
    if (!now.valid) {
      refill(
        this.figures,
        ["Largest tensor", "Peak memory"].map((title) => this.figure(title, "–", null, "\u00a0")),
      );
      return;
    }
    const largest = now.largestOfAll;
    const unsized = subject.traced.some((tensor) => now.of(tensor).bytes === null && !now.of(tensor).absent);
    const { bytes, node, why } = now.peak();
    const place = node ? "at " : "\u00a0";
    refill(
      this.figures,
      this.figure(
        unsized ? "Largest known tensor" : "Largest tensor",
        bytesText(largest && now.of(largest).bytes),
        largest,
      ),
      this.figure("Peak memory", why ? "unknown" : bytesText(bytes), node?.outputs[0], why ?? place, PEAK_METHOD),
    );
  }

  mark() {
    for (const [pace, chip] of this.chips) chip.setAttribute("aria-pressed", this.app.pace === pace);
  }
}
