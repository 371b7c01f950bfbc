"""Successful training episodes as chat messages, for supervised fine-tuning."""

from collections.abc import Iterator
from typing import Any

from dart.agents import images_in
from dart.agents.uitars import with_box_markers
from dart.config import ConfigError
from dart.records import SUCCESS, Episode, Image, Message
from dart.store import RunFolder


class Chats:
    """One row for each step, since each has a prompt of its own. The last message is its reply."""

    def __init__(self, folder: RunFolder, settings: dict[str, Any]) -> None:
        self.has_images = any((folder.path / "blobs").glob("??/"))
        self.has_tools = settings.get("env", {}).get("kind") == "none"
        self._folder = folder
        self._marks_boxes = settings.get("agent", {}).get("kind") == "uitars"

    def rows(self, episode: Episode) -> Iterator[dict[str, Any]]:
        """Evaluations are left out, so that they stay held out, and so are replies cut short."""
        if episode.split != "train" or (episode.reward or 0) < SUCCESS:
            return
        for number, step in enumerate(episode.steps):
            if step.finish_reason == "length":
                continue
            text = with_box_markers(step.reply) if self._marks_boxes else step.reply
            reply = Message("assistant", (text,), tuple(step.tool_calls))
            row = {"id": episode.id, "task_id": episode.task_id, "step": number}
            row |= {"reward": episode.reward, "messages": [*map(self._said, [*step.prompt, reply])]}
            if self.has_images:
                paths = (self._folder.image_path(one.sha256) for one in images_in(step.prompt))
                row["images"] = [*map(str, paths)]
            elif any(images_in(step.prompt)):
                raise ConfigError(
                    f"{self._folder.path / 'blobs'}: lacks the prompts' images. Restore it, or "
                    "export again if the run has only just begun."
                )
            yield row | {"tools": step.tools} if self.has_tools else row

    def _said(self, message: Message) -> dict[str, Any]:
        said: dict[str, Any] = {"role": message.role}
        if self.has_images:
            said["content"] = [
                {"type": "image"} if isinstance(part, Image) else {"type": "text", "text": part}
                for part in message.parts
            ]
        else:
            said["content"] = "\n".join(part for part in message.parts if isinstance(part, str))
        if message.tool_call_id:
            said["tool_call_id"] = message.tool_call_id
        for call in message.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            said.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        return said
