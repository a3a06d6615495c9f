// The transactions that were kept.

import { poll } from "../api.js";
import { h } from "../dom.js";
import { clock, milliseconds, nameOf, secondsOf } from "../format.js";
import { windowChoice } from "../frame.js";
import { choice, empty, heading, table } from "../widgets/controls.js";
import { change, linkTo, linkWith, windowOf } from "../route.js";
import { verdictOf } from "./transaction.js";
import { phaseOf } from "../widgets/waterfall.js";

export const title = "Transactions";

const PAGE = 20;
const VERDICTS = [["", "Any"], ["fail", "Failed"], ["pass", "Passed"], ["incomplete", "Incomplete"]];

export async function load(params) {
  const filters = Object.fromEntries(["verdict", "service", "cursor"].map((name) => [name, params.get(name)]));
  return { page: await poll("transactions", { ...windowOf(params), ...filters, limit: PAGE }) };
}

function row(transaction) {
  const { id, calls, time } = transaction;
  const [entry] = calls;
  const origin = calls.find((call) => call.origin);
  return {
    key: `${id} ${entry?.id}`,
    cells: [
      h("a", { href: linkTo("transaction", { id }) }, entry ? nameOf(entry) : id),
      verdictOf(transaction),
      origin ? [nameOf(origin), h("span.muted", ` · ${phaseOf(origin)}`)] : "–",
      calls.length,
      milliseconds(entry?.duration_ms),
      clock(secondsOf(time)),
    ],
  };
}

export function render({ page, services }, params) {
  const filter = (label, name, options) => choice(label, params.get(name), options, (value) => change({ [name]: value, cursor: null }));
  return [
    heading(title, "A sample, newest first. Pause to hold the list still.", filter("Verdict", "verdict", VERDICTS), filter("Service", "service", [["", "Any"], ...services.map((one) => one.name)]), windowChoice(params)),
    h(
      "div.card",
      page.items.length
        ? table(["Request", "Verdict", "Failure starts at", "Calls>", "Took>", "Time>"], page.items.map(row))
        : empty("No such transaction in this window", "Choose a longer window or fewer filters, or send traffic with `meshsleuth load`."),
      h("p.more", params.has("cursor") && h("a", { href: linkWith({ cursor: null }) }, "Newest"), page.next && h("a", { href: linkWith({ cursor: page.next }) }, "Older")),
    ),
  ];
}
