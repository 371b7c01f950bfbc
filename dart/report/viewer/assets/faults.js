import { address, link } from "./address.js";
import { badge, card, empty, fold, h, table } from "./dom.js";
import { count, date, duration, plural, taskName } from "./format.js";

export function faults(page) {
  const { causes, more, stopped_by: stop, set_aside: aside, restarts, outages } = page;
  if (!(causes.length || stop || aside.length || restarts.length || outages.length)) return empty("Nothing has failed.");
  const reason = ([task, why, instruction]) =>
    h("div", h("p.task", taskName(address("/episodes", { task }), task, instruction)), h("p.text.muted", why.split("\n")[0]));
  const restart = (one, index) => card([times(one.count), `Restarts of ${one.source}`], when(one), error(one.error, `restart${index}`));
  return [
    stop && card("What stopped the run", "", error(stop, "stop")),
    outages.length > 0 && outagesCard(page),
    causes.map(cause),
    more > 0 && empty(`${count(more)} rarer causes are not shown.`),
    restarts.map(restart),
    aside.length > 0 && card("Tasks set aside", count(page.set_aside_count), aside.map(reason)),
  ];
}

const times = (n) => badge(`${count(n)}×`, "fault");
const when = ({ first, last }) => `first ${date(first)}, last ${date(last)}`;

function outagesCard({ outages, outage_count: total }) {
  const lasted = ({ started_at: start, ended_at: end }) => (end ? duration(end - start) : "still down");
  const row = (one) => h("tr", h("td", date(one.started_at)), h("td", one.boundary), h("td.number", lasted(one)), h("td.name", one.cause));
  const heads = [h("th", "Since"), h("th", "Part"), h("th.number", "Lasted"), h("th", "Cause")];
  return card([times(total), "Outages"], "the run paused for each", table(heads, outages.toReversed().map(row)));
}

function cause(one) {
  const task = ([name, n, instruction]) =>
    h("p.task", h("span.muted", `${count(n)}×`), taskName(address("/episodes", { cause: one.key, task: name }), name, instruction));
  const ended = one.count ? `${count(one.count)} ended an attempt` : "none ended an attempt";
  return card(
    [times(one.count + one.retried), `In the ${one.error.boundary || "run"}`],
    [one.retried > 0 && `${count(one.retried)} retried, and ${ended}; `, one.first > 0 && when(one)],
    error(one.error, one.key),
    one.tasks.map(task),
    one.count > 0 && h("p.links", link(address("/episodes", { cause: one.key }), `All, on ${plural(one.task_count, "task")}`)),
  );
}

export function error(top, name) {
  const chain = (one) => [one, ...[...one.children, one.cause].filter(Boolean).flatMap(chain)];
  const said = (one, index) => h("pre.said", index > 0 && h("span.muted", "caused by "), h("b", one.type), ": ", one.message);
  const traces = chain(top).filter((one) => one.traceback);
  return [
    chain(top).map(said),
    traces.length > 0 && fold(name, "Traceback", traces.map((one) => h("pre.code", `${one.traceback}${one.module}.${one.type}`))),
  ];
}
