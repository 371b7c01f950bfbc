"""One episode's model calls, and all that the gateway remembers of them."""

import hashlib
from collections.abc import Callable
from functools import partial

import anyio

from dart._support.runtime import runtime
from dart._support.serving import MAX_BODY_MIB, Response
from dart.actors import RemoteError, Signal, describe, headline
from dart.agents import RolloutContext
from dart.gateway._faults import AgentFault, BadRequest, CallAbandoned
from dart.gateway._replies import completion, refusal
from dart.gateway._requests import ImageCache, read_request
from dart.policy import ContextFull, encode_image
from dart.records import Ending
from dart.store import RunFolder

MAX_UNANSWERED = 50
"""Calls in a row. One that is left or does not fit is no step, so no other budget ends a loop."""
_OVER = refusal(503, "episode_over", "The episode is over.")


class Calls:
    def __init__(
        self, rollout: RolloutContext, folder: RunFolder, on_unenforced: Callable[[str], None]
    ) -> None:
        self.failed = anyio.Event()
        """Once it is set, the episode is a fault whatever the agent goes on to do."""
        self.spent: Ending | None = None
        """The budget that its latest call was refused for."""
        self._playing = rollout
        self._image_cache = ImageCache(folder)
        self._on_unenforced = on_unenforced
        self._failure: AgentFault | RemoteError | None = None
        self._overflow: ContextFull | None = None
        self._begun = self._unanswered = 0
        self._closed = False
        self._under_way: set[anyio.CancelScope] = set()
        self._abandoned: dict[bytes, float] = {}
        """Requests that the agent left and has not had answered since, with how long it waited."""
        self._ended = Signal()

    def is_waiting(self) -> bool:
        return bool(self._under_way)

    async def answer(self, body: bytes | None) -> Response:
        if body is None:
            return self.fail(BadRequest(f"the agent's request is over {MAX_BODY_MIB} MiB."))
        limit, steps = self._playing.max_steps, self._playing.episode.steps
        # A refusal waits for the calls under way, which an agent that fails of it would abandon.
        while self._under_way and len(steps) + len(self._under_way) >= limit:
            await self._ended.subscribe().wait()
        if self._closed:
            return _OVER
        if len(steps) >= limit:
            self.spent = "max_steps"
            message = f"This episode has used its {limit} model calls (rollout.max_steps)."
            return refusal(400, "call_budget_exceeded", message)
        if self._unanswered >= MAX_UNANSWERED and self._abandoned:
            return self.fail(self._abandonment())
        looping = self._overflow if self._unanswered >= MAX_UNANSWERED else None
        if isinstance(outcome := looping or await self._follow(body), Response):
            return outcome
        while self._under_way:
            await self._ended.subscribe().wait()
        self.spent = "context_full"
        return refusal(400, "context_length_exceeded", str(outcome))

    def fail(self, exception: Exception) -> Response:
        error = describe(exception, "store" if isinstance(exception, OSError) else "policy")
        failure = exception if isinstance(exception, AgentFault) else RemoteError(error)
        self._failure = self._failure or failure
        self.failed.set()
        if isinstance(exception, BadRequest):
            return refusal(400, "unsupported_request", error["message"])
        return refusal(503, "model_call_failed", headline(error))

    async def close(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):  # the session must outlive the calls that use it
            while self._under_way:
                for scope in self._under_way:
                    scope.cancel()
                await self._ended.subscribe().wait()

    def raise_failure(self, crash: AgentFault | None) -> None:
        """A call that got no answer makes a fault, whatever the agent made of it."""
        if self._failure:
            raise self._failure
        if self._abandoned:
            raise self._abandonment() from crash
        if self._overflow and not self._playing.episode.steps:
            raise self._overflow  # the policy has done nothing that could be scored

    def _abandonment(self) -> CallAbandoned:
        return CallAbandoned(
            f"the agent left a model call after {max(self._abandoned.values()):.1f} s, before "
            "its answer. Raise its client's timeout, and let it wait for every call."
        )

    async def _follow(self, body: bytes) -> Response | ContextFull:
        began, key, outcome = anyio.current_time(), hashlib.sha256(body).digest(), None
        with anyio.CancelScope() as scope:
            self._under_way.add(scope)
            try:
                outcome = await self._call(body)
                self._abandoned.pop(key, None)
            finally:
                if outcome is None:
                    self._abandoned[key] = anyio.current_time() - began
                self._unanswered = 0 if isinstance(outcome, Response) else self._unanswered + 1
                self._under_way.remove(scope)
                self._ended.notify()
        return outcome or _OVER

    async def _call(self, body: bytes) -> Response | ContextFull:
        rollout, arrived = self._playing, runtime().now()
        seed, self._begun = rollout.seed_for(self._begun), self._begun + 1
        try:
            read = partial(read_request, body, self._image_cache)
            request = await runtime().on_disk(read) if b"image_url" in body else read()
            for name in request.unenforced:
                self._on_unenforced(name)
            images = {name: encode_image(png) for name, png in request.pngs.items()}
            call = await rollout.session.sample_beside(
                request.prompt, images, seed, rollout.temperature, request.options
            )
        except ContextFull as overflow:
            self._overflow = overflow
            return overflow
        except Exception as exception:  # noqa: BLE001 - it becomes the episode's fault
            return self.fail(exception)
        self.spent = None if self.spent == "context_full" else self.spent
        step = call.to_step(request.prompt, observed_at=arrived, tools=list(request.options.tools))
        rollout.add(step)
        return completion(step, request)
