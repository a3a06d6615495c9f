// One transaction's calls, on a shared axis of time.

import { h } from "../dom.js";
import { milliseconds } from "../format.js";
import { badge, icon, tag } from "./controls.js";
import { linkTo } from "../route.js";

const PHASES = { no_response: "No response", exception: "Exception", content: "Wrong content" };
const INFERRED = ["inferred link", "No header tied this call to its parent. Timing did."];
const REPORTED = ["reported", "It comes from a span that the service sent, not from a sidecar."];
const DEEPEST = 8;

export const phaseOf = (call) => PHASES[call.phase] ?? "Failed";

/** Calls come parents first. One whose offset is unknown starts with its parent. */
function placed(calls) {
  const rows = new Map();
  for (const call of calls) {
    const parent = rows.get(call.parent);
    const start = (parent?.start ?? 0) + Math.max(0, call.offset_ms ?? 0);
    const length = call.caller_duration_ms ?? call.duration_ms;
    rows.set(call.id, { call, start, length, depth: parent ? parent.depth + 1 : 0 });
  }
  return [...rows.values()];
}

function statusOf({ status, grpc_status: grpc, error_code: code }) {
  return grpc ? `gRPC ${grpc}` : (status ?? code ?? "");
}

function row({ call, start, length, depth }, total, suspect) {
  const failed = call.verdict === "fail";
  const isSuspect = call.service === suspect?.service && (!suspect.operation || call.operation === suspect.operation);
  const style = `left:${(100 * start) / total}%;width:${(100 * (length ?? 0)) / total}%`;
  const title = `Starts at ${milliseconds(start)}. Its own time is ${milliseconds(call.own_ms)}.`;
  return h(
    "li.call",
    { class: [failed && "failed", call.origin && "origin", isSuspect && "chosen", call.link], style: `--depth:${Math.min(depth, DEEPEST)}` },
    h(
      "div.who",
      h("span.mark", failed && icon("bad"), h("span.unseen", `Level ${depth + 1}.`)),
      h("span", h("a", { href: linkTo("service", { service: call.service }) }, call.service), " ", h("code", { title: call.statement }, call.operation), " ", call.link === "inferred" && tag(...INFERRED), call.reported && tag(...REPORTED), isSuspect && tag("suspect")),
    ),
    h("span.code", statusOf(call)),
    h("div.track", { title }, h("span.span", { style })),
    h("span.took", milliseconds(length)),
    (failed || call.faults.length > 0) &&
      h(
        "p.finding",
        failed && (call.origin ? badge("bad", `${phaseOf(call)}: the failure starts here`) : h("span.muted", `${phaseOf(call)}${call.reason ? ":" : ""}`)),
        call.faults.length > 0 && badge("fault", "Injected fault"),
        h("span", { class: !call.origin && "muted" }, call.reason),
        call.origin && call.statement && h("code", call.statement),
      ),
  );
}

export function waterfall(transaction, suspect) {
  const rows = placed(transaction.calls);
  const total = rows.reduce((end, { start, length }) => Math.max(end, start + (length ?? 0)), 0) || 1;
  return h(
    "div.waterfall",
    h("div.call.scale", { "aria-hidden": "true" }, h("span.who", "Call"), h("span.code", "Status"), h("div.ticks", h("span", "0"), h("span", milliseconds(total / 2)), h("span", milliseconds(total))), h("span.took", "Took")),
    h("ol", rows.map((one) => row(one, total, suspect))),
  );
}
