import { address, changed, go, link, query } from "./address.js";
import { conversation } from "./conversation.js";
import { empty, h } from "./dom.js";
import { error } from "./faults.js";
import { count, duration, number, plural, resultBadge, resultOf, signed, words } from "./format.js";
import { groupCard, taskCard, verdict } from "./group.js";
import { canZoom, imageAddress, screen, toggleZoom, zoomChoices, zoomOf } from "./screen.js";
import { confidence, exactPrompt, isLastScreen, message, reply, stepFacts } from "./step.js";

const lengthOf = ({ episode: own, beside }) => Math.max(own.steps.length, beside?.steps.length ?? 0, 1);
const stepOf = (page) => Math.min(Math.max(parseInt(query().step) || 1, 1), lengthOf(page));
const comparing = (page) => changed({ beside: page.beside ? null : page.opposite });
const zooms = ({ episode: own, own_agent: talks }) => !talks && own.steps.some((step) => canZoom(step.screenshot));

export function episode(page, run) {
  const { episode: own, beside, own_agent: talks } = page;
  const both = beside ? [own, beside] : [own];
  const task = link(address("/episodes", { task: own.task_id }), own.task_id);
  return [
    h(
      "section.card",
      h(".toolbar", h("h2.instruction", page.instruction || task, page.instruction && h("small", task)), members(page, run)),
      !talks && both.some(({ steps }) => steps.length) && stepper(page),
    ),
    h(`${beside ? ".pair" : ".single"}.${zooms(page) && zoomOf() ? "zoomed" : ""}`, both.map((one, side) => panel(one, side, page, run))),
    h(".grid", groupCard(page, run), taskCard(page)),
  ];
}

export function onKey(event, page) {
  const [now, last] = [stepOf(page), lengthOf(page)];
  const step = { ArrowLeft: now - 1, ArrowRight: now + 1, ...(page.own_agent || { Home: 1, End: last }) }[event.key];
  const played = page.group.filter(({ id }) => id);
  const place = played.findIndex(({ id }) => id === page.episode.id);
  const member = played[{ "[": place - 1, "]": place + 1 }[event.key]];
  if (step >= 1 && step <= last) go(changed({ step }), { replace: true });
  else if (member) go(address(`/episode/${member.id}`));
  else if (event.key === "c" && (page.beside || page.opposite)) go(comparing(page));
  else if (event.key === "z" && zooms(page)) toggleZoom();
  else return;
  event.preventDefault();
}

function members(page, run) {
  const shown = [page.episode.id, page.beside?.id];
  const member = (one) =>
    h(`a.member.${resultOf(one, run)}.${shown.includes(one.id) ? "chosen" : ""}`, {
      href: page.beside ? changed({ beside: one.id }) : address(`/episode/${one.id}`),
      "aria-label": resultOf(one, run),
      "data-tip": `${resultOf(one, run)}${one.reward === null ? "" : `, reward ${number(one.reward)}`}, ${plural(one.steps, "step")}`,
    });
  const isBetter = page.opposite_reward > page.episode.reward;
  const other = run.measure === "success" ? (isBetter ? "a success" : "a failure") : `the ${isBetter ? "best" : "worst"}`;
  const label = page.beside ? "Stop comparing" : `Compare with ${other}`;
  const played = page.group.filter(({ id }) => id);
  return h(
    ".group",
    played.length > 1 && [h("span.muted", "Its group"), played.map(member)],
    (page.beside || page.opposite) && h("nav.choices", link(comparing(page), label)),
  );
}

function stepper(page) {
  const button = (_, index) =>
    h(index + 1 === stepOf(page) ? "a.chosen" : "a", { href: changed({ step: index + 1 }), "data-replace": "" }, index + 1);
  const hint = (keys, meaning) => [keys.map((one) => h("kbd", one)), ` ${meaning} `];
  return h(
    ".toolbar",
    h("nav.choices.steps", Array.from({ length: lengthOf(page) }, button)),
    h("small.hints", hint(["←", "→"], "step"), hint(["[", "]"], "episode"), hint(["c"], "compare"), zooms(page) && hint(["z"], "zoom")),
    zooms(page) && zoomChoices(),
  );
}

function panel(one, side, page, run) {
  const advantages = page.group.find(({ id }) => id === one.id)?.advantages ?? [];
  const facts = [
    one.reward !== null && `reward ${number(one.reward, Math.abs(page.opposite_reward - one.reward))}`,
    ...Object.entries(one.scores).map(([name, score]) => `${name} ${number(score)}`),
    advantages.length === 1 && `advantage ${signed(advantages[0])}`,
    one.ending && `ended as ${words(one.ending)}`,
    !one.pruned && plural(one.steps.filter((step) => !isLastScreen(step)).length, "step"),
    one.ended_at && duration(one.ended_at - one.started_at),
    one.split,
  ];
  return h(
    "section.card",
    h("p.facts", resultBadge(one, run), facts.filter(Boolean).map((fact) => h("span", fact))),
    one.fault && error(one.fault, `${side}fault`),
    !one.steps.length && empty(whyNoSteps(one)),
    one.steps.length > 0 && (page.own_agent ? conversation(one, side, advantages) : stepView(one, side, page, advantages)),
    verdict(one),
  );
}

function whyNoSteps({ pruned, outcome, ended_at: ended }) {
  if (pruned) return "Its steps were deleted, to stay within store.keep_gib.";
  if (outcome === "running") return "Its steps appear when it ends.";
  return ended ? "It ended before any reply." : "The run crashed before its steps were stored.";
}

function stepView(one, side, page, advantages) {
  const wanted = stepOf(page) - 1;
  const index = Math.min(wanted, one.steps.length - 1);
  const [step, next] = [one.steps[index], one.steps[index + 1]?.screenshot];
  if (next?.sha256) new Image().src = imageAddress(next); // so that the next step shows at once
  return h(
    `.step.${wanted > index ? "over" : ""}`,
    step.screenshot ? screen(step, page.off_screen) : h(".stage.observed", step.prompt.slice(-1).map(message)),
    h(
      ".said-here",
      wanted > index && h("p.muted", `It had ended by now. This is its last step, ${index + 1}.`),
      reply(step),
      confidence(step),
      stepFacts(one, index, "settling", advantages),
      page.assumed_max_pixels &&
        h("p.muted", `Points are placed for a max_pixels of ${count(page.assumed_max_pixels)}. For another, give dart view --max-pixels.`),
      exactPrompt(one, index, `${side}prompt`),
    ),
  );
}
