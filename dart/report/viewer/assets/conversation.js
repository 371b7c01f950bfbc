// A tool agent's episode, from top to bottom. Each call shows only what is new in its prompt.

import { fold, h } from "./dom.js";
import { plural } from "./format.js";
import { confidence, exactPrompt, message, reasoning, stepFacts, toolCall } from "./step.js";

// A reply is the same one whether its reasoning comes back inline, apart or not at all.
function gist({ role, parts, tool_calls: calls = [] }) {
  const text = parts.map((one) => one.sha256 ?? one.trim()).join("");
  const said = role === "assistant" ? text.split("</think>").at(-1).trim() : text;
  return JSON.stringify([role, said, calls.map(({ name }) => name)]);
}

export function conversation(episode, side, advantages) {
  let shown = [];
  return episode.steps.map((step, index) => {
    const prompt = step.prompt.map(gist);
    const differs = prompt.findIndex((one, place) => one !== shown[place]);
    const added = step.prompt.slice(differs < 0 ? prompt.length : differs);
    const restarts = index > 0 && prompt.length - added.length < shown.length;
    const opening = index === 0 && added.length > 4 ? added.splice(0, added.length - 1) : [];
    shown = [...prompt, gist({ role: "assistant", parts: [step.reply], tool_calls: step.tool_calls })];
    return [
      restarts && h("p.muted", "The agent changed the conversation from here."),
      opening.length > 0 && fold(`${side}opening`, plural(opening.length, "earlier message"), opening.map(message)),
      added.map(message),
      h(
        ".message.sampled",
        h("span.role", `call ${index + 1}`),
        h(
          "div",
          reasoning(step),
          step.reply && h("pre", step.reply),
          step.tool_calls.map(toolCall),
          confidence(step),
          stepFacts(episode, index, "agent and tools", advantages),
          exactPrompt(episode, index, `${side}prompt${index}`),
        ),
      ),
    ];
  });
}
