// Fetches the data of the view that the address names, draws it, and keeps it current.

import { go, runPrefix } from "./address.js";
import { compare } from "./compare.js";
import { empty, h, showTip } from "./dom.js";
import { episode, onKey } from "./episode.js";
import { episodes } from "./episodes.js";
import { faults } from "./faults.js";
import { drawHeader, notesOf } from "./header.js";
import { overview } from "./overview.js";
import { keepingPlace } from "./place.js";
import { scrollToFocus } from "./screen.js";
import { tasks } from "./tasks.js";
import { timeline } from "./timeline.js";

const VIEWS = { overview, timeline, tasks, episodes, faults, episode, compare };
const POLL_MS = 2000;
const SEARCH_POLL_MS = 50;
const TIMEOUT_MS = 60000;
const DRAWN_HERE = ["step", "zoom", "by", "show"]; // these need no other data
const main = document.querySelector("main");
const held = document.getElementById("held");
let shown = {};
let latest = 0;
let timer = 0;
let composing = false;

function dataAddress() {
  const query = new URLSearchParams(location.search);
  DRAWN_HERE.forEach((name) => query.delete(name));
  const prefix = runPrefix();
  const path = location.pathname.slice(prefix.length).replace(/^\/$/, "");
  return `${prefix}/api${path || (prefix ? "/overview" : "/home")}?${query}`;
}

const isCurrent = () => dataAddress() === shown.source;
const hasSelection = () => String(getSelection()) !== "" && !document.activeElement.matches("input");

async function load(top) {
  const turn = ++latest;
  const source = dataAddress();
  clearTimeout(timer);
  const text = await fetch(source, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.text())
    .catch(() => null);
  if (turn !== latest) return;
  const isNew = text !== shown.text || source !== shown.source;
  // Drawing again would take a selection away from whoever is copying it.
  held.hidden = !(text !== null && isNew && isCurrent() && hasSelection());
  if (text === null) {
    shown.text = null;
    showNotes(["The viewer does not answer. Is dart view still running?"]);
  } else if (isNew && held.hidden && !composing) {
    const arrived = location.pathname !== shown.path;
    shown = { source, text, path: location.pathname, ...JSON.parse(text) };
    if (arrived) main.replaceChildren();
    draw();
  }
  timer = setTimeout(poll, shown.page?.unread && text !== null ? SEARCH_POLL_MS : POLL_MS);
  if (top !== undefined) scrollTo(0, top);
}

function poll() {
  if (document.hidden) timer = setTimeout(poll, POLL_MS);
  else load();
}

function draw() {
  const { view, run, page, error } = shown;
  const drawn = error ? empty(error) : h(".view", VIEWS[view](page, run));
  keepingPlace(() => {
    main.replaceChildren(drawn);
    drawHeader(shown);
  });
  scrollToFocus();
  showNotes(notesOf(shown));
  main.dataset.drawn = location.pathname + location.search;
}

function showNotes(notes) {
  document.getElementById("notes").replaceChildren(...notes.map((note) => h("p", note)));
}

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
// Drawing would break off a word in an input method.
addEventListener("compositionstart", () => (composing = true));
addEventListener("compositionend", () => (composing = false), { capture: true });
addEventListener("keydown", (event) => {
  const needsAlt = "[]".includes(event.key); // on many keyboards
  const plain = !event.metaKey && (needsAlt || !(event.altKey || event.ctrlKey));
  if (plain && shown.view === "episode" && isCurrent() && !event.target.matches("select")) onKey(event, shown.page);
});
addEventListener("mousemove", (event) => showTip(event, event.target.closest?.("[data-tip]")?.dataset.tip));
document.addEventListener("selectionchange", () => held.hidden || hasSelection() || load());
document.addEventListener("visibilitychange", () => document.hidden || load());

const tidyPath = `/${location.pathname.split("/").filter(Boolean).join("/")}`;
history.replaceState(history.state, "", tidyPath + location.search);
load();
