// The service map. A small one runs downwards beside the ranking, a large one across the page.

import { h } from "../dom.js";
import { counted, number, percent, secondsOf, shortened } from "../format.js";
import { arrange, spread } from "./map-layout.js";
import { empty, icon, scroller, shapeOf } from "./controls.js";
import { linkTo, redraw } from "../route.js";

const BOX = { width: 128, height: 40 };
const MARGIN = 14;
const NARROW = 640;
const LAPTOP = 1240;
const SMALLEST_SCALE = 0.8;
let pointedAt = null;

addEventListener("hashchange", () => (pointedAt = null));

function geometry(layers) {
  const downwards = spread(layers, (place) => (place.name ? BOX.width + 14 : 14));
  const isWide = downwards > NARROW || layers.length > 9;
  const breadth = isWide ? spread(layers, (place) => (place.name ? BOX.height + 12 : 9)) : downwards;
  const room = (LAPTOP - layers.length * BOX.width) / Math.max(1, layers.length - 1);
  const [depth, gap] = isWide ? [BOX.width, Math.max(56, Math.min(140, Math.floor(room)))] : [BOX.height, 36];
  const length = layers.length * (depth + gap) - gap;
  const oriented = (along, across) => (isWide ? [along, across] : [across, along]);
  return {
    isWide,
    oriented,
    depth,
    size: oriented(length + 2 * MARGIN, breadth + 2 * MARGIN),
    centreOf: (place) => [MARGIN + place.layer * (depth + gap) + depth / 2, MARGIN + place.at],
  };
}

function curve(path, { centreOf, oriented, depth }) {
  const half = (Math.sign(path[1].layer - path[0].layer) * depth) / 2;
  const steps = path.slice(1).map((place, index) => {
    const [[a, b], [c, d]] = [centreOf(path[index]), centreOf(place)];
    const [from, to] = [a + half, c - half - Math.sign(half) * 7];
    const middle = (from + to) / 2;
    return `${index ? "L" : "M"}${oriented(from, b)}C${oriented(middle, b)} ${oriented(middle, d)} ${oriented(to, d)}`;
  });
  const [along, across] = centreOf(path.at(-1));
  return `${steps.join("")}L${oriented(along - half - Math.sign(half), across)}`;
}

function line({ edge, path }, shape) {
  const isLit = pointedAt === edge.caller || pointedAt === edge.callee;
  const tone = edge.failed_calls ? "failing" : "passing";
  const props = { d: curve(path, shape), "marker-end": `url(#${tone})`, class: [tone, pointedAt && (isLit ? "lit" : "dim")] };
  return h("path.edge", props, h("title", `${edge.caller} → ${edge.callee}: ${counted(edge.calls, "call")}, ${number(edge.failed_calls)} failed`));
}

function trafficOf(service, seconds, isSilent) {
  if (isSilent) return "no word";
  if (!service?.calls) return "no calls";
  return service.failed_calls ? `${percent(service.failed_calls / service.calls)} fail` : `${number(Number((service.calls / seconds).toPrecision(2)))}/s`;
}

function factsOf(name, { ranking, services, faults }) {
  const entry = ranking.status === "suspects" && ranking.ranking.find((one) => one.service === name && one.score > 0);
  const isSilent = ranking.quality.silent_services.includes(name);
  const seconds = secondsOf(ranking.end) - secondsOf(ranking.start);
  const traffic = trafficOf(services.find((one) => one.name === name), seconds, isSilent);
  const hasFault = faults.some((fault) => fault.state === "active" && fault.service === name);
  const words = [name, entry && `suspect ${entry.rank}`, traffic, hasFault && "a fault is injected"];
  const href = entry ? linkTo("suspect", { service: name, operation: entry.operation }) : linkTo("service", { service: name });
  return { entry, isSilent, traffic, hasFault, href, label: words.filter(Boolean).join(", ") };
}

function box(place, shape, data) {
  const { entry, isSilent, traffic, hasFault, href, label } = factsOf(place.name, data);
  const [x, y] = shape.oriented(...shape.centreOf(place));
  const point = (name) => () => {
    pointedAt = name;
    redraw();
  };
  const classes = [entry && (entry.rank === 1 ? "first" : "suspect"), isSilent && "silent"];
  const pointing = { onpointerenter: point(place.name), onpointerleave: point(null), onfocus: point(place.name), onblur: point(null) };
  return h(
    "a.node",
    { key: place.name, href, class: classes, "aria-label": label, ...pointing },
    h(
      "g",
      { transform: `translate(${x - BOX.width / 2} ${y - BOX.height / 2})` },
      h("title", label),
      h("rect", { ...BOX, rx: 8 }),
      h("text.name", { x: 10, y: 17 }, shortened(place.name, entry ? 14 : 15)),
      h("text.traffic", { x: 10, y: 32 }, traffic),
      hasFault && h("path.bolt", { d: shapeOf("fault"), transform: `translate(${BOX.width - 21} 21)` }),
      entry && h("g.place", { transform: `translate(${BOX.width - 3} 3)` }, h("circle", { r: 10 }), h("text", { y: 4 }, entry.rank)),
    ),
  );
}

const arrow = (id) =>
  h("marker", { id, class: id, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" }, h("path", { d: "M0 .5 8 4 0 7.5Z" }));

const legend = () =>
  h("p.legend", h("span", h("span.rank.small", "1"), "Suspect's rank"), h("span", h("span.key.failing"), "Some calls fail"), h("span", h("span.fault", icon("fault")), "Injected fault"));

/** On a narrow screen the map scrolls, and it starts where the trouble is. */
function showTopSuspect(map) {
  const suspect = map.querySelector(".first")?.getBoundingClientRect();
  const frame = map.parentNode.getBoundingClientRect();
  if (suspect) map.parentNode.scrollLeft += suspect.x + suspect.width / 2 - frame.x - frame.width / 2;
}

function drawing(names, edges, data) {
  const { layers, routes } = arrange(names, edges);
  const shape = geometry(layers);
  const [width, height] = shape.size;
  const style = `max-width:${width}px;min-width:${Math.round(width * SMALLEST_SCALE)}px`;
  const svg = h(
    "svg.map",
    { viewBox: `0 0 ${width} ${height}`, style, onappear: showTopSuspect },
    h("defs", arrow("passing"), arrow("failing")),
    h("g", routes.toSorted((a, b) => a.edge.failed_calls - b.edge.failed_calls).map((route) => line(route, shape))),
    h("g", layers.flat().filter((place) => place.name).map((place) => box(place, shape, data))),
  );
  return { isWide: shape.isWide, svg };
}

export function serviceMap(data) {
  const edges = data.topology.edges.filter((edge) => edge.caller && edge.caller !== edge.callee);
  const entries = data.topology.edges.filter((edge) => edge.calls).map((edge) => edge.callee);
  const names = [...new Set([...edges.flatMap((edge) => [edge.caller, edge.callee]), ...entries])].sort();
  const idle = data.services.map((service) => service.name).filter((name) => !names.includes(name));
  if (!names.length && !idle.length) {
    return { figure: empty("No services yet", "Add sidecars with `meshsleuth up` or `meshsleuth attach`, or try `meshsleuth demo --keep`.") };
  }
  const { isWide, svg } = names.length ? drawing(names, edges, data) : {};
  const chip = (name) => {
    const { href, label, entry, isSilent } = factsOf(name, data);
    return h("a.tag", { href, "aria-label": label }, entry && h("span.rank.small", entry.rank), name, isSilent && " (no word)");
  };
  return {
    isWide,
    figure: [svg && scroller("Map of the services", svg), idle.length > 0 && h("p.idle", "No calls in this window:", idle.map(chip)), svg && legend()],
  };
}
