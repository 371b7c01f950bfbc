import { address, changed, go, link, query } from "./address.js";
import { conversation } from "./conversation.js";
import { empty, h } from "./dom.js";
import { error } from "./faults.js";
import { duration, number, plural, resultBadge, resultOf, words } from "./format.js";
import { imageAddress, screen } from "./screen.js";
import { confidence, exactPrompt, isLastScreen, message, reply, timings } from "./step.js";

const lengthOf = ({ episode: own, beside }) => Math.max(own.steps.length, beside?.steps.length ?? 0, 1);
const stepOf = (page) => Math.min(Math.max(parseInt(query().step) || 1, 1), lengthOf(page));
const comparing = (page) => changed({ beside: page.beside ? null : page.opposite });

export function episode(page, run) {
  const { episode: own, beside, own_agent: talks } = page;
  const both = beside ? [own, beside] : [own];
  const task = link(address("/episodes", { task: own.task_id }), own.task_id);
  return [
    h(
      "section.card",
      h(".toolbar", h("h2.instruction", own.instruction || task, own.instruction && h("small", task)), group(page, run)),
      !talks && both.some(({ steps }) => steps.length) && stepper(page),
    ),
    h(beside ? ".pair" : ".single", both.map((one, side) => panel(one, side, talks, stepOf(page) - 1, run))),
  ];
}

export function onKey(event, page) {
  const [now, last] = [stepOf(page), lengthOf(page)];
  const step = { ArrowLeft: now - 1, ArrowRight: now + 1, ...(page.own_agent || { Home: 1, End: last }) }[event.key];
  const place = page.group.findIndex(({ id }) => id === page.episode.id);
  const member = page.group[{ "[": place - 1, "]": place + 1 }[event.key]];
  if (step >= 1 && step <= last) go(changed({ step }), { replace: true });
  else if (member) go(`/episode/${member.id}`);
  else if (event.key === "c" && (page.beside || page.opposite)) go(comparing(page));
  else return;
  event.preventDefault();
}

function group(page, run) {
  const shown = [page.episode.id, page.beside?.id];
  const member = (one) =>
    h(`a.member.${resultOf(one, run)}.${shown.includes(one.id) ? "chosen" : ""}`, {
      href: page.beside ? changed({ beside: one.id }) : `/episode/${one.id}`,
      "aria-label": resultOf(one, run),
      "data-tip": `${resultOf(one, run)}, ${plural(one.steps, "step")}`,
    });
  const other = resultOf(page.episode, run) === "success" ? "failure" : "success";
  const label = page.beside ? "Stop comparing" : `Compare with a ${other}`;
  return h(
    ".group",
    page.group.length > 1 && [h("span.muted", "Its group"), page.group.map(member)],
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
    h("small.hints", hint(["←", "→"], "step"), hint(["[", "]"], "episode"), hint(["c"], "compare")),
  );
}

function panel(one, side, talks, index, run) {
  const facts = [
    one.reward !== null && `reward ${number(one.reward)}`,
    one.ending && `ended as ${words(one.ending)}`,
    !one.pruned && plural(one.steps.filter((step) => !isLastScreen(step)).length, "step"),
    one.ended_at && duration(one.ended_at - one.started_at),
    one.split,
  ];
  return h(
    "section.card",
    h("p.facts", resultBadge(one, run), facts.filter(Boolean).map((fact) => h("span", fact))),
    one.fault && error(one.fault, `${side}fault`),
    !one.steps.length ? empty(whyNoSteps(one)) : talks ? conversation(one, side) : stepView(one, side, index),
  );
}

function whyNoSteps({ pruned, outcome, ended_at: ended }) {
  if (pruned) return "Its steps were deleted, to stay within store.keep_gib.";
  if (outcome === "running") return "Its steps appear when it ends.";
  return ended ? "It ended before any reply." : "The run crashed before its steps were stored.";
}

function stepView(one, side, wanted) {
  const index = Math.min(wanted, one.steps.length - 1);
  const [step, next] = [one.steps[index], one.steps[index + 1]?.screenshot];
  if (next?.sha256) new Image().src = imageAddress(next); // so that the next step shows at once
  return h(
    `.step.${wanted > index ? "over" : ""}`,
    step.screenshot ? screen(step) : h(".stage.observed", step.prompt.slice(-1).map(message)),
    h(
      ".said-here",
      wanted > index && h("p.muted", `It had ended by now. This is its last step, ${index + 1}.`),
      reply(step),
      confidence(step),
      timings(one, index, "settling"),
      exactPrompt(one, index, `${side}prompt`),
    ),
  );
}
