"""Successful training episodes as chat messages, for supervised fine-tuning."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from dart._support.reasoning import CLOSING, OPENING, with_reasoning
from dart.agents import images_in
from dart.agents._validity import is_valid_step
from dart.config import ConfigError, built_in_needs, stored_needs
from dart.records import Episode, Image, Message
from dart.store import RunFolder, stored_success_at


def _training_reply(settings: dict[str, Any]) -> Callable[[str], str] | None:
    """Only that of dart's own agents, since reading a run must not import code that it names."""
    return built_in_needs("agent", settings.get("agent", {}).get("kind", "")).training_reply


def chat_warning(settings: dict[str, Any]) -> str | None:
    """Return what to tell the user if a run's replies are exported without being rewritten."""
    if stored_needs(settings).rewrites_replies and not _training_reply(settings):
        return (
            "The replies are as the server gave them. Apply the training_reply of "
            f"{settings['agent']['kind']} to them yourself, since an export imports no plug-in."
        )
    return None


def _with_reasoning_inline(message: Message) -> Message:
    """Chat templates that think read it there too, and the others would drop a field for it."""
    text = "\n".join(part for part in message.parts if isinstance(part, str))
    text = with_reasoning(text, message.reasoning)
    if OPENING not in text and f"\n{CLOSING}" in text:  # the prompt had the opening tag
        text = f"{OPENING}\n{text}"
    return replace(message, parts=(text,))


class Chats:
    """One row for each step, since each has a prompt of its own. The last message is its reply."""

    def __init__(
        self, folder: RunFolder, settings: dict[str, Any], *, valid_only: bool = False
    ) -> None:
        """With `valid_only`, a step whose reply was of no use to its agent has no row."""
        self.has_images = any((folder.path / "blobs").glob("??/"))
        self.has_tools = stored_needs(settings).uses_gateway
        self._folder = folder
        self._success_at = stored_success_at(settings)
        self._valid_only = valid_only
        self._training_reply = _training_reply(settings)

    def rows(self, episode: Episode) -> Iterator[dict[str, Any]]:
        """Evaluations are left out, so that they stay held out, and so are replies cut short."""
        if episode.split != "train" or episode.reward is None or episode.reward < self._success_at:
            return
        for number, step in enumerate(episode.steps):
            if step.finish_reason == "length":
                continue
            if self._valid_only and not is_valid_step(step, uses_gateway=self.has_tools):
                continue
            text = self._training_reply(step.reply) if self._training_reply else step.reply
            reply = Message("assistant", (text,), tuple(step.tool_calls), reasoning=step.reasoning)
            row = {"id": episode.id, "task_id": episode.task_id, "step": number}
            row |= {
                "reward": episode.reward,
                "messages": [*map(self._to_chat, [*step.prompt, reply])],
            }
            if self.has_images:
                paths = (self._folder.image_path(one.sha256) for one in images_in(step.prompt))
                row["images"] = [*map(str, paths)]
            elif any(images_in(step.prompt)):
                raise ConfigError(
                    f"{self._folder.path / 'blobs'}: lacks the prompts' images. Restore it, or "
                    "export again if the run has only just begun."
                )
            yield row | {"tools": step.tools} if self.has_tools else row

    def _to_chat(self, message: Message) -> dict[str, Any]:
        if message.reasoning:
            message = _with_reasoning_inline(message)
        chat: dict[str, Any] = {"role": message.role}
        if self.has_images:
            chat["content"] = [
                {"type": "image"} if isinstance(part, Image) else {"type": "text", "text": part}
                for part in message.parts
            ]
        else:
            chat["content"] = "\n".join(part for part in message.parts if isinstance(part, str))
        if message.tool_call_id:
            chat["tool_call_id"] = message.tool_call_id
        for call in message.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            chat.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        return chat
