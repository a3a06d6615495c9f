// One build against two good ones.

import { once, poll } from "../api.js";
import { chart, key } from "../widgets/chart.js";
import { h } from "../dom.js";
import { bytes, counted, duration, formatOf, metricTitle, number } from "../format.js";
import { card, choice, empty, heading, icon, notice, table, toneOf, verdictBadge, wordOf } from "../widgets/controls.js";
import { change } from "../route.js";

export const title = "Aging";

const STYLES = ["", "second", "third"];
const CHARTS = 6;
const WORST_FIRST = ["aging", "no_data", "no_aging"];

export async function load(params) {
  const builds = (await poll("runs")).items;
  const names = builds.map(({ build }) => build).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const candidate = params.get("candidate") ?? names.at(-1);
  const good = params.has("good") ? params.getAll("good") : names.filter((name) => name !== candidate).slice(-2);
  return { builds, candidate, good, result: good.length >= 2 && (await once("aging", { candidate, good })) };
}

function rate({ metric }, perRequest, perS) {
  const isBytes = metric.endsWith("_bytes");
  if (perRequest !== null) return isBytes ? `${bytes(perRequest)} a request` : `${number(1000 * perRequest)} in 1,000 requests`;
  return perS === null ? "–" : `${(isBytes ? bytes : number)(perS)} a second`;
}

function sentence({ verdict, candidate, good, rows, summary }) {
  if (verdict !== "aging") return summary;
  const [worst] = rows;
  return `${candidate} ages: ${metricTitle(worst.metric).toLowerCase()} of ${worst.service} grows by ${rate(worst, worst.excess_per_request, worst.excess_per_s)} more than in ${good.join(" and ")}.`;
}

function panel(row, names) {
  const name = `${row.service}: ${metricTitle(row.metric)}`;
  const left = row.requests_until_full ? `${number(row.requests_until_full)} more requests` : row.seconds_until_full && duration(row.seconds_until_full);
  const lines = row.traces.map((values, index) => ({ values, style: STYLES[Math.min(index, 2)] }));
  return card(
    name,
    verdictBadge(row.verdict),
    chart({ label: name, lines, format: formatOf(row.metric), ticks: ["Start of a run", "End"], fromZero: false }),
    h("p.legend", names.map((build, index) => key(STYLES[Math.min(index, 2)], build)), left ? h("strong", `Memory runs out after ${left}.`) : null),
  );
}

const tableRow = (row) => ({
  cells: [
    [h("strong", row.service), ` ${metricTitle(row.metric)}`, h("div.muted", row.why)],
    verdictBadge(row.verdict),
    rate(row, row.excess_per_request, row.excess_per_s),
    rate(row, row.detectable_per_request, row.detectable_per_s),
    rate(row, row.matters_per_request, row.matters_per_s),
    row.d_candidate?.toFixed(3) ?? "–",
    row.d_good?.toFixed(3) ?? "–",
  ],
});

function comparison(result) {
  const rows = result.rows.toSorted((a, b) => WORST_FIRST.indexOf(a.verdict) - WORST_FIRST.indexOf(b.verdict));
  const tone = toneOf(result.verdict);
  return [
    h("section.verdict", { class: tone, "aria-label": "Verdict" }, h("div", h("p.status", icon(tone), wordOf(result.verdict)), h("p.why", sentence({ ...result, rows })))),
    result.warnings.map((warning) => notice("warn", "", warning)),
    h("div.columns", rows.filter((row) => row.traces.length).slice(0, CHARTS).map((row) => panel(row, [result.candidate, ...result.good]))),
    card("Every metric", null, table(["Metric", "Verdict", "Excess>", "Could show>", "Matters>", "D>", "D of good>"], rows.map(tableRow))),
  ];
}

export function render({ builds, candidate, good, result }) {
  const purpose = "Whether a build leaks, judged against two that are known to be good.";
  if (!result) {
    const advice = "Record two good builds and a candidate, each with `meshsleuth record --build LABEL`.";
    return [heading(title, purpose), h("div.card", empty(`A comparison needs 3 builds, and ${builds.length} ${builds.length === 1 ? "is" : "are"} recorded`, advice))];
  }
  const options = builds.map(({ build, runs }) => [build, `${build} (${counted(runs, "run")})`]);
  const chosen = [candidate, ...good];
  const choose = (index) => (build) => {
    // A build can have only one part, so it trades places with the one that had this part.
    const [first, ...others] = chosen.map((name, place) => (place === index ? build : name === build ? chosen[index] : name));
    change({ candidate: first, good: others });
  };
  return [
    heading(title, purpose, ["Candidate", "Good", "Also good"].map((label, index) => choice(label, chosen[index], options, choose(index)))),
    result.problem ? h("div.card", empty("These builds cannot be compared", result.problem.message)) : comparison(result),
  ];
}
