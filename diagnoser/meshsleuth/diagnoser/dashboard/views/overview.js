// The first screen: what is broken, and why we say so.

import { h } from "../dom.js";
import { clock, counted, duration, number, percent, secondsOf } from "../format.js";
import { windowChoice } from "../frame.js";
import { serviceMap } from "../widgets/map.js";
import { card, choice, empty, figures, icon, meter, notice, prose, tag, toneOf, wordOf } from "../widgets/controls.js";
import { change, linkTo, linkWith } from "../route.js";

export const title = "Overview";

const SYMPTOMS = { failures: "Failures", wrong_value: "Wrong values", slow: "Slow", stalled: "Stalled", early_return: "Returns early" };
const LISTED = { beside: 5, above: 3 };
const LAG_S = 5;

export const tagsOf = (entry) => [
  entry.symptom && tag(SYMPTOMS[entry.symptom] ?? entry.symptom.replaceAll("_", " ")),
  entry.role === "bystander" && tag("Bystander", "It shows the effects of another's fault."),
  entry.until && tag("Ended"),
  entry.doubt && tag("Unsure", entry.doubt),
];

export function evidenceOf({ since, evidence }) {
  const rows = [...(since ? [["since", clock(secondsOf(since))]] : []), ...evidence.map(({ kind, text }) => [kind, text])];
  return rows.length > 0 && h("dl.evidence", rows.map(([kind, text]) => [h("dt", kind), h("dd", text)]));
}

function verdict({ status, summary, transactions: totals }, params) {
  const all = totals.passed + totals.failed;
  return h(
    "section.verdict",
    { class: toneOf(status), "aria-label": "Verdict" },
    h("div", h("p.status", icon(toneOf(status)), wordOf(status)), h("h1", prose(summary))),
    h(
      "div.tools",
      figures([
        ["Transactions", number(all)],
        ["Failed", all ? percent(totals.failed / all) : "–"],
        ["Masked", h("span", { title: "Failed transactions whose entry call passed" }, number(totals.masked))],
      ]),
      windowChoice(params),
    ),
  );
}

function doubts({ quality, transactions }) {
  const lost = [
    [quality.dropped_records, "records dropped"],
    [quality.late_records, "records too late"],
    [quality.unreadable_batches, "batches unreadable"],
  ].filter(([count]) => count);
  const silent = quality.silent_services;
  const isPatchy = transactions.incomplete > 0.02 * (transactions.passed + transactions.failed);
  return [
    lost.length > 0 &&
      notice("warn", `Data was lost: ${lost.map(([count, how]) => `${number(count)} ${how}`).join(", ")}.`, "Counts are too low. `meshsleuth status` shows which sidecar drops records; check that it reaches Redis."),
    silent.length > 0 &&
      notice("warn", `No word from ${silent.join(", ")}.`, "Their sidecars have stopped reporting. Check them with `meshsleuth status`."),
    quality.ingest_lag_s > LAG_S &&
      notice("warn", `The diagnoser is ${duration(quality.ingest_lag_s)} behind.`, "The newest traffic is not counted yet. If this lasts, give it more CPU."),
    isPatchy &&
      notice("warn", `${counted(transactions.incomplete, "transaction")} incomplete.`, "They are left out of the ranking. `meshsleuth status` shows services with no sidecar."),
    quality.unmatched_checks.length > 0 &&
      notice("plain", `The checks on ${quality.unmatched_checks.join(", ")} have matched nothing.`, "Check their spelling in `meshsleuth.yaml`."),
    quality.skipped_checks > 0 &&
      notice("plain", `${counted(quality.skipped_checks, "check")} could not run.`, "Wrong values may go unseen. The sidecars' logs say why."),
  ];
}

function entryItem(entry) {
  const { service, operation, rank, score } = entry;
  return h(
    "li.entry",
    { key: JSON.stringify([service, operation]), class: rank === 1 && score > 0 && "first" },
    h("span.rank", h("span.unseen", "Rank "), rank),
    h(
      "div",
      h("p.title", h("a", { href: linkTo("suspect", { service, operation }) }, h("strong", service), " ", operation && h("code", operation)), tagsOf(entry)),
      h("p", entry.why),
      evidenceOf(entry),
      h("p.facts", meter(score), `Score ${score.toFixed(2)} · in ${number(entry.failed)} failed and ${number(entry.passed)} passed transactions`),
    ),
  );
}

function rankingCard({ ranking: entries, status, by, method }, params, listed) {
  const shown = params.has("all") ? entries : entries.slice(0, listed);
  const nothing =
    status === "healthy"
      ? empty("No suspects", "To see a diagnosis form, add a fault on the Faults page.")
      : empty("Nothing to rank yet", "Send traffic through the stack, for example with `meshsleuth load`, or choose a longer window.");
  return card(
    "Ranking",
    [
      choice("By", by, [["operation", "Operation"], ["service", "Service"]], (value) => change({ by: value })),
      choice("Method", method, [["origin", "Origin"], ["ochiai", "Ochiai"]], (value) => change({ method: value })),
    ],
    entries.length ? h("ol.ranking", shown.map(entryItem)) : nothing,
    shown.length < entries.length && h("p.more", h("a", { href: linkWith({ all: 1 }) }, `Show all ${entries.length}`)),
  );
}

export function render(data, params) {
  const map = serviceMap(data);
  return [
    verdict(data.ranking, params),
    doubts(data.ranking),
    h(
      "div.columns",
      { class: map.isWide && "single" },
      rankingCard(data.ranking, params, map.isWide ? LISTED.above : LISTED.beside),
      card("Service map", null, map.figure),
    ),
  ];
}
