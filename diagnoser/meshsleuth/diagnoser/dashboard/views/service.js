// A service's metrics, with faults marked on them.

import { poll } from "../api.js";
import { chart } from "../widgets/chart.js";
import { h } from "../dom.js";
import { momentParams } from "./faults.js";
import { clock, counted, formatOf, metricTitle, momentOf, secondsOf } from "../format.js";
import { impactCard, readImpact } from "../widgets/impact.js";
import { card, choice, empty, heading, icon } from "../widgets/controls.js";
import { change, linkTo, linkWith, redraw } from "../route.js";

export const title = "Metrics";

const SPANS = [["1m", "1 minute"], ["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "1 hour"], ["6h", "6 hours"]];
const FAULT_LINKS = 6;
const spanOf = (params) => params.get("span") ?? "5m";
let pointedAt = null;

export async function load(params, { services, ranking }) {
  const service = params.get("service") ?? ranking.ranking[0]?.service ?? services[0]?.name;
  if (!service) return {};
  if (!params.has("service")) {
    // The link should name what it shows, and the page should not follow the ranking around.
    history.replaceState(null, "", linkWith({ service }));
    params.set("service", service);
  }
  const metric = params.get("metric") ?? "latency_p95_ms";
  const question = { service, window: spanOf(params), end: params.get("end") };
  const usual = await poll("charts", question);
  const isOwn = usual.metrics.includes(metric) && !Object.hasOwn(usual.values, metric);
  const charts = isOwn ? await poll("charts", { ...question, metric }) : usual;
  return { service, metric, charts, impact: await readImpact(params, service, metric) };
}

function point(share) {
  pointedAt = share;
  redraw();
}

function choose(seconds) {
  pointedAt = null;
  change({ at: momentOf(Math.floor(seconds)) });
}

function tile(metric, values, spans, isChosen) {
  const format = formatOf(metric);
  const latest = format(values.slice(-5).findLast((value) => value !== null));
  return h(
    "a.tile",
    { key: metric, href: linkWith({ metric }), "aria-current": isChosen && "true" },
    h("span.muted", metricTitle(metric)),
    h("strong", latest),
    chart({ label: "Its course", lines: [{ values, filled: true }], format, spans }),
  );
}

function mainChart({ metric, charts }, params, faults, spans) {
  const values = Object.hasOwn(charts.values, metric) ? charts.values[metric] : [];
  if (values.every((value) => value === null)) {
    return empty("No values in this stretch", "Choose another metric or a longer span. Latency and errors need traffic: try `meshsleuth load`.");
  }
  const [startS, endS] = [charts.start, charts.end].map(secondsOf);
  const timeAt = (share) => startS + share * (endS - startS);
  const format = formatOf(metric);
  const atS = params.has("at") ? secondsOf(params.get("at")) : null;
  const shown = pointedAt ?? (atS && (atS - startS) / (endS - startS));
  const reading = shown !== null && `${clock(timeAt(shown))} · ${format(values[Math.floor(shown * values.length)])}`;
  // The slider counts steps, not seconds, so that it holds still while the chart moves on.
  const slider = {
    type: "range", min: 0, max: 100, value: Math.round(100 * (shown ?? 1)), "aria-valuetext": reading || "none chosen",
    oninput: (event) => point(event.target.value / 100),
    onchange: (event) => choose(timeAt(event.target.value / 100)),
  };
  const faultLink = (fault) => h("a.tag", { href: linkWith(momentParams(fault)) }, icon("fault"), `${clock(secondsOf(fault.started_at))} ${fault.service}: ${fault.effect}`);
  return [
    chart({
      label: `${metricTitle(metric)} from ${clock(startS)} to ${clock(endS)}`,
      lines: [{ values, filled: true }],
      format,
      spans,
      marks: reading ? [{ at: shown, text: reading }] : [],
      ticks: [0, 0.5, 1].map((share) => clock(timeAt(share))),
      onPoint: point,
      onPick: (share) => choose(timeAt(share)),
    }),
    h("label.slider", h("span", "Moment"), h("input", slider)),
    faults.length > 0 && h("p.idle", "Impact of a fault:", faults.slice(0, FAULT_LINKS).map(faultLink)),
  ];
}

export function render(data, params) {
  const { service, services, metric, charts, impact } = data;
  if (!service) return [heading(title), h("div.card", empty("No services yet", "Add sidecars with `meshsleuth up` or `meshsleuth attach`."))];
  const [startS, endS] = [charts.start, charts.end].map(secondsOf);
  const shareOf = (time) => Math.max(0, Math.min(1, (secondsOf(time) - startS) / (endS - startS)));
  const faults = data.faults.filter((fault) => shareOf(fault.started_at) < shareOf(fault.ends_at));
  const spans = faults.map((fault) => ({ from: shareOf(fault.started_at), to: shareOf(fault.ends_at), text: `${fault.kind} ${fault.service}` }));
  const sidecars = services.find((one) => one.name === service)?.sidecars ?? 0;
  const measured = Object.entries(charts.values).filter(([, values]) => values.some((value) => value !== null));
  return [
    heading(
      service,
      [counted(sidecars, "live sidecar"), " · ", h("a", { href: linkTo("transactions", { service }) }, "Its transactions")],
      choice("Service", service, services.map((one) => one.name), (name) => change({ service: name })),
      choice("Span", spanOf(params), SPANS, (span) => change({ span })),
    ),
    h("div.tiles", measured.map(([name, values]) => tile(name, values, spans, name === metric))),
    card(metricTitle(metric), choice("Metric", metric, charts.metrics.map((name) => [name, metricTitle(name)]), (name) => change({ metric: name })), mainChart(data, params, faults, spans)),
    impactCard(impact, metric, params),
  ];
}
