"""One episode's model calls, and all that the gateway remembers of them."""

import hashlib
from collections import deque
from collections.abc import Callable
from functools import partial

import anyio

from dart._support.runtime import runtime
from dart._support.serving import MAX_BODY_MIB, Request, Response
from dart.actors import RemoteError, Signal, describe, headline
from dart.gateway._faults import AgentFault, BadRequest, CallAbandoned
from dart.gateway._replies import completion, refusal
from dart.gateway._requests import ImageCache, read_request
from dart.policy import ContextFull, encode_image
from dart.records import Ending
from dart.rollout import RolloutContext
from dart.store import RunFolder

MAX_UNANSWERED = 50
"""Calls in a row. One that is left or does not fit is no step, so no other budget ends a loop."""
_OVER = refusal(503, "episode_over", "The episode is over.")


class EpisodeCalls:
    """Answers an agent's calls from the policy, within the episode's budgets, as its steps."""

    def __init__(
        self, rollout: RolloutContext, folder: RunFolder, on_unenforced: Callable[[str], None]
    ) -> None:
        self.failed = anyio.Event()
        """Once it is set, the episode is a fault whatever the agent goes on to do."""
        self.spent_budget: Ending | None = None
        """The budget that the latest call was refused for: the steps or the context."""
        self._rollout = rollout
        self._image_cache = ImageCache(folder, rollout.config.policy.max_pixels)
        self._on_unenforced = on_unenforced
        self._failure: AgentFault | RemoteError | None = None
        self._overflow: ContextFull | None = None
        self._calls_begun = 0
        self._unanswered_in_a_row = 0
        self._closed = False
        self._under_way: set[anyio.CancelScope] = set()
        self._abandoned: dict[bytes, float] = {}
        """Requests that the agent left and has not had answered since, with how long it waited."""
        self._unread = deque[Request](maxlen=MAX_UNANSWERED)
        """Requests whose head has come, and whose body has not come in time."""
        self._call_ended = Signal()

    def is_waiting(self) -> bool:
        """Tell whether the agent is waiting for the model."""
        return bool(self._under_way)

    def expect(self, request: Request) -> None:
        """Note the head of a request. It counts as abandoned until it or a repeat is read."""
        self._unread.append(request)

    async def answer(self, request: Request) -> Response:
        """Answer a chat completion request."""
        if self._closed:
            return _OVER
        self._mark_read(request)
        body = request.body
        if body is None:
            return self.fail(BadRequest(f"the agent's request is over {MAX_BODY_MIB} MiB."))
        limit = self._rollout.max_steps
        steps = self._rollout.episode.steps
        # A refusal waits for the calls under way, which an agent that fails of it would abandon.
        while self._under_way and len(steps) + len(self._under_way) >= limit:
            await self._call_ended.subscribe().wait()
        if self._closed:
            return _OVER
        if len(steps) >= limit:
            self.spent_budget = "max_steps"
            message = f"This episode has used its {limit} model calls (rollout.max_steps)."
            return refusal(400, "call_budget_exceeded", message)
        if self._unanswered_in_a_row >= MAX_UNANSWERED:
            if self._abandoned:
                return self.fail(self._abandonment())
            if self._overflow:
                return await self._refuse_overflow(self._overflow)
        outcome = await self._track_call(body)
        if isinstance(outcome, ContextFull):
            return await self._refuse_overflow(outcome)
        return outcome

    def fail(self, exception: Exception) -> Response:
        """Make the episode a fault, and return the refusal that the agent gets."""
        error = describe(exception, "store" if isinstance(exception, OSError) else "policy")
        if self._failure is None:
            self._failure = exception if isinstance(exception, AgentFault) else RemoteError(error)
        self.failed.set()
        if isinstance(exception, BadRequest):
            return refusal(400, "unsupported_request", error["message"])
        return refusal(503, "model_call_failed", headline(error))

    async def close(self) -> None:
        """Refuse further calls, and end those that are under way."""
        self._closed = True
        with anyio.CancelScope(shield=True):  # the session must outlive the calls that use it
            while self._under_way:
                for scope in self._under_way:
                    scope.cancel()
                await self._call_ended.subscribe().wait()

    def raise_failure(self, crash: AgentFault | None) -> None:
        """Raise if a call got no answer. That is a fault, whatever the agent made of it."""
        if self._failure:
            raise self._failure
        if self._abandoned:
            raise self._abandonment() from crash
        if self._unread and not self.spent_budget:  # past its budget, it would have been refused
            raise CallAbandoned(
                "the agent left a model call before the gateway had read it. Raise its client's "
                "timeout, and let it wait for every call."
            ) from crash
        if self._overflow and not self._rollout.episode.steps:
            raise self._overflow  # the policy has done nothing that could be scored

    def _mark_read(self, request: Request) -> None:
        """A request that was cut off has no hash, so its repeat is known by its length."""
        length = request.headers.get("content-length")
        for other in list(self._unread):
            if other.headers.get("content-length") == length:
                self._unread.remove(other)
            if other is request:
                break

    def _abandonment(self) -> CallAbandoned:
        return CallAbandoned(
            f"the agent left a model call after {max(self._abandoned.values()):.1f} s, before "
            "its answer. Raise its client's timeout, and let it wait for every call."
        )

    async def _refuse_overflow(self, overflow: ContextFull) -> Response:
        while self._under_way:
            await self._call_ended.subscribe().wait()
        self.spent_budget = "context_full"
        return refusal(400, "context_length_exceeded", str(overflow))

    async def _track_call(self, body: bytes) -> Response | ContextFull:
        """Make the call. It counts as abandoned if it is cancelled, until a repeat is answered."""
        began = anyio.current_time()
        request_hash = hashlib.sha256(body).digest()
        outcome = None
        with anyio.CancelScope() as scope:
            self._under_way.add(scope)
            try:
                outcome = await self._call_model(body)
                self._abandoned.pop(request_hash, None)
            finally:
                if outcome is None:
                    self._abandoned[request_hash] = anyio.current_time() - began
                if isinstance(outcome, Response):
                    self._unanswered_in_a_row = 0
                else:
                    self._unanswered_in_a_row += 1
                self._under_way.remove(scope)
                self._call_ended.notify()
        return outcome or _OVER

    async def _call_model(self, body: bytes) -> Response | ContextFull:
        rollout = self._rollout
        arrived = runtime().now()
        seed = rollout.seed_for(self._calls_begun)
        self._calls_begun += 1
        try:
            read = partial(read_request, body, self._image_cache)
            # Images are decoded and stored, which would block the event loop.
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
        if self.spent_budget == "context_full":  # the agent has shortened its prompt
            self.spent_budget = None
        step = call.to_step(request.prompt, observed_at=arrived, tools=list(request.options.tools))
        rollout.add(step)
        return completion(step, request)
