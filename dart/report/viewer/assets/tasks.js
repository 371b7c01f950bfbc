import { address, changed, choices, go, link, pager, query } from "./address.js";
import { badge, empty, h, table } from "./dom.js";
import { count, percent, points } from "./format.js";

export function tasks(page) {
  const versions = page.columns.length > 1 ? page.columns : [];
  const filter = ({ target, isComposing }) => isComposing || go(changed({ q: target.value }), { replace: true });
  const search = h("input", {
    type: "search",
    name: "q",
    placeholder: "Filter tasks",
    "aria-label": "Filter tasks",
    value: query().q,
    oninput: filter,
    oncompositionend: filter,
  });
  const heads = [
    sorter("task", "Task", "th"),
    sorter("split", "Split", "th"),
    sorter("success", "Success"),
    versions.map((range) => h("th.heat", versions.at(-1)[1] > 99 ? `v${range[0]}…` : versionsIn(range))),
    versions.length > 0 && sorter("change", "Change"),
    [sorter("scored", "Scored"), sorter("faults", "Faults"), sorter("steps", "Mean steps")],
  ];
  return h(
    "section.card",
    h(".toolbar", search, choices("split", [["", "All"], ["train", "Training"], ["eval", "Evaluation"]])),
    page.total ? table(heads, page.rows.map((one) => row(one, versions))) : empty("No such task has been played."),
    pager(page),
  );
}

const versionsIn = ([first, last]) => (first === last ? `v${first}` : `v${first}–${last}`);

function sorter(name, label, cell = "th.number") {
  const now = query().sort ?? "task";
  const arrow = { [name]: " ↑", [`-${name}`]: " ↓" }[now];
  return h(cell, link(changed({ sort: now === name ? `-${name}` : name }), label, arrow));
}

function row({ task, split, cells, wins, scored, faults, steps, change, set_aside: reason }, versions) {
  const episodes = (result) => address("/episodes", { task, split, result });
  return h(
    "tr",
    h("td.name", link(episodes(), task), reason && h("span", { "data-tip": reason }, " ", badge("set aside", "fault"))),
    h("td.muted", split),
    h("td.number", h("b", scored ? percent(wins / scored) : "–")),
    versions.map((range, index) => heat(cells[index], range)),
    versions.length > 0 && h("td.number", change !== null && points(change)),
    h("td.number", count(scored)),
    h("td.number", faults ? link(episodes("fault"), count(faults)) : "0"),
    h("td.number", scored > 0 && (steps / scored).toFixed(1)),
  );
}

function heat(cell, range) {
  if (!cell) return h("td.heat");
  const [wins, scored] = cell;
  const facts = { style: { "--rate": wins / scored }, "data-tip": `${versionsIn(range)}: ${wins} of ${scored}` };
  return h("td.heat", h("span", facts, percent(wins / scored)));
}
