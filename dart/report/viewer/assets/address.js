// The address holds all of a view's state, so that each can be linked to and reloaded.

import { h } from "./dom.js";
import { count } from "./format.js";

export const query = () => Object.fromEntries(new URLSearchParams(location.search));

export function address(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const changed = (values) => address(location.pathname, { ...query(), page: null, ...values });

export function go(target, { replace = false } = {}) {
  if (!replace) history.replaceState({ top: scrollY }, ""); // for the way back
  history[replace ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new Event("popstate"));
}

export const link = (target, ...contents) => h("a", { href: target }, contents);

export function choices(name, options) {
  const option = ([value, label]) =>
    h(value === (query()[name] ?? "") ? "a.chosen" : "a", { href: changed({ [name]: value }) }, label);
  return h("nav.choices", options.map(option));
}

export function pager({ page, pages, total }) {
  const turn = (to, label) => to >= 1 && to <= pages && link(changed({ page: to }), label);
  const place = h("span", `Page ${count(page)} of ${count(pages)}, ${count(total)} rows`);
  return pages > 1 && h("nav.pager", turn(page - 1, "← Previous"), place, turn(page + 1, "Next →"));
}
