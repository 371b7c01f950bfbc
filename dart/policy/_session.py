"""One episode's calls to the model servers, with their retries and fail-over."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx
from msgspec.structs import replace

from dart._support.retries import note_retry
from dart._support.runtime import runtime
from dart._support.templates import fit_system_messages
from dart._support.tokens import PackedIds
from dart.actors import Fault, LeasePool
from dart.config import Config
from dart.policy._probe import require_trainable
from dart.policy._protocol import (
    Completion,
    ContextFull,
    encode_chat,
    is_cache_miss,
    template_setting,
)
from dart.policy._replica import Choose, Replica
from dart.policy._servers import Servers, not_running
from dart.policy._thinking import without_calls_in_thought
from dart.policy._tools import Tool, read_calls, screen_calls, spell_out
from dart.records import Message, Step

# Steeper than `backoff`, so that three retries start soon and still outlast a pause of two seconds.
_RETRY_DELAYS = (0.1, 0.5, 2)


@dataclass(frozen=True)
class SamplingOptions:
    """What a user's own agent may ask for besides its prompt."""

    tools: Sequence[Tool] = ()
    may_call: bool = True
    stop: Sequence[str] = ()
    max_tokens: int | None = None
    template: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for the chat template, which go over those of `policy.template`."""


@dataclass(frozen=True)
class Call:
    """One answered call, with the policy version and the server that answered it."""

    completion: Completion
    version: int
    server: str
    started_at: float
    ended_at: float
    sent_prompt: Sequence[Message] = ()
    """The prompt as it was rewritten for the server's chat template, if it was."""

    def to_step(self, prompt: list[Message], **more: Any) -> Step:
        """Give the call as a step of an episode. `more` holds further fields of `Step`."""
        return Step(
            reply=self.completion.text,
            policy_version=self.version,
            token_ids=self.completion.token_ids,
            logprobs=self.completion.logprobs,
            prompt_token_ids=PackedIds(self.completion.prompt_token_ids),
            finish_reason=self.completion.finish_reason,
            tool_calls=self.completion.tool_calls,
            token_texts=self.completion.token_texts,
            reasoning=self.completion.reasoning,
            started_at=self.started_at,
            ended_at=self.ended_at,
            server=self.server,
            prompt=prompt,
            sent_prompt=list(self.sent_prompt),
            **more,
        )


class Session:
    """One episode's calls.

    It stays with one server, whose cache holds the episode's prompt, until that one fails.
    """

    def __init__(
        self,
        config: Config,
        servers: Servers,
        slots: LeasePool,
        client: httpx.AsyncClient,
        choose: Choose,
    ) -> None:
        self._config = config
        self._servers = servers
        self._slots = slots
        self._client = client
        self._choose_weights = choose
        self._replica: Replica | None = None
        self._held: set[str] = set()
        """The images that its server has been sent."""
        self._failures: Counter[Replica] = Counter()

    async def sample(
        self,
        prompt: Sequence[Message],
        images: Mapping[str, bytes],
        seed: int,
        temperature: float,
        options: SamplingOptions | None = None,
    ) -> Call:
        """Sample a reply, trying each other server at once and then again after a delay.

        `images` holds what `encode_image` gave for each image of the prompt, by hash.
        """
        servers = self._servers
        shown = prompt

        def body_for(model: str) -> list[bytes]:
            nonlocal shown
            assert self._replica is not None
            held = self._held if self._replica.keeps_images else None
            settings = self._settings(options or SamplingOptions(), self._replica)
            shown = prompt
            if options and not self._replica.takes_tools:
                shown = spell_out(prompt, options.tools, self._config.policy.tool_parser)
            shown = fit_system_messages(shown, self._replica.system_role, Message)
            return encode_chat(
                shown, images, held, model=model, seed=seed, temperature=temperature, **settings
            )

        delays = [0.0] * (len(servers.replicas) - 1) + list(_RETRY_DELAYS)
        while True:
            await servers.wait_for_one()
            try:
                async with self._slots.lease():
                    if not servers.replicas:  # the last one died during the wait for a slot
                        continue
                    call = await self._call(body_for, seed, options)
                    self._held = set(images)
                    if list(shown) == list(prompt):
                        return call
                    return dataclasses.replace(call, sent_prompt=shown)
            except Fault as fault:
                if self._replica and self._held and is_cache_miss(fault):
                    self._replica.note_image_cache(hit=False)
                    self._held = set()
                    continue
                if isinstance(fault, ContextFull) or not (delays and self._replica):
                    raise
                self._replica.doubt()
                self._failures[self._replica] += 1
                self.move_to(None)
                # What one server refuses for good, another may still do.
                all_failed = all(self._failures[one] or one.left_out for one in servers.replicas)
                if all_failed and not fault.retryable:
                    raise
                note_retry(fault, "policy")
            await anyio.sleep(delays.pop(0))

    async def sample_beside(
        self,
        prompt: Sequence[Message],
        images: Mapping[str, bytes],
        seed: int,
        temperature: float,
        options: SamplingOptions,
    ) -> Call:
        """Like `sample`, and safe while other calls are under way. Each fails over by itself."""
        branch = Session(
            self._config, self._servers, self._slots, self._client, self._choose_weights
        )
        branch.move_to(self._replica)
        try:
            call = await branch.sample(prompt, images, seed, temperature, options)
            self.move_to(branch._replica)
            return call
        except anyio.get_cancelled_exc_class():
            # The caller may have given up on a hung server, long before policy.timeout shows it.
            if branch._replica:
                branch._replica.doubt()
            raise
        finally:
            branch.move_to(None)

    def move_to(self, replica: Replica | None) -> None:
        """Change to another server, or to none, which has been sent no image yet."""
        if self._replica:
            self._replica.sessions -= 1
        if replica:
            replica.sessions += 1
        self._replica = replica
        self._held = set()

    def _settings(self, options: SamplingOptions, replica: Replica) -> dict[str, object]:
        most = self._config.policy.max_tokens
        settings: dict[str, object] = {"max_tokens": min(options.max_tokens or most, most)}
        settings |= template_setting({**self._config.policy.template, **options.template})
        if options.stop:
            settings["stop"] = options.stop
        if options.tools and replica.takes_tools:
            settings |= {
                "tools": options.tools,
                "tool_choice": "auto" if options.may_call else "none",
            }
        return settings

    async def _call(
        self, body_for: Callable[[str], list[bytes]], seed: int, options: SamplingOptions | None
    ) -> Call:
        replica = self._choose_replica()
        started_at = runtime().now()
        completion, weights = await replica.chat(self._client, self._choose_weights, body_for)
        require_trainable(self._config, completion, replica)
        replica.healthy = True
        if self._held:
            replica.note_image_cache(hit=True)
        completion = await replica.prompt_endings.mark_open_thought(self._client, completion)
        completion = self._with_calls(without_calls_in_thought(completion), replica, seed, options)
        return Call(completion, weights.version, replica.name, started_at, runtime().now())

    def _with_calls(
        self, completion: Completion, replica: Replica, seed: int, options: SamplingOptions | None
    ) -> Completion:
        """Check the tool calls that the server has read, or read those that it could not."""
        if completion.tool_calls:
            text, calls = screen_calls(completion.text, completion.tool_calls)
            demoted = not calls and completion.finish_reason == "tool_calls"
            reason = "stop" if demoted else completion.finish_reason
            return replace(completion, text=text, tool_calls=calls, finish_reason=reason)
        # A server's parser gives up on reasoning that mentions a call, and one for JSON on XML.
        is_missed = "<tool_call>" in completion.reasoning or "<function=" in completion.text
        is_unread = is_missed or not replica.takes_tools
        if options and options.tools and options.may_call and is_unread:
            style = self._config.policy.tool_parser
            text, calls = read_calls(completion.text, style, seed, options.tools)
            reason = "tool_calls" if calls else completion.finish_reason
            return replace(completion, text=text, tool_calls=calls, finish_reason=reason)
        return completion

    def _choose_replica(self) -> Replica:
        replicas = self._servers.replicas
        trusted = [replica for replica in replicas if not replica.in_doubt] or replicas
        if self._replica is None or self._replica not in trusted or self._replica.swapping:
            self.move_to(min(replicas, key=self._rank, default=None))
        if self._replica is None:
            raise not_running()
        return self._replica

    def _rank(self, replica: Replica) -> tuple[bool, int, bool, bool, int]:
        """Order the servers, with the best one first."""
        failures = self._failures[replica]
        return replica.left_out, failures, replica.in_doubt, replica.swapping, replica.sessions
