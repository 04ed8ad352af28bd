// The graph view: one scope at a time, or the neighbourhood of the selected tensor.

import { Canvas } from "./canvas.js";
import { button, count, ending, fill, html, link, refill } from "./dom.js";
import { inRows, neighbourhood } from "./rows.js";

const NOTHING = { boxes: [], links: [] };

export class GraphView {
  constructor(app) {
    this.app = app;
    this.canvas = new Canvas(app, this);
    this.crumbs = html("nav", { class: "wlx-crumbs", "aria-label": "Scope", tabindex: -1 });
    this.toggle = button("Neighbourhood", () => this.setAround(!this.around), {
      title: "The nodes around the selected tensor",
    });
    this.footer = html("div", { class: "wlx-foot wlx-dim", role: "status" });
    const tools = [
      this.toggle,
      button("−", () => this.canvas.zoom(0.8), { "aria-label": "Zoom out" }),
      button("+", () => this.canvas.zoom(1.25), { "aria-label": "Zoom in" }),
      button("Fit", () => this.canvas.fit()),
    ];
    const bar = html("div", { class: "wlx-bar wlx-graph-bar" }, this.crumbs, tools);
    this.element = html("div", { class: "wlx-panel" }, bar, this.canvas.element, this.footer);
  }

  reset() {
    Object.assign(this, { folder: this.app.subject.trunk, around: false, tooLarge: false, wanted: null, stale: true });
    this.canvas.draw(NOTHING, inRows(NOTHING));
  }

  setAround(around) {
    this.around = around;
    if (!around) this.folder = this.app.selected?.producer?.folder ?? this.folder;
    this.draw();
  }

  open(folder) {
    Object.assign(this, { folder, around: false });
    this.draw();
  }

  up() {
    const left = this.folder;
    if (this.around) this.setAround(false);
    else if (left.parent) {
      this.folder = left.parent;
      this.draw(left);
    }
  }

  /** Open a folder, or follow a tensor to the scope on its other side. */
  enter({ kind, folder, tensors: [tensor] }) {
    if (folder) return this.open(folder);
    const isInside = (place) => Boolean(place) && (place === this.folder || isInside(place.parent));
    const beyond = kind === "in" ? tensor.producer : tensor.users.find((user) => !isInside(user.folder));
    const travels = kind !== "node" && beyond && !this.around;
    if (travels) this.folder = beyond.folder;
    else this.around = true;
    this.stale = true;
    this.app.select(tensor);
  }

  /** Draw what is out of date, and bring the selected tensor into view. */
  reveal() {
    const { selected } = this.app;
    if (this.element.hidden) return;
    const recentre =
      (this.around || this.tooLarge) && selected !== this.centre && !this.canvas.cursor?.tensors.includes(selected);
    if (!this.stale && !recentre && (!selected || this.canvas.find(selected))) return;
    const touches = (node) => node?.folder === this.folder;
    if (selected && !touches(selected.producer) && !(this.stale && selected.users.some(touches))) {
      this.folder = (selected.producer ?? selected.users[0])?.folder ?? this.folder;
    }
    this.draw();
  }

  showPlace() {
    const path = [];
    for (let folder = this.folder; folder; folder = folder.parent) path.unshift(folder);
    const crumb = (folder) => link(ending(folder.label, 30), () => this.open(folder), { title: folder.label });
    refill(
      this.crumbs,
      path.map((folder, at) => [at > 0 && " / ", crumb(folder)]),
    );
    this.toggle.setAttribute("aria-pressed", this.around);
  }

  drawAround(lead) {
    const { subject, selected, arithmetic } = this.app;
    this.centre =
      selected ?? this.folder.tensors.findLast((tensor) => tensor.role === "activation") ?? subject.tensors[0];
    const diagram = neighbourhood(this.centre, arithmetic);
    const omitted = diagram.omitted ? `, without ${count(diagram.omitted, "further node")}` : "";
    this.show(diagram, inRows(diagram), `${lead}Around ${this.centre.name}${omitted}.`);
    this.canvas.find(this.centre, true);
  }

  show(diagram, layout, note) {
    this.canvas.draw(diagram, layout);
    if (this.app.selected) this.canvas.find(this.app.selected, true);
    this.canvas.mark();
    fill(this.footer, note);
  }

  /** `left` is the folder that the user has just come out of. */
  async draw(left) {
    const { app, folder } = this;
    const wanted = (this.wanted = {});
    Object.assign(this, { stale: false, tooLarge: false });
    this.showPlace();
    if (this.around) return this.drawAround("");
    this.show(NOTHING, inRows(NOTHING), "Waiting for Python…");
    const drawing = await app.ask("drawing", app.subject.side, folder.id, app.arithmetic);
    if (wanted !== this.wanted) return;
    if (drawing.refusal || drawing.tooLarge) {
      const [boxes, links] = drawing.tooLarge ?? [];
      const lead =
        drawing.refusal ?? `This scope is too large to lay out: ${count(boxes, "node")}, ${count(links, "edge")}.`;
      this.tooLarge = true;
      return this.drawAround(`${lead} `);
    }
    const plain = "Without Graphviz the boxes are in plain rows. For a better layout: pip install pygraphviz";
    const note = drawing.layout ? "Click a scope to open it. Weights are listed with their node." : plain;
    this.show(
      drawing,
      drawing.layout ?? inRows(drawing),
      drawing.boxes.length ? note : "There is no node to draw here.",
    );
    const box = left && this.canvas.boxes.find((each) => each.folder === left);
    if (box) this.canvas.goTo(box);
  }
}
