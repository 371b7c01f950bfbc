// Why an episode was rewarded and trained on as it was: its task, its verdict and its group.

import { address, changed, link } from "./address.js";
import { badge, card, h, table } from "./dom.js";
import { count, number, resultBadge, signed, words } from "./format.js";

const GROUND_TRUTH = /(^|\.)(ground_truth|answer|expected|result|solution|target|label|check)$/;

export function groupCard({ episode, beside, group: members, group_size: size, trained_version: version }, run) {
  const shown = [episode.id, beside?.id];
  const isTrained = run.state !== "recorded" && episode.split === "train" && run.trains;
  const name = (one, index) => (one.from_pool ? "From the pool" : `Attempt ${index + 1}`);
  const row = (one, index) =>
    h(
      shown.includes(one.id) ? "tr.chosen" : "tr",
      h("td", one.id ? link(beside ? changed({ beside: one.id }) : address(`/episode/${one.id}`), name(one, index)) : "Imported into the pool"),
      h("td", resultBadge(one, run)),
      h("td.number", one.reward !== null && number(one.reward, rewardSpread(members))),
      isTrained && h("td.number", advantage(one.advantages)),
      h("td.number", one.steps),
      isTrained && h("td", one.reason ? `${one.fate}: ${words(one.reason)}` : one.fate),
    );
  const heads = [
    [h("th"), h("th", "Result"), h("th.number", "Reward")],
    [isTrained && h("th.number", "Advantage"), h("th.number", "Steps"), isTrained && h("th", "Fate")],
  ];
  const isUnrecorded = version !== null && members.every((one) => !one.advantages.length);
  return h(
    "section.card.members",
    h("h2", run.state === "recorded" ? "The same task" : "Its group", version !== null && h("small", `trained into version ${count(version)}`)),
    table(heads, members.map(row)),
    size > members.length && h("p.muted", `${count(size - members.length)} more are not shown.`),
    isUnrecorded && h("p.muted", "This run did not record the advantages of this group."),
  );
}

function rewardSpread(members) {
  const rewards = members.map((one) => one.reward).filter((reward) => reward !== null);
  return Math.max(...rewards) - Math.min(...rewards);
}

function advantage(bySteps) {
  if (!bySteps.length) return "–";
  const [low, high] = [Math.min(...bySteps), Math.max(...bySteps)];
  const tone = low > 0 ? "better" : high < 0 ? "worse" : "unclear";
  return h(`span.${tone}`, low === high ? signed(low) : `${signed(low)} to ${signed(high)}`);
}

export function taskCard({ row }) {
  const field = ([name, text]) => [h("dt", name, GROUND_TRUTH.test(name) && [" ", badge("ground truth", "success")]), h("dd", h("pre.said", text))];
  return row.length > 0 && card("The task's row", "as the run last listed it", h("dl.row", row.map(field)));
}

export function verdict({ verdict: text, scores }) {
  const score = "judge" in scores && h("small", `scored ${number(scores.judge)}`);
  return text && h(".judged", h("h3", "The judge's verdict", score), h("p.text.said", text.trim()));
}
