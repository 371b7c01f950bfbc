"""An episode as text, step by step."""

import textwrap
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from dart._support.reasoning import split_reasoning
from dart.records import Action, Episode, Image, Message, Step, ToolCall
from dart.report._rewards import format_components, format_reward
from dart.report._text import format_error, printable
from dart.store import RunFolder


class Transcript:
    """It leaves out the start of a prompt that it has shown already."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._steps = 0
        self._shown: list[tuple[str, str]] = []
        self._tools: list[str] = []

    def step(self, step: Step) -> str:
        self._steps += 1
        prompt = [(str(message.role), self._text(message)) for message in step.prompt]
        gists = [self._gist(message) for message in step.prompt]
        pairs = zip(gists, self._shown, strict=False)
        same = next((n for n, (now, was) in enumerate(pairs) if now != was), None)
        same = min(len(prompt), len(self._shown)) if same is None else same
        rows = [("", f"(the first {same} messages are as above)")] if same > 1 else prompt[:same]
        if (tools := [str(tool["function"]["name"]) for tool in step.tools]) != self._tools:
            rows.append(("tools", ", ".join(tools) or "none"))
        rows += prompt[same:]
        if step.reasoning.strip() and not split_reasoning(step.reply)[0]:
            rows.append(("reasoning", step.reasoning.strip()))
        if step.reply or not step.tool_calls:
            rows.append(("reply", step.reply or "(empty)"))
        rows += [("tool call", _call(call)) for call in step.tool_calls]
        rows += [("action", _action(action)) for action in step.actions]
        reply = Message("assistant", (step.reply,), tuple(step.tool_calls))
        self._shown = [*gists, self._gist(reply)]
        self._tools = tools
        cut = ", cut short by the token limit" if step.finish_reason == "length" else ""
        title = (
            f"Step {self._steps}: {len(step.prompt_token_ids)} tokens in, {len(step.token_ids)} out"
            f"{cut}, {step.ended_at - step.started_at:.1f} s"
        )
        return f"\n{title}\n{_rows(rows)}"

    def end(self, episode: Episode, output: Sequence[str]) -> str:
        if episode.fault:
            return f"\nFault in the {episode.fault['boundary']}: {format_error(episode.fault)}"
        ending = (episode.ending or "").replace("_", " ")
        lines = ["", *output]
        if episode.verdict:
            lines.append(_rows([("judge", episode.verdict.strip())]))
        lines.append(f"Reward {episode.reward:g} ({ending})")
        if episode.scores:
            lines.append(_rows([("components", format_components(episode.scores))]))
        if episode.step_rewards:
            lines.append(_rows([("by step", ", ".join(map(format_reward, episode.step_rewards)))]))
        return printable("\n".join(lines))

    def _text(self, message: Message) -> str:
        parts = (self._image(part) if isinstance(part, Image) else part for part in message.parts)
        reasoning = message.reasoning and f"(reasoning) {message.reasoning.strip()}"
        return "\n".join(filter(None, [reasoning, *parts, *map(_call, message.tool_calls)]))

    def _gist(self, message: Message) -> tuple[str, str]:
        """A reply is the same one whether its reasoning comes back inline, apart or not at all."""
        text = self._text(replace(message, reasoning=""))
        if message.role == "assistant":
            text = split_reasoning(text)[1].strip()
        return message.role, text

    def _image(self, image: Image) -> str:
        return f"[{image.width}x{image.height} image: {self._folder.image_path(image.sha256)}]"


def _call(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


def _action(action: Action) -> str:
    fields = msgspec.to_builtins(action)
    return " ".join([fields.pop("kind"), *(f"{name}={value!r}" for name, value in fields.items())])


def _rows(rows: Iterable[tuple[str, str]]) -> str:
    return printable(
        "\n".join(f"  {name:<11}{textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows)
    )
