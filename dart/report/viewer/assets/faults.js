import { address, link } from "./address.js";
import { badge, card, empty, fold, h } from "./dom.js";
import { count, date, plural } from "./format.js";

export function faults({ causes, more, stopped_by: stop, set_aside: aside, restarts }) {
  if (!(causes.length || stop || aside.length || restarts.length)) return empty("Nothing has failed.");
  const reason = ([task, why]) => h("p.text", link(address("/episodes", { task }), task), ": ", why.split("\n")[0]);
  return [
    stop && card("What stopped the run", "", error(stop, "stop")),
    causes.map(cause),
    more > 0 && empty(`${count(more)} rarer causes are not shown.`),
    restarts.map((one, n) =>
      card([tally(one), `Failures of ${one.source}`], `${when(one)}; of the latest 20`, error(one.error, `restart${n}`)),
    ),
    aside.length > 0 && card("Tasks set aside", count(aside.length), aside.slice(0, 100).map(reason)),
  ];
}

const tally = (one) => badge(`${count(one.count)}×`, "fault");
const when = ({ first, last }) => `first ${date(first)}, last ${date(last)}`;

function cause(one) {
  const task = ([name, n]) => link(address("/episodes", { cause: one.key, task: name }), `${name} (${count(n)})`);
  return card(
    [tally(one), `In the ${one.error.boundary || "run"}`],
    one.first ? when(one) : "",
    error(one.error, one.key),
    h("p.links", link(address("/episodes", { cause: one.key }), `All, on ${plural(one.task_count, "task")}`), one.tasks.map(task)),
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
