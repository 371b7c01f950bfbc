import { address, choices, link, pager, searchBox, sorter } from "./address.js";
import { share } from "./charts.js";
import { badge, empty, h, table } from "./dom.js";
import { count, number, percent, plural, taskCell } from "./format.js";
import { measureNamed } from "./measures.js";

export function tasks(page, run) {
  const columns = page.columns.map(([first, last], index) => ({ first, last, index }));
  const played = columns.filter(({ index }) => page.rows.some(({ cells }) => index in cells));
  const versions = page.columns.length > 1 ? played : [];
  const isReward = run.measure === "reward";
  const heads = [
    sorter("task", "Task", { cell: "th" }),
    sorter("split", "Split", { cell: "th" }),
    isReward && sorter("reward", "Mean reward"),
    page.components.map((name) => sorter(`scores.${name}`, name)),
    run.has_success && sorter("success", "Success"),
    versions.map((range) => h("th.heat", versions.at(-1).last > 99 ? `v${range.first}…` : versionsIn(range))),
    versions.length > 0 && sorter("change", "Change"),
    [sorter("scored", "Scored"), sorter("faults", "Faults"), sorter("steps", "Mean steps")],
  ];
  const apart = `${plural(page.left_out, "attempt")} from before a change of the settings or the evaluation`;
  return h(
    "section.card.tasks",
    h(".toolbar", searchBox("Filter tasks"), choices("split", [["", "All"], ["train", "Training"], ["eval", "Evaluation"]])),
    page.total ? table(heads, page.rows.map((one) => row(one, versions, page, run))) : empty("No such task has been played."),
    pager(page),
    page.left_out > 0 && h("p.muted", `Left out, since they cannot be compared with these: ${apart}.`),
  );
}

const versionsIn = ({ first, last }) => (first === last ? `v${first}` : `v${first}–${last}`);

function row(one, versions, page, run) {
  const { task, split, scored, faults, change, set_aside: reason } = one;
  const episodes = (result) => address("/episodes", { task, split, result });
  const isReward = run.measure === "reward";
  const spread = page.reward_range[1] - page.reward_range[0];
  return h(
    "tr",
    taskCell(episodes(), task, one.instruction, reason && h("span", { "data-tip": reason }, badge("set aside", "fault"))),
    h("td.muted", split),
    isReward && h("td.number", h("b", scored ? number(one.reward, spread) : "–")),
    page.components.map((name) => h("td.number", Object.hasOwn(one.scores, name) && number(one.scores[name]))),
    run.has_success && h("td.number", h(isReward ? "span" : "b", scored ? percent(one.wins / scored) : "–")),
    versions.map((range) => heat(one.cells[range.index], range, isReward && page.reward_range)),
    versions.length > 0 && h("td.number", change !== null && measureNamed(run.measure).formatChange(change)),
    h("td.number", count(scored)),
    h("td.number", faults ? link(episodes("fault"), count(faults)) : "0"),
    h("td.number", scored > 0 && (one.steps / scored).toFixed(1)),
  );
}

/** With `rewards`, the lowest and the highest of any cell, it shows the mean reward. */
function heat(cell, range, rewards) {
  if (!cell) return h("td.heat");
  const [wins, scored, mean] = cell;
  const rate = rewards ? share(mean, rewards) / 100 : wins / scored;
  const text = rewards ? number(mean, rewards[1] - rewards[0]) : percent(rate);
  const tip = `${versionsIn(range)}: ${rewards ? `mean reward of ${plural(scored, "episode")}` : `${wins} of ${scored}`}`;
  return h("td.heat", h("span", { style: { "--rate": rate }, "data-tip": tip }, text));
}
