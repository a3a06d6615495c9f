// The results of campaigns.

import { once, poll } from "../api.js";
import { h } from "../dom.js";
import { counted, dateAndTime, duration, formatOf, metricTitle, milliseconds, number, percent } from "../format.js";
import { badge, empty, figures, heading, notice, table, tag, verdictBadge, wordOf } from "../widgets/controls.js";
import { linkTo } from "../route.js";

export const title = "Campaigns";

const IMPACTS = 8;

export async function load(params) {
  const id = params.get("id");
  return id ? { campaign: await once(`campaigns/${encodeURIComponent(id)}`) } : { listed: (await poll("campaigns")).items };
}

const verdictOf = ({ verdict, state }) => [verdictBadge(verdict), state !== "finished" && tag(state)];

function list(campaigns) {
  const row = (campaign) => ({
    key: campaign.id,
    cells: [
      h("a", { href: linkTo("campaigns", { id: campaign.id }) }, campaign.name),
      verdictOf(campaign),
      Object.entries(campaign.outcomes).map(([verdict, count]) => `${count} ${wordOf(verdict).toLowerCase()}`).join(", "),
      dateAndTime(campaign.started_at),
    ],
  });
  const advice = "Write a plan with `meshsleuth campaign init` and start it with `meshsleuth campaign run`. Its result appears here when it ends.";
  return [
    heading(title, "Planned experiments, and whether the stack's users noticed them."),
    h("div.card", campaigns.length ? table(["Campaign", "Verdict", "Experiments", "Began>"], campaigns.map(row)) : empty("No campaign has run on this stack", advice)),
  ];
}

function runOf(run, isOneOfMany) {
  const compared = (format, name) => `${format(run.golden?.[name])} → ${format(run.faulted?.[name])}`;
  const settings = (fault) => Object.entries(fault).map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join(", ");
  const moved = ({ service, metric, predicted, observed }) => tag(`${service} · ${metricTitle(metric)}: ${formatOf(metric)(predicted)} → ${formatOf(metric)(observed)}`);
  const found = run.diagnosis?.found ?? null;
  return h(
    "div.run",
    isOneOfMany && h("p.lead", h("strong", `Run ${run.number}`), verdictBadge(run.verdict)),
    figures([
      ["Errors, without and with the fault", compared(percent, "error_share")],
      ["Latency, p95", compared(milliseconds, "latency_p95_ms")],
      ["Recovery", run.recovered === false ? "None" : duration(run.recovery_s)],
    ]),
    run.faults.map(({ injector, fault, proof }) => h("p.lead", badge("fault", injector), h("code", settings(fault)), h("span.muted", proof))),
    run.diagnosis && h("p.lead", found !== null && badge(found ? "good" : "warn", found ? "Diagnosed" : "Not diagnosed"), run.diagnosis.summary),
    run.impact.length > 0 && h("p.idle", "It moved:", run.impact.slice(0, IMPACTS).map(moved), run.impact.length > IMPACTS && `and ${run.impact.length - IMPACTS} more`),
  );
}

function experimentOf({ name, verdict, reason, calls_hit: hits, runs }) {
  return h(
    "details.example",
    { open: verdict === "failed" },
    h("summary", verdictBadge(verdict), h("strong", name), hits !== null && h("span.muted", `${number(hits)} calls hit`)),
    h("p.lead", reason),
    runs.map((run) => runOf(run, runs.length > 1)),
  );
}

export function render({ listed, campaign }) {
  if (listed) return list(listed);
  if (campaign.problem) return [heading(title), h("div.card", empty("It cannot be shown", campaign.problem.message))];
  const { name, id, experiments, error } = campaign;
  return [
    heading(name, `${counted(experiments.length, "experiment")} · ${dateAndTime(campaign.started_at)}`, verdictOf(campaign)),
    error && notice("warn", "It did not end cleanly.", error),
    h("div.card", experiments.map(experimentOf)),
    h("p.muted", "For the whole report, run ", h("code", `meshsleuth campaign report ${id} -o report.html`), " where the campaign ran."),
  ];
}
