// Lays a directed graph out from top to bottom, by Sugiyama's method: rank, order each row, then straighten the links.
// Boxes stand in the even rows. A link passes every row between its two boxes, and has its label in an odd one.

import { clamp } from "./dom.js";

export const BOX = { width: 156, height: 36 };
const ROW_PITCH = 41;
const LABEL_HEIGHT = 10;
const BEND = 9;
const GAP = 14;
const SWEEPS = 24;
const PLACES_AT_FULL_EFFORT = 3000; // a larger diagram gets fewer sweeps, so that the page stays responsive

function sum(numbers) {
  return numbers.reduce((all, number) => all + number, 0);
}

/** The row of each box. Modules can feed each other, so the links that close a cycle count as reversed. */
function rank(count, links) {
  const lists = () => Array.from({ length: count }, () => []);
  const [targets, above, below] = [lists(), lists(), lists()];
  for (const { source, target } of links) targets[source].push(target);
  const [seen, order] = [new Set(), []];
  const visit = (box) => {
    if (seen.has(box)) return;
    seen.add(box);
    targets[box].forEach(visit);
    order.unshift(box);
  };
  [...targets.keys()].forEach(visit);
  for (const { source, target } of links) {
    const [upper, lower] = order.indexOf(source) < order.indexOf(target) ? [source, target] : [target, source];
    below[upper].push(lower);
    above[lower].push(upper);
  }
  const rows = [];
  for (const box of order) rows[box] = Math.max(0, ...above[box].map((upper) => rows[upper] + 2));
  for (const box of order.toReversed()) {
    if (below[box].length) rows[box] = Math.min(...below[box].map((lower) => rows[lower])) - 2; // near its readers
  }
  return rows;
}

/** A box, or a point where a link passes a row. It takes room to the `left` and to the `right` of its `x`. */
function newPlace(row, left, right, isBox) {
  return { row, x: 0, left, right, isBox, above: new Map(), below: new Map() };
}

/** The places that each link passes, from the top down. Links that carry the same tensors share them. */
function route(boxes, links) {
  const shared = new Map();
  return links.map(({ source, target, lane, room, minor }) => {
    const [upper, lower] = [boxes[source], boxes[target]].sort((a, b) => a.row - b.row);
    const passed = [upper];
    for (let row = upper.row + 1; row < lower.row; row++) {
      const key = `${lane} ${boxes.indexOf(upper)} ${row}`;
      if (!shared.has(key)) shared.set(key, newPlace(row, 0, row === upper.row + 1 ? room : 0, false));
      passed.push(shared.get(key));
    }
    passed.push(lower);
    passed.slice(1).forEach((place, at) => {
      // The heavier a segment is, the more it matters that it runs straight.
      const weight = (place.isBox || passed[at].isBox ? 2 : 6) - (minor ? 1 : 0);
      place.above.set(passed[at], weight);
      passed[at].below.set(place, weight);
    });
    return passed;
  });
}

/** How many pairs of links cross between a row and the next. */
function crossingsBelow(row) {
  const ends = row.flatMap(({ below }) => [...below.keys()].map(({ index }) => index).sort((a, b) => a - b));
  return sum(ends.map((end, at) => ends.slice(at).filter((later) => later < end).length));
}

/** Sort each row by where its neighbours are, downwards and upwards in turn, and keep the order that crosses least. */
function untangle(rows, sweeps) {
  const number = (row) => row.forEach((place, index) => (place.index = index));
  let best = { crossings: Infinity };
  rows.forEach(number);
  for (let sweep = 0; sweep < sweeps && best.crossings > 0; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const row of sweep % 2 ? rows.toReversed() : rows) {
      const linked = row.filter((place) => place[side].size); // the others keep their positions
      for (const place of linked)
        place.pull = sum([...place[side].keys()].map(({ index }) => index)) / place[side].size;
      const sorted = linked.toSorted((a, b) => a.pull - b.pull);
      linked.forEach(({ index }, at) => (row[index] = sorted[at]));
      number(row);
    }
    const crossings = sum(rows.map(crossingsBelow));
    if (crossings < best.crossings) best = { crossings, rows: rows.map((row) => [...row]) };
  }
  best.rows.forEach(number);
  return best.rows;
}

/** Move a row's places towards their neighbours. Those that would overlap move as one run, which keeps their order. */
function settle(row, slack) {
  const runs = [];
  let offset = 0;
  for (const place of row) {
    place.offset = offset + place.left;
    offset = place.offset + place.right + GAP;
    const run = { places: [place], weight: 1e-6, moment: 1e-6 * (place.x - place.offset) };
    for (const [other, weight] of [...place.above, ...place.below]) {
      const pull = weight / (Math.abs(other.x - place.x) + slack); // so that near neighbours line up exactly
      run.weight += pull;
      run.moment += pull * (other.x - place.offset);
    }
    while (runs.length && runs.at(-1).moment / runs.at(-1).weight > run.moment / run.weight) {
      const before = runs.pop();
      run.places.unshift(...before.places);
      run.weight += before.weight;
      run.moment += before.moment;
    }
    runs.push(run);
  }
  for (const { places, weight, moment } of runs) for (const place of places) place.x = moment / weight + place.offset;
}

/** The points of a Bézier path through some places. It crosses a row steeply, so that it clears the boxes there. */
function curve(passed) {
  const meet = (at, side) => {
    const { x, y, row, isBox } = passed[at];
    const toward = (direction) => direction * ((passed[at + direction]?.x ?? x) - x);
    const [least, most] = [Math.min(toward(1), toward(-1)), Math.max(toward(1), toward(-1))];
    const slope = clamp(clamp(0, least, most) / ROW_PITCH, -0.6, 0.6);
    const down = (side * (row % 2 ? LABEL_HEIGHT : BOX.height)) / 2;
    const across = isBox ? (BOX.width / 3) * Math.tanh((side * toward(side)) / BOX.width) : slope * down;
    return [down, down + side * BEND].map((dy) => [x + across + slope * (dy - down), y + dy]);
  };
  return passed.slice(1).flatMap((_, at) => {
    const [[from, leaving], [to, arriving]] = [meet(at, 1), meet(at + 1, -1)];
    return [...(at ? [from, from] : []), from, leaving, arriving, to];
  });
}

/**
 * The picture's `size`, the centre of each of the `boxes`, and the `points` and the `label` of each of the `links`.
 * A link has a `source` and a `target` box, a `lane` that names what it carries, and the `room` that its label needs.
 */
export function layOut(count, links) {
  const boxes = rank(count, links).map((row) => newPlace(row, BOX.width / 2, BOX.width / 2, true));
  const routes = route(boxes, links);
  const places = [...new Set([...boxes, ...routes.flat()])];
  const unordered = [];
  for (const place of places) (unordered[place.row] ??= []).push(place);
  const effort = clamp(PLACES_AT_FULL_EFFORT / places.length, 0.1, 1);
  const rows = untangle(unordered, SWEEPS * effort);
  for (let slack = 2000; slack > 0.1; slack *= 0.85 ** (1 / effort)) {
    for (const row of [...rows, ...rows.toReversed()]) settle(row, slack);
  }
  const start = places.reduce((x, place) => Math.min(x, place.x - place.left), Infinity);
  for (const place of places) [place.x, place.y] = [place.x - start, place.row * ROW_PITCH + BOX.height / 2];
  return {
    size: [places.reduce((x, place) => Math.max(x, place.x + place.right), 0), rows.length * ROW_PITCH],
    boxes: boxes.map(({ x, y }) => [x, y]),
    links: routes.map((passed, at) => ({
      points: passed[0] === boxes[links[at].source] ? curve(passed) : curve(passed).reverse(),
      label: [passed[1].x + 5, passed[1].y],
    })),
  };
}
