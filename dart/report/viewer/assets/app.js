// Fetches the data of the view that the address names, draws it, and keeps it current.

import { go, link } from "./address.js";
import { badge, empty, h, showTip } from "./dom.js";
import { episode, onKey } from "./episode.js";
import { episodes } from "./episodes.js";
import { faults } from "./faults.js";
import { count } from "./format.js";
import { overview } from "./overview.js";
import { keepingPlace } from "./place.js";
import { tasks } from "./tasks.js";
import { timeline } from "./timeline.js";

const VIEWS = { overview, timeline, tasks, episodes, faults, episode };
const POLL_MS = 2000;
const TIMEOUT_MS = 60000;
const main = document.querySelector("main");
let [shown, latest, timer, composing] = [{}, 0, 0, false];

const viewName = () => location.pathname.split("/")[1] || "overview";
const capital = (name) => name[0].toUpperCase() + name.slice(1);

function dataAddress() {
  const query = new URLSearchParams(location.search);
  query.delete("step"); // an episode comes with all its steps
  return `/api${location.pathname === "/" ? "/overview" : location.pathname}?${query}`;
}

async function load(top) {
  const [turn, source] = [++latest, dataAddress()];
  clearTimeout(timer);
  const text = await fetch(source, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.text())
    .catch(() => null);
  if (turn !== latest) return;
  timer = setTimeout(poll, POLL_MS);
  if (composing) return; // drawing would break off a word in an input method
  if (text === null) {
    shown.text = null;
    showNotes(["The viewer does not answer. Is dart view still running?"]);
  } else if (text !== shown.text || source !== shown.source) {
    const arrived = location.pathname !== shown.path;
    shown = { source, text, path: location.pathname, ...JSON.parse(text) };
    if (arrived) main.replaceChildren();
    draw();
  }
  if (top !== undefined) scrollTo(0, top);
}

/** Drawing again would take a selection away from whoever is copying it. */
function poll() {
  if (document.hidden || String(getSelection())) timer = setTimeout(poll, POLL_MS);
  else load();
}

function draw() {
  const { run, page, error } = shown;
  const view = error ? empty(error) : h(".view", VIEWS[viewName()](page, run));
  keepingPlace(() => {
    main.replaceChildren(view);
    drawHeader(run);
  });
  showNotes(run?.notes ?? []);
  main.dataset.drawn = location.pathname + location.search;
}

function drawHeader(run) {
  const tab = (name) =>
    link(
      name === "overview" ? "/" : `/${name}`,
      name.startsWith(viewName()) && { "aria-current": "page" },
      capital(name),
      name === "faults" && run?.faults > 0 && badge(count(run.faults), "fault"),
    );
  document.title = [capital(viewName()), run?.name, "dart"].filter(Boolean).join(" · ");
  document.querySelector("header").replaceChildren(
    link("/", { class: "brand" }, h("img", { src: "/assets/icon.svg", alt: "" }), "dart"),
    h("nav", ["overview", "timeline", "tasks", "episodes", "faults"].map(tab)),
    h(".run", run && [h("b", run.name), h("span", run.model), badge(run.state)]),
  );
}

function showNotes(notes) {
  document.getElementById("notes").replaceChildren(...notes.map((note) => h("p", note)));
}

const isCurrent = () => dataAddress() === shown.source;

addEventListener("popstate", ({ isTrusted: byBrowser }) => {
  if (byBrowser) document.activeElement.blur(); // or a filter would keep what was typed
  showTip(null, "");
  if (isCurrent()) draw();
  load(byBrowser ? history.state?.top : undefined);
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[href]:not([target])");
  if (!target || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const turns = target.pathname !== location.pathname || target.closest(".pager");
  go(target.getAttribute("href"), { replace: "replace" in target.dataset });
  if (turns) scrollTo(0, 0);
});
addEventListener("compositionstart", () => (composing = true));
addEventListener("compositionend", () => (composing = false), { capture: true });
addEventListener("keydown", (event) => {
  const needsAlt = "[]".includes(event.key); // on many keyboards
  const plain = !event.metaKey && (needsAlt || !(event.altKey || event.ctrlKey));
  if (plain && viewName() === "episode" && shown.page && isCurrent()) onKey(event, shown.page);
});
addEventListener("mousemove", (event) => showTip(event, event.target.closest?.("[data-tip]")?.dataset.tip));
load();
