// What surrounds every view: the menu, the window, and how far the page can be trusted.

import { isLoggedIn } from "./api.js";
import { h } from "./dom.js";
import { clock, dateAndTime, duration } from "./format.js";
import { badge, choice, empty, icon, notice, verdictBadge } from "./widgets/controls.js";
import { change, linkTo, redraw, windowOf } from "./route.js";

const MENU = [
  ["overview", "Overview"],
  ["transactions", "Transactions"],
  ["matrix", "Matrix"],
  ["service", "Metrics"],
  ["faults", "Faults"],
  ["aging", "Aging"],
  ["campaigns", "Campaigns"],
];
const WINDOWS = [["15s", "15 seconds"], ["1m", "1 minute"], ["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "1 hour"], ["24h", "24 hours"]];
const THEMES = [["", "System"], ["light", "Light"], ["dark", "Dark"]];
const THEME = "meshsleuth.theme";
const FRESH_S = 10;
const root = document.documentElement;

try {
  root.dataset.theme = localStorage.getItem(THEME) ?? "";
} catch {
  // With no storage, the theme follows the system.
}

function setTheme(theme) {
  root.dataset.theme = theme;
  redraw();
  try {
    localStorage.setItem(THEME, theme);
  } catch {
    // It lasts as long as the page, then.
  }
}

function menu(current, data) {
  const active = data?.faults.filter((fault) => fault.state === "active").length;
  return MENU.map(([view, name]) =>
    h(
      "a",
      { href: linkTo(view), "aria-current": view === current && "page" },
      name,
      view === "faults" && active > 0 && h("span.count", icon("fault"), active, h("span.unseen", " active")),
    ),
  );
}

function freshness({ data, problem, route }) {
  if (!data) return null;
  if (problem) return badge("warn", "Stale");
  if (route.params.has("end")) return badge("plain", "Paused");
  const ageS = (Date.now() - data.madeAt) / 1000;
  if (ageS < FRESH_S) return h("span.live", "Live");
  const title = "This view is costly, so it refreshes less often. A shorter window is quicker.";
  return h("span.live", { title }, `${duration(ageS)} ago`);
}

function pauseButton({ data, route }) {
  const isPaused = route.params.has("end");
  const title = isPaused ? "Follow the present again" : "Keep this stretch of time, also in the link";
  const onclick = () => change({ end: isPaused ? null : data.ranking.end });
  return (data || isPaused) && h("button", { type: "button", title, onclick }, isPaused ? "Go live" : "Pause");
}

export const windowChoice = (params) =>
  choice("Window", windowOf(params).window, WINDOWS, (window) => change({ window }));

function content({ data, problem, route, busy }, view) {
  if (data) return view.render(data, route.params);
  if (busy) return h("p.empty", "Loading…");
  if (problem.status === 401) {
    return h("div.card", empty("Log in to see this page", "Run `meshsleuth open` where the API token is, then come back to this tab."));
  }
  return h("div.card", empty("This page cannot be shown", problem.message), h("p.empty", h("a", { href: "#/overview" }, "Go to the overview")));
}

function notices({ data, problem, loginProblem, route }) {
  const end = route.params.get("end");
  return [
    loginProblem && !isLoggedIn() && notice("warn", "Not logged in.", loginProblem.message),
    data && problem && notice("warn", `This is how things stood at ${clock(data.madeAt / 1000)}.`, `${problem.message} The page keeps trying.`),
    data && end && notice("plain", `Paused at ${dateAndTime(end)}.`, "This page's link shows others the same stretch of time."),
  ];
}

export function frame(state, view) {
  const { data, problem, route } = state;
  const skip = () => document.querySelector("main").focus();
  return [
    h("button.skip", { type: "button", onclick: skip }, "Skip to the content"),
    h(
      "header.bar",
      h(
        "div.inner",
        h("a.brand", { href: linkTo("overview") }, h("img", { src: "dashboard/icon.svg", alt: "" }), "meshsleuth"),
        h("nav", { "aria-label": "Views" }, menu(view?.section ?? route.view, data)),
        h("div.tools", data && !problem && route.view !== "overview" && verdictBadge(data.ranking.status), freshness(state), pauseButton(state)),
      ),
    ),
    h("main", { tabindex: -1 }, h("div.stack", notices(state)), h("div.stack", { key: route.view }, content(state, view))),
    h(
      "footer",
      h("span", isLoggedIn() ? "Logged in" : "Not logged in", " · Times are local · ", h("a", { href: "openapi.json" }, "API")),
      h("div.tools", choice("Theme", root.dataset.theme, THEMES, setTheme)),
    ),
  ];
}
