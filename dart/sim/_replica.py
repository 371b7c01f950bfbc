"""A model server with vLLM's routes. A reply's first token is its number in the audit."""

import math
import re
from dataclasses import dataclass, field
from random import Random
from typing import Any

import httpx
import trio

from dart.sim._audit import Lineage, Reply
from dart.sim._learner import read_weights
from dart.sim._state import SimulationState

Answer = tuple[int, object]


@dataclass
class Calls:
    """The episodes' model calls, counted over all servers."""

    under_way: int = 0
    sound: set[str] = field(default_factory=set)
    """The servers that have answered every request in this life of dart's process."""
    timed_out: dict[str, float] = field(default_factory=dict)
    """For each server, when a request of this life first timed out in its present hang."""


class Replica:
    """One model server. Calling it answers a request."""

    def __init__(self, state: SimulationState, host: str, calls: Calls) -> None:
        self._state = state
        self._host = host
        self._calls = calls
        self._seats = trio.CapacityLimiter(state.workload.server_calls)
        self._start()

    def _start(self) -> None:
        self._started = trio.current_time()
        self._adapters: dict[str, Lineage] = {}
        self._full: Lineage | None = Lineage()
        """None while a reload has left it half replaced."""
        self._label = "default"
        self._paused = False

    async def __call__(self, route: str, body: Any) -> Answer:
        is_sound = False
        try:
            status, answer = await self._answer(route, body)
            is_sound = status == 200 or not body  # dart tries a route with an empty body
            return status, answer
        finally:
            if not is_sound:
                self._calls.sound.discard(self._host)

    async def _answer(self, route: str, body: Any) -> Answer:
        state = self._state
        began = trio.current_time()
        if state.is_out("model_restarts", self._host):
            raise httpx.ConnectError("connection refused")
        if state.is_out("model_restarts", self._host, self._started):
            self._start()
        if state.is_out("model_503", self._host):
            return _error(503, "overloaded")
        if state.is_out("model_hangs", self._host):
            await self._hang(body or {})
        self._calls.timed_out.pop(self._host, None)
        if state.happens("request_unanswered"):
            await trio.sleep_forever()
        if state.happens("html_error"):
            return 502, b"<html><h1>Bad Gateway</h1></html>"
        answer = await (self._chat(body) if "chat" in route else self._steer(route, body))
        if state.is_out("model_restarts", self._host, began) or state.happens("answer_lost"):
            raise httpx.ReadError("connection reset")
        return answer

    async def _hang(self, body: dict[str, Any]) -> None:
        """Once dart has waited in vain, only its probes may come while another server is sound."""
        state = self._state
        calls = self._calls
        began = trio.current_time()
        version = re.match(r"dart-v(\d+)", body.get("lora_name", ""))
        is_work = "seed" in body or bool(version and int(version[1]) > state.published())
        is_known = calls.timed_out.get(self._host, math.inf) < began
        avoidable = is_work and is_known and calls.sound - {self._host}
        state.audit.require(not avoidable, "hung servers", f"{self._host} is given work again")
        try:
            await trio.sleep_forever()
        finally:
            waited_out = trio.current_time() - began >= state.config.policy.timeout - 1e-6
            if is_work and waited_out and state.is_out("model_hangs", self._host):
                calls.timed_out.setdefault(self._host, trio.current_time())

    async def _chat(self, body: dict[str, Any]) -> Answer:
        state = self._state
        is_base = body["model"] == self._state.config.policy.model
        if self._paused:
            return _error(503, "Generation is paused")
        weights = self._full if is_base else self._adapters.get(body["model"])
        label = self._label
        if weights is None:
            return _error(500, "the engine is dead") if is_base else _error(404, "no such model")
        if "seed" in body:  # a probe has none
            await self._generate()
        aborted = state.happens("abort")
        short = state.happens("token_ids_short")
        if aborted or short:
            self._calls.sound.discard(self._host)
        number = len(state.audit.replies)
        follows = state.workload.follows_seeds
        state.audit.replies.append(Reply(weights.version, whole=not (aborted or short)))
        luck = (Random(body.get("seed", 0)) if follows else state.chance).getrandbits(32)
        choice = {
            "message": {"content": f"type {number} {luck}"},
            "finish_reason": "abort" if aborted else "stop",
            "token_ids": [number] if short else [number, 0],
            "logprobs": {"content": [{"token": "", "logprob": -0.5}] * 2},
            "weight_versions": [{"version": label}],
        }
        return 200, {"choices": [choice], "prompt_token_ids": [1]}

    async def _generate(self) -> None:
        state = self._state
        calls = self._calls
        calls.under_way += 1
        try:
            within = calls.under_way <= state.config.policy.max_concurrent
            state.audit.require(within, "concurrency", f"{calls.under_way} model calls at once")
            async with self._seats:
                while state.workload.takes_turns and state.is_updating:
                    await state.progressed.subscribe().wait()
                await state.spend(state.workload.generate, "model servers", "VMs")
        finally:
            calls.under_way -= 1

    async def _steer(self, route: str, body: Any) -> Answer:
        state = self._state
        route = route.partition("?")[0]
        if route in ("v1/load_lora_adapter", "collective_rpc") and not body:
            return _error(400, "a field is missing")
        if route == "v1/load_lora_adapter":
            if body["lora_name"] in self._adapters:
                return _error(400, "it has already been loaded")
            if (weights := await self._read(body["lora_path"])) is None:
                return _error(500, "the adapter could not be loaded")
            self._adapters[body["lora_name"]] = weights
        elif route == "v1/unload_lora_adapter":
            self._adapters.pop(body["lora_name"], None)
        elif route == "collective_rpc":
            self._full = None
            self._full = await self._read(body["kwargs"]["weights_path"])
            if self._full is None:
                return _error(500, "the weights could not be loaded")
        elif route == "update_weight_version":
            self._label = body["new_version"]
        elif route in ("pause", "resume"):
            self._paused = route == "pause"
        if not route.startswith("reset"):
            state.note(f"{self._host}: {route}")
        return 200, {}

    async def _read(self, path: str) -> Lineage | None:
        state = self._state
        weights = Lineage() if path == state.config.policy.model else read_weights(state, path)
        await state.spend(state.workload.publish, "publishing")
        return None if state.happens("reload_fails") else weights


def _error(status: int, message: str) -> Answer:
    return status, {"error": {"message": message}}
