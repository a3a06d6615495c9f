// Arrange a call graph in layers, callers before callees, after Sugiyama.
//
// An edge that skips layers passes through a waypoint in each, so that it runs between the boxes.
// Edges to one callee share their waypoints, which keeps a much-used database from filling the map.

const SWEEPS = 12;

/** Return the layers of places, and for each edge the places that it passes. */
export function arrange(names, edges) {
  const places = new Map(names.map((name) => [name, { name, layer: 0, above: new Set(), below: new Set() }]));
  const order = callersFirst(names, edges);
  const downward = edges
    .filter((edge) => edge.caller !== edge.callee)
    .map((edge) => {
      const isBack = order.get(edge.caller) > order.get(edge.callee);
      const [from, to] = isBack ? [edge.callee, edge.caller] : [edge.caller, edge.callee];
      return { edge, isBack, from: places.get(from), to: places.get(to) };
    })
    .sort((a, b) => order.get(a.from.name) - order.get(b.from.name));
  for (const { from, to } of downward) to.layer = Math.max(to.layer, from.layer + 1);

  const waypoints = new Map();
  const routes = downward.map(({ edge, isBack, from, to }) => {
    const path = [from];
    for (let layer = from.layer + 1; layer < to.layer; layer++) {
      const key = `${layer} ${to.name}`;
      if (!waypoints.has(key)) waypoints.set(key, { layer, above: new Set(), below: new Set() });
      path.push(waypoints.get(key));
    }
    path.push(to);
    path.slice(1).forEach((place, index) => {
      place.above.add(path[index]);
      path[index].below.add(place);
    });
    return { edge, path: isBack ? path.reverse() : path };
  });
  const layers = [];
  for (const place of [...places.values(), ...waypoints.values()]) (layers[place.layer] ??= []).push(place);
  untangle(layers);
  return { layers, routes };
}

/** Number the services so that only an edge that closes a cycle points backwards. */
function callersFirst(names, edges) {
  const callees = new Map(names.map((name) => [name, []]));
  for (const edge of edges) callees.get(edge.caller).push(edge.callee);
  const called = new Set(edges.map((edge) => edge.callee));
  const seen = new Set();
  const finished = [];
  const visit = (name) => {
    if (seen.has(name)) return;
    seen.add(name);
    callees.get(name).forEach(visit);
    finished.push(name);
  };
  [...names.filter((name) => !called.has(name)), ...names].forEach(visit);
  return new Map(finished.reverse().map((name, index) => [name, index]));
}

const meanAt = (places, otherwise) =>
  places.length ? places.reduce((sum, place) => sum + place.at, 0) / places.length : otherwise;

function untangle(layers) {
  const number = (layer) => layer.forEach((place, index) => (place.at = (index + 0.5) / layer.length));
  layers.forEach(number);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      const pull = new Map(layer.map((place) => [place, meanAt([...place[side]], place.at)]));
      number(layer.sort((a, b) => pull.get(a) - pull.get(b)));
    }
  }
}

/** Set each place's `at` along its layer, near its neighbours. Return the breadth of the whole. */
export function spread(layers, sizeOf) {
  const lengthOf = (layer) => layer.reduce((sum, place) => sum + sizeOf(place), 0);
  const breadth = Math.max(...layers.map(lengthOf));
  const settle = (layer, wishOf) => {
    // Places that would overlap merge into a block, which sits at the mean of their wishes.
    const blocks = [];
    for (const place of layer) {
      let block = { places: [place], size: sizeOf(place), start: wishOf(place) - sizeOf(place) / 2 };
      while (blocks.length && blocks.at(-1).start + blocks.at(-1).size > block.start) {
        const last = blocks.pop();
        const places = [...last.places, ...block.places];
        const start = (last.start * last.places.length + (block.start - last.size) * block.places.length) / places.length;
        block = { places, start, size: last.size + block.size };
      }
      blocks.push(block);
    }
    let [edge, left] = [0, lengthOf(layer)];
    for (const block of blocks) {
      edge = Math.max(edge, Math.min(block.start, breadth - left));
      for (const place of block.places) {
        place.at = edge + sizeOf(place) / 2;
        edge += sizeOf(place);
      }
      left -= block.size;
    }
  };
  for (const layer of layers) settle(layer, () => breadth / 2);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of layers) settle(layer, (place) => meanAt([...place.above, ...place.below], place.at));
  }
  return breadth;
}
