// The difference of two evaluations, overall and task by task.

import { changed, link, pager, prefixOf, sorter } from "./address.js";
import { spread } from "./charts.js";
import { h, table } from "./dom.js";
import { changeFigure, evaluationFigure, figure } from "./figures.js";
import { count, plural, taskCell } from "./format.js";
import { direction, interval } from "./measures.js";

const MAX_VERSIONS = 12;
export const OTHER_EXAM =
  "These evaluations differ in their tasks, agent, limits or reward, so the difference is not that of the weights alone.";

export const changeText = (change, measure) => [
  h(`b.${direction(change)}`, measure.formatChange(change.difference)),
  change.n > 1 && h("small", ` ${interval(change, measure.formatChange)}`),
];

/** Of many versions, a few across the run and those around the chosen one. */
function offered({ versions, evaluation }) {
  const place = versions.indexOf(evaluation.version);
  const near = versions.slice(Math.max(place - 2, 0), place + 3);
  return [...new Set([...spread(versions, MAX_VERSIONS), ...near])].sort((a, b) => a - b);
}

export function pair({ runs, pair: { a, b, difference, instances, better, worse, tasks }, measure: name }, measure) {
  const evaluated = runs.filter((run) => run.last).map((run) => run.name);
  const change = difference[name];
  const label = (side) => `${side.name}, version ${count(side.evaluation.version)}`;
  const warnings = [
    !difference.is_same_exam && OTHER_EXAM,
    !difference.is_same_success && name === "success" && "These runs differ in rollout.success_at, so their rates are not compared.",
    !tasks.total && "These evaluations have no instance of a task in common.",
    change && change.n < instances && `Only ${count(change.n)} of ${count(instances)} instances were scored in both.`,
  ];

  function picker(letter, side) {
    // Both runs go into the address, or choosing one would change the default of the other.
    const chip = (isChosen, values, text) => h(isChosen ? "a.chosen" : "a", { href: changed({ a: a.name, b: b.name, ...values }) }, text);
    const run = (one) => chip(one === side.name, { [letter]: one, [`v${letter}`]: null }, one);
    const version = (one) => chip(one === side.evaluation.version, { [`v${letter}`]: one }, `v${one}`);
    return h(".picker", h("b", letter.toUpperCase()), evaluated.length > 1 && h("nav.choices", evaluated.map(run)), h("nav.choices", offered(side).map(version)));
  }

  const episodesOf = (side, task) => `${prefixOf(side.name)}/episodes?${new URLSearchParams({ task, split: "eval" })}`;
  const row = (one) =>
    h(
      "tr",
      taskCell(episodesOf(b, one.task), one.task, one.instruction),
      h("td.number", count(one.change.n)),
      h("td.number", link(episodesOf(a, one.task), { class: "plain" }, measure.format(one.a, Math.abs(one.b - one.a)))),
      h("td.number", link(episodesOf(b, one.task), { class: "plain" }, measure.format(one.b, Math.abs(one.b - one.a)))),
      h("td.number", changeText(one.change, measure)),
    );
  const usual = "-size";
  const heads = [sorter("task", "Task", { cell: "th", usual }), h("th.number", "Pairs"), sorter("a", "A", { usual }), sorter("b", "B", { usual })];
  return h(
    "section.card.paired",
    h("h2", "Two evaluations, in pairs", h("small", "on the instances that both scored; the largest differences come first")),
    picker("a", a),
    picker("b", b),
    warnings.filter(Boolean).map((text) => h("p.warning", text)),
    h(
      ".figures",
      evaluationFigure(`A: ${label(a)}`, a.evaluation, measure),
      evaluationFigure(`B: ${label(b)}`, b.evaluation, measure),
      change && changeFigure("B − A", change, measure),
      change && figure("Tasks with a higher mean in B", count(better), `${count(worse)} lower, of ${plural(tasks.total, "task")}`),
    ),
    change && [table([heads, sorter("difference", `B − A${measure.unit}`, { usual })], tasks.rows.map(row)), pager(tasks)],
  );
}
