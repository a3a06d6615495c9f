// Line charts. The lines stretch with the page, and the labels are HTML, so they keep their size.

import { h } from "../dom.js";
import { bytes } from "../format.js";
import { icon } from "./controls.js";

const SIZE = 1000;

/** Round outwards to a number whose half is round too. */
function roundedUp(value, format) {
  if (value <= 0) return 0;
  const unit = format === bytes ? 1024 ** Math.max(0, Math.floor(Math.log2(value) / 10)) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * [1, 2, 3, 4, 6, 8, 10, 20].find((step) => step * power >= value);
}

function boundsOf(values, format, fromZero) {
  const known = values.filter((value) => value !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  if (!fromZero && least < most) return [least, most];
  const [low, high] = [-roundedUp(-least, format) || 0, roundedUp(most, format)];
  return low < high ? [low, high] : [0, 1];
}

/** Split at each gap, since a line across it would show values that nobody measured. */
function stretches(values, pointOf) {
  const found = [[]];
  values.forEach((value, index) => (value === null ? found.push([]) : found.at(-1).push(pointOf(value, index))));
  return found.filter((points) => points.length);
}

/**
 * `lines` hold values at even steps. `band` holds a [low, high] or null for each step.
 * The places of `spans`, `marks`, `onPoint` and `onPick` are shares of the width.
 */
export function chart({ label, lines, format, band = [], spans = [], marks = [], ticks, fromZero = true, onPick, onPoint }) {
  const [low, high] = boundsOf([...lines.flatMap((line) => line.values), ...band.flat()], format, fromZero);
  const steps = lines[0].values.length;
  const pointOf = (value, index) => [((SIZE * (index + 0.5)) / steps).toFixed(1), (SIZE * (1 - (value - low) / (high - low))).toFixed(1)];
  const drawn = ({ values, style, filled }) => {
    const parts = stretches(values, pointOf);
    const area = parts.map((points) => `M${points[0][0]},${SIZE}L${points.join("L")}V${SIZE}Z`);
    return [filled && h("path.area", { d: area.join("") }), h("path.line", { class: style, d: parts.map((points) => `M${points.join("L")}h0`).join("") })];
  };
  const edge = (side) => band.flatMap((pair, index) => (pair ? [pointOf(pair[side], index)] : []));
  const outline = [...edge(0), ...edge(1).reverse()];
  const shareOf = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    return Math.max(0, Math.min(1, (event.clientX - left) / width));
  };
  const pointing = onPick && { class: "pickable", onclick: (event) => onPick(shareOf(event)), onpointermove: (event) => onPoint(shareOf(event)), onpointerleave: () => onPoint(null) };
  return h(
    "div.chart",
    { class: !ticks && "spark", role: "img", "aria-label": label },
    ticks && h("div.levels", [high, (high + low) / 2, low].map((level) => h("span", format(level)))),
    h(
      "div.plot",
      { ...pointing },
      h("div", spans.map(({ from, to, text }, index) => h("div.during", { style: `left:${100 * from}%;width:${100 * (to - from)}%;--row:${index % 4}`, class: from > 0.6 && "late", title: text }, ticks && h("span", icon("fault"), text)))),
      h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, outline.length > 0 && h("path.band", { d: `M${outline.join("L")}Z` }), lines.map(drawn)),
      marks.filter(({ at }) => at >= 0 && at <= 1).map(({ at, text }) => h("div.moment", { style: `left:${100 * at}%`, class: at > 0.6 && "late" }, h("span", text))),
    ),
    ticks && h("div.ticks", ticks.map((tick) => h("span", tick))),
  );
}

export const key = (style, text) => h("span", h("span.key", { class: style }), text);
