// The bar at the top: the views, the run on show, and its state.

import { address, go, link, prefixOf, runPrefix } from "./address.js";
import { badge, h } from "./dom.js";
import { count, date } from "./format.js";

const RUN_VIEWS = ["overview", "timeline", "tasks", "episodes", "faults"];
const capital = (name) => name[0].toUpperCase() + name.slice(1);
let drawn;

/** It is replaced only when it changes, which would close its list of runs. */
export function drawHeader({ view = "", run, names = [] }) {
  const failures = run ? run.faults + run.retried + run.restarts : 0;
  const facts = JSON.stringify([view, runPrefix(), names, run?.name, run?.state, failures]);
  if (facts === drawn) return;
  drawn = facts;

  const isAlone = names.length < 2;
  const addressOf = (name) => (name === "overview" && isAlone ? "/" : address(`/${name}`));
  const tab = (name, target) =>
    link(
      target,
      view && name.startsWith(view) && { "aria-current": "page" },
      capital(name),
      name === "faults" && failures > 0 && badge(count(failures), "fault"),
    );
  const tabs = (run || isAlone ? RUN_VIEWS : []).map((name) => tab(name, addressOf(name)));
  const compare = !(isAlone && run?.state === "recorded") && tab("compare", "/compare");
  document.title = [view && capital(view), run?.name, "dart"].filter(Boolean).join(" · ");
  document.querySelector("header").replaceChildren(
    link("/", { class: "brand" }, h("img", { src: "/assets/icon.svg", alt: "" }), "dart"),
    h("nav", isAlone ? [tabs, compare] : [compare, tabs]),
    h(".run", isAlone ? run && h("b", run.name) : runList(names, run, view), run && [h("span", run.model), badge(run.state)]),
  );
}

function runList(names, run, view) {
  const sameView = RUN_VIEWS.find((name) => view && name.startsWith(view)) ?? "overview";
  const onchange = ({ target }) => go(`${prefixOf(target.value)}/${sameView}`);
  const option = (name) => h("option", { value: name, selected: name === run?.name }, name);
  const prompt = !run && h("option", { selected: true, disabled: true }, "Open a run");
  return h("select", { onchange, "aria-label": "Run" }, prompt, names.map(option));
}

/** The lines under the header, on every view. */
export function notesOf({ run, problems = [] }) {
  const outage = run?.outage;
  const paused = outage && `Paused since ${date(outage.started_at)}: the ${outage.boundary} is down. ${outage.cause}`;
  return [paused, ...(run?.notes ?? []), ...problems].filter(Boolean);
}
