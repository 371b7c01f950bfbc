"""Asking a server for one token, to see what it really returns."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx

from dart._support.images import PATCH, plain_png, resized, shrunk_size
from dart.config import Config, needs_of, pixel_limit
from dart.policy._protocol import (
    Completion,
    ContextFull,
    encode_chat,
    encode_image,
    is_cache_miss,
    template_setting,
)
from dart.policy._replica import Choose, Replica
from dart.policy._server_client import Refused, unfit
from dart.policy._template_probe import find_system_role, find_unused_arguments
from dart.records import Image, Message

_QWEN_IMAGE_TOKEN = 151655
_STRAY_TOKENS = 3
"""With no more of that token for an image, the model is of another family."""
_SMALL_SCREEN = (160, 210)


async def probe(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose
) -> Completion:
    """Ask for one token. Unlike /health, this shows that the server generates."""
    replica.healthy = False
    completion = await _ask(config, client, replica, choose, Message("user", ("Hi",)), {})
    require_trainable(config, completion, replica)
    replica.healthy = True
    return completion


async def examine(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose
) -> Completion:
    """Raise unless the server can do all that this run will ask of it."""
    completion = await probe(config, client, replica, choose)
    if config.train and config.train.weights == "lora":
        await replica.require_adapter_route(client)
    elif config.train:
        await replica.require_reload_route(client)
    await _examine_template(config, client, replica, choose, completion)
    if config.uses_gateway:
        replica.takes_tools = await _takes_tools(config, client, replica, choose, completion)
    if config.uses_screenshots:
        await _probe_image(config, client, replica, choose)
        repeats_images = config.agent.max_images > 1
        replica.keeps_images = repeats_images and await _keeps_images(
            config, client, replica, choose
        )
    return completion


def require_trainable(config: Config, completion: Completion, replica: Replica) -> None:
    """Raise if the run trains, and the completion lacks what training needs."""
    if config.train and not completion.prompt_token_ids:
        raise unfit(
            f"{replica} does not return the prompt's token ids, which training needs. "
            "Upgrade vLLM to 0.35, or remove [train] to only collect."
        )
    if config.train and max(completion.logprobs) > 1e-3:
        raise unfit(f"{replica} returns logits for logprobs. Start it without --logprobs-mode.")


async def _examine_template(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose, plain: Completion
) -> None:
    async def render(messages: Sequence[Message], arguments: Mapping[str, Any]) -> list[int]:
        def body_for(model: str) -> list[bytes]:
            return encode_chat(
                messages, {}, model=model, max_tokens=1, **template_setting(arguments)
            )

        completion, _ = await replica.chat(client, choose, body_for)
        return completion.prompt_token_ids

    arguments = config.policy.template
    replica.system_role = await find_system_role(
        render, arguments, plain.prompt_token_ids, try_later=config.uses_gateway
    )
    replica.unused_arguments = await find_unused_arguments(render, arguments)


async def _probe_image(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose
) -> None:
    size = shrunk_size(needs_of(config).screen_size or _SMALL_SCREEN, pixel_limit(config))
    count = min(config.agent.max_images, config.rollout.max_steps)
    message = Message("user", ("Hi", *[Image("probe", *size)] * count))
    try:
        completion = await _ask(
            config, client, replica, choose, message, {"probe": encode_image(plain_png(*size))}
        )
    except (Refused, ContextFull) as refusal:
        raise unfit(
            f"{replica} does not take {count} screenshots: {refusal} "
            "Use a vision model, raise its --max-model-len and --limit-mm-per-prompt, "
            "or lower agent.max_images."
        ) from None
    counted = completion.prompt_token_ids.count(_QWEN_IMAGE_TOKEN) // count
    if counted > _STRAY_TOKENS:
        _require_same_resizing(config, replica, size, counted)


def _require_same_resizing(
    config: Config, replica: Replica, size: tuple[int, int], counted: int
) -> None:
    """An agent that declares `max_pixels` scales its clicks by the size that this implies."""
    image_settings = needs_of(config).image_settings
    declared = dict(image_settings(config)) if image_settings else {}
    if "max_pixels" not in declared:
        return
    width, height = resized(*size, declared["max_pixels"], declared.get("min_pixels", 0))
    expected = width * height // PATCH**2
    if counted != expected:
        raise unfit(
            f"{replica} makes {counted} tokens of a screenshot, and policy.max_pixels implies "
            f"{expected}, so clicks would miss. Start it with --mm-processor-kwargs "
            f"'{json.dumps(declared)}'."
        )


async def _takes_tools(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose, without: Completion
) -> bool:
    """vLLM refuses them if it has no parser. A chat template that knows none drops them unsaid."""
    tool = {"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}}
    try:
        tools = [{"type": "function", "function": tool}]
        completion = await _ask(
            config, client, replica, choose, Message("user", ("Hi",)), {}, tools=tools
        )
    except Refused as refusal:
        if refusal.retryable:
            raise
        return False
    return len(completion.prompt_token_ids) > len(without.prompt_token_ids)


async def _keeps_images(
    config: Config, client: httpx.AsyncClient, replica: Replica, choose: Choose
) -> bool:
    """It must miss an image that it has not seen, and read one that it has as it did then."""
    png = plain_png(*_SMALL_SCREEN)
    name = hashlib.sha256(png).hexdigest()

    async def ask(name: str, *, only_named: bool) -> list[int]:
        message = Message("user", (Image(name, *_SMALL_SCREEN),))
        held = {name} if only_named else set()
        completion = await _ask(
            config, client, replica, choose, message, {name: encode_image(png)}, held
        )
        return completion.prompt_token_ids

    with suppress(Refused):
        try:
            await ask("unknown", only_named=True)
        except Refused as refusal:
            if is_cache_miss(refusal):
                return await ask(name, only_named=False) == await ask(name, only_named=True)
    return False


async def _ask(
    config: Config,
    client: httpx.AsyncClient,
    replica: Replica,
    choose: Choose,
    message: Message,
    images: Mapping[str, bytes],
    held: set[str] | None = None,
    **more: object,
) -> Completion:
    more |= template_setting(config.policy.template)

    def body_for(model: str) -> list[bytes]:
        return encode_chat([message], images, held, model=model, max_tokens=1, **more)

    return (await replica.chat(client, choose, body_for))[0]
