// Diagrams that need no Graphviz: the nodes around one tensor, and any boxes put in plain rows.

export const BOX = { width: 156, height: 36 };
const ROW_PITCH = 78;
const BOX_PITCH = 176;
const LANE_PITCH = 110;
const REACH = 3;
const MOST_PER_STEP = 5;

/** The nodes within a few steps of a tensor, as the boxes and links of drawings.py, and how many were `omitted`. */
export function neighbourhood(tensor, arithmetic) {
  const shown = (each) => each === tensor || (each.role !== "constant" && (arithmetic || each.role !== "shape"));
  const nodes = new Set(tensor.producer ? [tensor.producer] : []);
  const omitted = new Set();
  const spread = (start, near, far) => {
    let tensors = start;
    for (let step = 0; step < REACH; step++) {
      const found = [...new Set(tensors.filter(shown).flatMap(near))];
      const fresh = found.filter((node) => node && !nodes.has(node) && node.outputs.some(shown));
      const room = step ? MOST_PER_STEP : 2 * MOST_PER_STEP;
      fresh.forEach((node, at) => (at < room ? nodes : omitted).add(node));
      tensors = fresh.slice(0, room).flatMap(far);
    }
  };
  spread(
    tensor.producer?.inputs ?? [],
    (each) => [each.producer],
    (node) => node.inputs,
  );
  spread(
    [tensor],
    (each) => each.users,
    (node) => node.outputs,
  );
  const ordered = [...nodes].sort((a, b) => a.id - b.id);
  const read = ordered.flatMap((node) =>
    node.inputs.filter(shown).slice(0, node === tensor.producer ? 2 * MOST_PER_STEP : 3),
  );
  const entering = [...new Set([tensor, ...read])].filter((each) => !nodes.has(each.producer));
  const boxes = [...entering.map((each) => ["in", [each.id]]), ...ordered.map((node) => ["node", [node.id]])];
  const boxOf = (node) => entering.length + ordered.indexOf(node);
  const links = [];
  for (const node of ordered) {
    for (const input of new Set(node.inputs.filter(shown))) {
      const source = nodes.has(input.producer) ? boxOf(input.producer) : entering.indexOf(input);
      if (source >= 0) links.push([source, boxOf(node), [input.id]]);
    }
    for (const output of node.outputs.filter(shown).slice(0, MOST_PER_STEP)) {
      if (output.users.some((user) => nodes.has(user))) continue;
      links.push([boxOf(node), boxes.length, [output.id]]);
      boxes.push(["out", [output.id]]);
    }
  }
  return { boxes, links, omitted: [...omitted].filter((node) => !nodes.has(node)).length };
}

/** A layout like those of drawings.py. Each box is a row below what it reads, and long links get lanes of their own. */
export function inRows({ boxes, links }) {
  const places = boxes.map(() => ({ row: 0, pitch: BOX_PITCH, above: [], below: [] }));
  const forward = links.filter(([source, target]) => source < target).sort((a, b) => a[0] - b[0]);
  for (const [source, target] of forward) places[target].row = Math.max(places[target].row, places[source].row + 1);
  boxes.forEach((_, box) => {
    const readers = forward.filter(([source]) => source === box).map(([, target]) => places[target].row);
    if (readers.length && !forward.some(([, target]) => target === box)) places[box].row = Math.min(...readers) - 1;
  });
  const routes = links.map(([source, target]) => {
    const route = [places[source]];
    for (let row = route[0].row + 1; row < places[target].row; row++) {
      route.push({ row, pitch: LANE_PITCH, above: [], below: [] });
    }
    route.push(places[target]);
    route.slice(1).forEach((place, at) => {
      place.above.push(route[at]);
      route[at].below.push(place);
    });
    return route;
  });
  const rows = [];
  for (const place of new Set([...places, ...routes.flat()])) (rows[place.row] ??= []).push(place);
  const rowWidth = (row) => row.reduce((sum, { pitch }) => sum + pitch, 0);
  const width = Math.max(0, ...rows.filter(Boolean).map(rowWidth));
  const arrange = (row, side) => {
    const pull = (place) =>
      place[side].reduce((sum, { x }) => sum + (x ?? 0), 0) / place[side].length || place.x || width;
    let x = (width - rowWidth(row)) / 2;
    for (const place of row.toSorted((a, b) => pull(a) - pull(b)))
      [place.x, x] = [x + place.pitch / 2, x + place.pitch];
  };
  for (const side of ["above", "below", "above"]) {
    for (const row of side === "above" ? rows : rows.toReversed()) if (row) arrange(row, side);
  }
  const middle = ({ row }) => row * ROW_PITCH + BOX.height / 2;
  const curve = (route) => {
    const points = [[route[0].x, middle(route[0]) + BOX.height / 2]];
    for (const place of route.slice(1)) {
      const [[x, y], end] = [points.at(-1), middle(place) - BOX.height / 2];
      points.push([x, (y + end) / 2], [place.x, (y + end) / 2], [place.x, end]);
      if (place !== route.at(-1)) points.push([place.x, end], [place.x, end], [place.x, end + BOX.height]);
    }
    const [[x, y], [nextX, nextY]] = [points[0], points[3]];
    const fansOut = route[0].below.length > 1; // labels go at the end where the links are apart
    return { points, label: fansOut ? [nextX + 6, nextY - 12] : [x + 6, y + 9] };
  };
  return {
    size: [width + 60, rows.length * ROW_PITCH],
    boxes: places.map((place) => [place.x, middle(place)]),
    links: routes.map(curve),
  };
}
