"""One episode's model calls, and all that the gateway remembers of them."""

import hashlib
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import anyio
import msgspec

from dart._support.runtime import runtime
from dart._support.serving import MAX_BODY_MIB, Request, Response
from dart.actors import Fault, RemoteError, Signal, describe, headline
from dart.gateway._faults import AgentFault, BadRequest, CallAbandoned, ThreadDeclined
from dart.gateway._images import ImageCache
from dart.gateway._requests import AUXILIARY_MODEL, ModelRequest, is_marked_auxiliary, read_request
from dart.gateway.dialects import Dialect, Refusal, is_cut
from dart.policy import ContextFull, encode_image
from dart.records import Ending, Step
from dart.rollout import RolloutContext
from dart.store import RunFolder

MAX_UNANSWERED = 50
"""Calls in a row. One that is left or does not fit is no step, so no other budget ends a loop."""
AUXILIARY_PER_STEP = 10
"""The calls that are no steps, for each step that an episode may have."""
_OVER = Refusal(503, "episode_over", "The episode is over.")

_Purpose = Literal["step", "auxiliary", "count"]
_Answered = tuple[Step, ModelRequest]


class EpisodeCalls:
    """Answers an agent's calls from the policy, within the episode's budgets, as its steps."""

    def __init__(
        self,
        rollout: RolloutContext,
        folder: RunFolder,
        warn: Callable[[str], None],
        *,
        for_reward: bool = False,
    ) -> None:
        """With `for_reward`, every call is auxiliary: it is served, and is no step."""
        self.failed = anyio.Event()
        """Once it is set, the episode is a fault whatever the agent goes on to do."""
        self.spent_budget: Ending | None = None
        """The budget that the latest call was refused for: the steps or the context."""
        self.last_was_cut = False
        """Whether the policy's latest reply ended at the token limit."""
        self.answered = 0
        """How many calls the model has answered, steps or not."""
        self._rollout = rollout
        self._for_reward = for_reward
        self._image_cache = ImageCache(folder, rollout.config.policy.max_pixels)
        self._warn = warn
        self._failure: AgentFault | RemoteError | None = None
        self._overflow: ContextFull | None = None
        self._declined: ThreadDeclined | None = None
        """The refusal of the latest call, which is a fault unless the agent calls again."""
        self._steps_begun = 0
        self._auxiliary_begun = 0
        self._first_model: str | None = None
        self._unanswered_in_a_row = 0
        self._closed = False
        self._under_way: dict[anyio.CancelScope, _Purpose] = {}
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

    async def answer(
        self, request: Request, dialect: Dialect, *, only_count: bool = False
    ) -> Response | Refusal:
        """Answer a request for a reply or, with `only_count`, for the length of its prompt."""
        if self._closed:
            return _OVER
        self._mark_read(request)
        self._declined = None
        if request.body is None:
            return self.fail(BadRequest(f"the agent's request is over {MAX_BODY_MIB} MiB."))
        purpose: _Purpose = "step"
        if only_count:
            purpose = "count"
        elif self._for_reward or is_marked_auxiliary(request):
            purpose = "auxiliary"
        refusal = await self._admit_step() if purpose == "step" else self._admit_auxiliary()
        if refusal:
            return refusal
        outcome = await self._track_call(request.body, dialect, purpose)
        if isinstance(outcome, ContextFull):
            return await self._refuse_overflow(outcome)
        if isinstance(outcome, Refusal):
            return outcome
        step, served = outcome
        if only_count:
            return self._token_count(step)
        return dialect.reply(step, served.ask)

    def fail(self, exception: Exception) -> Refusal:
        """Make the episode a fault, and return the refusal that the agent gets."""
        error = describe(exception, "store" if isinstance(exception, OSError) else "policy")
        if self._failure is None:
            self._failure = exception if isinstance(exception, AgentFault) else RemoteError(error)
        self.failed.set()
        if isinstance(exception, BadRequest):
            return Refusal(400, "unsupported_request", error["message"])
        return Refusal(503, "model_call_failed", headline(error))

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
        if self._declined:
            raise self._declined
        if self._abandoned:
            raise self._abandonment() from crash
        if self._unread and not self.spent_budget:  # past its budget, it would have been refused
            raise CallAbandoned(
                f"{self._caller} left a model call before the gateway had read it. Raise its "
                "client's timeout, and let it wait for every call."
            ) from crash
        if self._overflow and not self._rollout.episode.steps:
            raise self._overflow  # the policy has done nothing that could be scored

    async def _admit_step(self) -> Refusal | None:
        limit = self._rollout.max_steps
        steps = self._rollout.episode.steps
        # A refusal waits for the calls under way, which an agent that fails of it would abandon.
        while self._under_way and len(steps) + [*self._under_way.values()].count("step") >= limit:
            await self._call_ended.subscribe().wait()
        if self._closed:
            return _OVER
        if len(steps) >= limit:
            self.spent_budget = "max_steps"
            message = f"This episode has used its {limit} model calls (rollout.max_steps)."
            return Refusal(400, "call_budget_exceeded", message)
        if self._unanswered_in_a_row >= MAX_UNANSWERED:
            if self._abandoned:
                return self.fail(self._abandonment())
            if self._overflow:
                return await self._refuse_overflow(self._overflow)
        return None

    def _admit_auxiliary(self) -> Refusal | None:
        limit = AUXILIARY_PER_STEP * self._rollout.max_steps
        if self._auxiliary_begun < limit:
            return None
        return self.fail(
            BadRequest(
                f"{self._caller} made over {limit} calls that are no steps, which is "
                f"{AUXILIARY_PER_STEP} times rollout.max_steps. Make fewer, or raise that."
            )
        )

    @property
    def _caller(self) -> str:
        return "the reward" if self._for_reward else "the agent"

    def _token_count(self, step: Step) -> Response | Refusal:
        if not step.prompt_token_ids:
            advice = "so the gateway cannot count them. Upgrade vLLM to 0.35."
            message = f"the model server does not return a prompt's tokens, {advice}"
            return self.fail(Fault(message, boundary="policy", retryable=False))
        return Response(200, msgspec.json.encode({"input_tokens": len(step.prompt_token_ids)}))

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
            f"{self._caller} left a model call after {max(self._abandoned.values()):.1f} s, "
            "before its answer. Raise its client's timeout, and let it wait for every call."
        )

    async def _refuse_overflow(self, overflow: ContextFull) -> Refusal:
        while self._under_way:
            await self._call_ended.subscribe().wait()
        self.spent_budget = "context_full"
        return Refusal(400, "context_length_exceeded", str(overflow))

    async def _track_call(
        self, body: bytes, dialect: Dialect, purpose: _Purpose
    ) -> _Answered | Refusal | ContextFull:
        """Make the call. It counts as abandoned if it is cancelled, until a repeat is answered."""
        began = anyio.current_time()
        request_hash = hashlib.sha256(body).digest()
        outcome = None
        with anyio.CancelScope() as scope:
            self._under_way[scope] = purpose
            try:
                outcome = await self._call_model(body, dialect, purpose)
                self._abandoned.pop(request_hash, None)
            finally:
                if outcome is None:
                    self._abandoned[request_hash] = anyio.current_time() - began
                if isinstance(outcome, tuple):
                    self._unanswered_in_a_row = 0
                else:
                    self._unanswered_in_a_row += 1
                del self._under_way[scope]
                self._call_ended.notify()
        if purpose == "step" and isinstance(outcome, tuple):
            if is_cut(outcome[0]):
                await self._hold_cut_reply(request_hash, began)
            self.last_was_cut = is_cut(outcome[0])
        return outcome or _OVER

    async def _hold_cut_reply(self, request_hash: bytes, began: float) -> None:
        """Wait for the calls under way, which an agent that fails of this reply would abandon."""
        others = set(self._under_way)
        try:
            while others & self._under_way.keys():
                await self._call_ended.subscribe().wait()
        except anyio.get_cancelled_exc_class():
            self._abandoned[request_hash] = anyio.current_time() - began
            raise

    async def _call_model(
        self, body: bytes, dialect: Dialect, purpose: _Purpose
    ) -> _Answered | Refusal | ContextFull:
        rollout = self._rollout
        arrived = runtime().now()
        seed = self._next_seed(purpose)
        try:
            read = partial(read_request, body, self._image_cache, dialect)
            # Images are decoded and stored, which would block the event loop.
            request = await runtime().on_disk(read) if b"base64" in body else read()
            for warning in request.ask.warnings:
                self._warn(warning)
            images = {name: encode_image(png) for name, png in request.pngs.items()}
            # Every server tells a prompt's length with a reply, and not all can only tokenize.
            options = request.options
            if purpose == "count":
                options = replace(options, max_tokens=1)
            call = await rollout.session.sample_beside(
                request.prompt, images, seed, rollout.temperature, options
            )
        except ThreadDeclined as declined:
            if self._unanswered_in_a_row >= MAX_UNANSWERED:
                return self.fail(declined)
            self._declined = declined
            return Refusal(400, "thread_unsupported_request", str(declined))
        except ContextFull as overflow:
            if purpose == "auxiliary" or self._for_reward:
                return self.fail(BadRequest(f"an auxiliary call does not fit: {overflow}"))
            self._overflow = overflow
            return overflow
        except Exception as exception:  # noqa: BLE001 - it becomes the episode's fault
            return self.fail(exception)
        self.answered += 1
        step = call.to_step(request.prompt, observed_at=arrived, tools=list(options.tools))
        if purpose == "step":
            self._record(step, request.ask.model)
        return step, request

    def _next_seed(self, purpose: _Purpose) -> int:
        """Other calls count downwards, so that they do not change what the policy samples."""
        if purpose == "step":
            self._steps_begun += 1
            return self._rollout.seed_for(self._steps_begun - 1)
        self._auxiliary_begun += 1
        return self._rollout.seed_for(-self._auxiliary_begun)

    def _record(self, step: Step, model: str) -> None:
        if self.spent_budget == "context_full":  # the agent has shortened its prompt
            self.spent_budget = None
        if self._first_model is None:
            self._first_model = model
        if model != self._first_model:
            self._warn(
                "The agent calls several models by name. Each is the policy, and all their calls "
                f'are trained on. Name the model "{AUXILIARY_MODEL}" in those that should not be. '
                "A client that should reach OpenAI or Anthropic needs its own address and key."
            )
        self._rollout.add(step)
