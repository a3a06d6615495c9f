// The form that adds a fault. The API judges it, so its rules live in one place.

import { isLoggedIn } from "../api.js";
import { h } from "../dom.js";
import { choice, empty, field } from "./controls.js";
import { redraw } from "../route.js";

const KINDS = [
  ["abort", "Error status"],
  ["delay", "Delay"],
  ["reset", "Connection reset"],
  ["hang", "No answer"],
  ["truncate", "Cut-off answer"],
  ["throttle", "Throttle"],
  ["replace", "Wrong JSON field"],
  ["exception", "Java exception"],
];
const numeric = (name, label, min, max) => ({ name, label, read: Number, props: { type: "number", min, max, step: "any", required: true } });
const textual = (name, label, placeholder, read = String) => ({ name, label, read, props: { placeholder, required: true, spellcheck: "false" } });
const COMMON = [numeric("percent", "Share of calls (%)", 0, 100), numeric("ttl_s", "Lasts (seconds)", 1, 86400)];
const OWN = {
  abort: [{ ...textual("status", "Status", "503, or UNAVAILABLE"), read: (text) => (/^\d+$/.test(text) ? Number(text) : text) }],
  delay: [numeric("delay_ms", "Delay (ms)", 0)],
  throttle: [numeric("bytes_per_s", "Bytes a second", 1)],
  replace: [textual("field", "Field", "items[*].price"), textual("value", "New value", "-1", jsonOrText)],
  exception: [textual("point", "Method", "Shop.load")],
};

const draft = { kind: "abort", service: "", operation: "", from: "", percent: "100", ttl_s: "60", status: "503", delay_ms: "300", bytes_per_s: "1000" };

function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

const inputsOf = (kind) => [...(OWN[kind] ?? []), ...COMMON];

function specOf({ kind, service, operation, from }) {
  const { status, ...given } = Object.fromEntries(inputsOf(kind).map(({ name, read }) => [name, read(draft[name].trim())]));
  const scope = kind === "exception" ? {} : { operation: operation || null, from: from || null };
  return { kind, service, ...scope, ...given, [typeof status === "string" ? "grpc_status" : "status"]: status };
}

export function faultForm(services, inject, busy) {
  if (!services.length) return empty("No service to break", "Add sidecars with `meshsleuth up` or `meshsleuth attach`.");
  const names = services.map((service) => service.name);
  draft.service ||= (services.find((service) => service.sidecars) ?? services[0]).name;
  const operations = services.find((service) => service.name === draft.service)?.operations ?? [];
  const pick = (label, name, options, reset) =>
    choice(label, draft[name], options, (value) => {
      Object.assign(draft, reset, { [name]: value });
      redraw();
    });
  const input = ({ name, label, props }) =>
    h("div", { key: name }, field(label, h("input", { ...props, value: draft[name] ?? "", oninput: (event) => (draft[name] = event.target.value) })));
  const onsubmit = (event) => {
    event.preventDefault();
    inject(specOf(draft));
  };
  return h(
    "form.form",
    { onsubmit },
    pick("Service", "service", names, { operation: "", from: "" }),
    pick("Kind", "kind", KINDS),
    draft.kind !== "exception" && pick("Operation", "operation", [["", "All"], ...operations.map((operation) => operation.name)]),
    draft.kind !== "exception" && pick("Caller", "from", [["", "Any"], ...names.filter((name) => name !== draft.service)]),
    inputsOf(draft.kind).map(input),
    h("button.primary", { key: "submit", type: "submit", disabled: !isLoggedIn() }, busy ? "Waiting for the sidecars…" : "Inject"),
  );
}
