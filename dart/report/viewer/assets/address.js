// The address holds all of a view's state, so that each can be linked to and reloaded.

import { h } from "./dom.js";
import { count } from "./format.js";

export const query = () => Object.fromEntries(new URLSearchParams(location.search));

/** What the addresses of the run on show begin with. The first run's need nothing. */
export const runPrefix = () => location.pathname.match(/^\/run\/[^/]+/)?.[0] ?? "";
export const prefixOf = (name) => `/run/${encodeURIComponent(name)}`;

function withQuery(path, values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** An address within the run on show. */
export const address = (path, values = {}) => withQuery(runPrefix() + path, values);

export const changed = (values) => withQuery(location.pathname, { ...query(), page: null, ...values });

export function go(target, { replace = false } = {}) {
  if (!replace) history.replaceState({ top: scrollY }, ""); // for the way back
  history[replace ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new Event("popstate"));
}

export const link = (target, ...contents) => h("a", { href: target }, contents);

/** `options` are [value, label] pairs. */
export function choices(name, options, chosen = query()[name] ?? "") {
  const option = ([value, label]) => h(value === chosen ? "a.chosen" : "a", { href: changed({ [name]: value }) }, label);
  return h("nav.choices", options.map(option));
}

/** A box whose text goes into the address as `q`. */
export function searchBox(label) {
  const search = ({ target, isComposing }) => isComposing || go(changed({ q: target.value }), { replace: true });
  const texts = { placeholder: label, "aria-label": label, value: query().q };
  return h("input", { type: "search", name: "q", ...texts, oninput: search, oncompositionend: search });
}

/** A table's heading that sorts by its column. */
export function sorter(name, label, { cell = "th.number", usual = "task" } = {}) {
  const now = query().sort ?? usual;
  const arrow = { [name]: " ↑", [`-${name}`]: " ↓" }[now];
  return h(cell, link(changed({ sort: now === name ? `-${name}` : name }), label, arrow));
}

export function pager({ page, pages, total }) {
  const turn = (to, label) => to >= 1 && to <= pages && link(changed({ page: to }), label);
  const place = h("span", `Page ${count(page)} of ${count(pages)}, ${count(total)} rows`);
  return pages > 1 && h("nav.pager", turn(page - 1, "← Previous"), place, turn(page + 1, "Next →"));
}
