"""Steps that this run did not sample, as the pool and the warm-up both take them."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dart._support.reasoning import with_reasoning
from dart.actors import Worker
from dart.agents import images_in
from dart.config import Config, ConfigError, needs_of, stored_needs
from dart.learn._requests import Request, Tokenize, Tokenized
from dart.policy import with_calls
from dart.records import Message, Step
from dart.store import Reader, RunFolder

_TOKENIZE_TIMEOUT = 600
_MEANING_OF_REPLIES = (("agent", "kind"), ("agent", "click_by"), ("policy", "max_pixels"))
"""A stored run's replies mean the same here only if it agrees on these settings."""


class Demonstration(Struct, frozen=True):
    """A prompt, and the reply to learn for it."""

    prompt: list[Message]
    reply: str
    """As the model would write it, with its reasoning and its tool calls."""
    tools: list[dict[str, Any]] = []
    source: str = ""
    """Where it was read, for messages."""


def demonstration_of(step: Step, config: Config, source: str = "") -> Demonstration:
    """A stored step, with what its server took out of the reply put back."""
    text = with_calls(step.reply, step.tool_calls, config.policy.tool_parser)
    reply = with_reasoning(text, step.reasoning)
    if training_reply := needs_of(config).training_reply:
        reply = training_reply(reply)
    return Demonstration(step.prompt, reply, step.tools, source)


async def tokenize(
    demonstrations: Sequence[Demonstration], config: Config, worker: Worker[Request]
) -> Tokenized:
    """Have the learner turn each into a sample."""
    request = Tokenize(
        steps=[(one.prompt, one.reply) for one in demonstrations],
        template=config.policy.template,
        tools=[one.tools for one in demonstrations],
        tool_style=config.policy.tool_parser,
    )
    return await worker.call(request, Tokenized, timeout=_TOKENIZE_TIMEOUT)


def copy_images(steps: Sequence[Step], origin: RunFolder, target: RunFolder) -> None:
    """Copy the images of the steps' prompts from another run. It blocks."""
    for image in {image for step in steps for image in images_in(step.prompt)}:
        target.save_image(origin.image_path(image.sha256).read_bytes())


async def require_same_meaning(reader: Reader, config: Config, key: str) -> None:
    """Refuse a run, which the setting `key` names, whose replies would mean something else here."""
    settings = await reader.settings()
    if not settings:  # that run never began
        return
    for section, name in _MEANING_OF_REPLIES:
        theirs = settings[section][name]
        # One's own agent may have been renamed, or a function may have become a command.
        is_own = config.uses_gateway and stored_needs(settings).uses_gateway
        if name == "kind" and is_own:
            continue
        if theirs != getattr(getattr(config, section), name):
            raise ConfigError(
                f"{reader.folder.path}: this run's replies are for {section}.{name} = "
                f"{theirs!r}. Use that, or take the run out of {key}."
            )
