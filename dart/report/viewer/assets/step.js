// What the model was shown and what it said, in one step.

import { address } from "./address.js";
import { fold, h } from "./dom.js";
import { duration, number, percent, plural, signed } from "./format.js";
import { describeAction, imageAddress } from "./screen.js";

export const toolCall = ({ name, arguments: given }) => h("pre.call", h("b", name), ` ${given}`);

const reasoningBlock = (text) => [h("h3", "Reasoning"), h("p.text", text.trim())];

export function message({ role, parts, tool_calls: calls = [], reasoning: thought }) {
  const image = (src) => h("a", { href: src, target: "_blank" }, h("img", { src, alt: "An image", loading: "lazy" }));
  const part = (one) => (typeof one === "string" ? h("pre", one) : image(imageAddress(one)));
  const content = [thought && reasoningBlock(thought), parts.map(part), calls.map(toolCall)];
  return h(`.message.${role}`, h("span.role", role), h("div", content));
}

export const isLastScreen = (step) => step.finish_reason === "last screen";

// Reasoning that the server gave inline is part of the reply already.
export const reasoning = ({ reasoning: text = "", reply: said }) =>
  text.trim() !== "" && !(/<\/?think>/.test(said) && said.includes(text.trim())) && reasoningBlock(text);

export function reply(step) {
  if (isLastScreen(step)) return h("p.muted", "The screen after the last action.");
  const [, thought, rest] = step.reply.match(/^\s*Thought:([\s\S]*?)\n\s*Action:([\s\S]*)$/) ?? [];
  return [
    reasoning(step),
    thought === undefined
      ? [h("h3", "Reply"), h("pre.reply", step.reply || h("span.muted", "(empty)"))]
      : [h("h3", "Thought"), h("p.text", thought.trim()), h("h3", "Action"), h("pre.reply", rest.trim())],
    !step.screenshot && h(".captions", step.actions.map((one) => h("span", describeAction(one)))),
    !step.screenshot && !step.actions.length && h(".captions", h("span.none", "no action")),
  ];
}

export function confidence({ logprobs, token_ids: ids, token_texts: texts }) {
  if (!logprobs.length) return null;
  const token = (logprob, index) => {
    const chance = Math.exp(logprob);
    const tip = `${percent(chance)}, logprob ${logprob.toFixed(3)}, token ${ids[index]}`;
    return h("span", { style: { "--doubt": 1 - chance }, "data-tip": tip }, texts.length ? texts[index] : `${ids[index]} `);
  };
  const least = percent(Math.exp(logprobs.reduce((a, b) => Math.min(a, b))));
  return [h("h3", "Token confidence", h("small", `darker is less sure; the least is ${least}`)), h("pre.tokens", logprobs.map(token))];
}

/** `advantages` has one for each step, or one for all, or none. */
export function stepFacts(episode, index, between, advantages) {
  const step = episode.steps[index];
  if (!step.ended_at) return null;
  const [before, seen] = [episode.steps[index - 1]?.ended_at ?? episode.marks.opened, step.observed_at];
  const facts = [
    before && seen >= before && [between, duration(seen - before)],
    seen && ["waiting", duration(step.started_at - seen)],
    ["generating", duration(step.ended_at - step.started_at)],
    ["version", step.policy_version],
    episode.step_rewards.length > 0 && ["reward", number(episode.step_rewards[index])],
    advantages.length > 1 && ["advantage", signed(advantages[index])],
    step.finish_reason === "length" && ["cut short", "at the token limit"],
  ];
  return h("p.facts", { "data-tip": step.server }, facts.filter(Boolean).map(([name, value]) => h("span", `${name} `, h("b", value))));
}

export function exactPrompt(episode, index, name) {
  const { prompt, sent_prompt: sent, prompt_tokens: tokens, tools } = episode.steps[index];
  const isRewritten = sent?.length > 0;
  const messages = isRewritten ? sent : prompt;
  const offered = h("pre.code", JSON.stringify(tools, null, 1));
  const raw = { href: address(`/api/episode/${episode.id}/step/${index + 1}`), target: "_blank" };
  return (
    messages.length > 0 &&
    fold(
      name,
      `Exact prompt: ${plural(messages.length, "message")}${tokens ? `, ${plural(tokens, "token")}` : ""}`,
      isRewritten && h("p.muted", "dart rewrote the prompt like this, since the chat template cannot show it as the agent gave it."),
      tools.length > 0 && !isRewritten && [h("p.muted", toolsNote(sent)), offered],
      messages.map(message),
      tools.length > 0 && isRewritten && fold(`${name}tools`, "The tools as the agent offered them", offered),
      h("p", h("a", raw, "The whole step as JSON, with its token ids")),
    )
  );
}

function toolsNote(sent) {
  if (sent) return "The server's chat template wrote these tools into the prompt.";
  return "The chat template or dart wrote these tools into the prompt. This run did not record which.";
}
