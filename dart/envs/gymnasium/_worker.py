"""The worker process: it makes an environment for each episode, and steps it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio
import gymnasium

from dart._support.rewards import require_finite
from dart.actors import Fault, serve_parent
from dart.envs.gymnasium._requests import Outcome, Request, Reset, Step
from dart.envs.gymnasium._spaces import Actions, is_image, mission_in, to_png, to_text
from dart.records import Observation

_ADVICE = "Correct tasks.names or env.options.make, or install what it needs."


class _Episode:
    def __init__(self, request: Reset) -> None:
        self._request = request
        self.env = _make(request)
        self._actions = Actions(self.env, request.options.actions)
        self.latest = self._observation(self.env.reset(seed=request.seed)[0])

    def step(self, text: str) -> Outcome:
        action = self._actions.read(text)
        if action is None:
            return Outcome(self.latest, is_valid=False)
        state, reward, terminated, truncated, _ = self.env.step(action)
        if not (terminated or truncated):  # the last observation is shown to no one
            self.latest = self._observation(state)
        return Outcome(self.latest, True, require_finite(reward), bool(terminated), bool(truncated))

    def _observation(self, state: Any) -> Observation:
        request = self._request
        told = filter(None, [request.options.instruction, mission_in(state)])
        instruction = "\n".join(told) or f"Earn the highest reward in {request.id}."
        elements = self._actions.elements
        parts = list(state.values()) if isinstance(state, dict) else [state]
        image = next(filter(is_image, parts), None)
        if not request.screenshots:
            if image is not None and self.env.render_mode != "ansi":
                raise _refusal(f'{request.id} shows images. Set env.observe = "screenshot".')
            is_drawn = self.env.render_mode == "ansi"
            return Observation(
                instruction, to_text(self.env.render() if is_drawn else state), elements
            )
        if self.env.render_mode == "rgb_array":
            image = self.env.render()
        if image is None:
            raise _refusal(f'{request.id} has no image to show. Set env.observe = "text".')
        return Observation(instruction, _beside_image(state), elements, to_png(image))


def _make(request: Reset) -> "gymnasium.Env[Any, Any]":
    """Have it draw itself, if screenshots are wanted and its observations are none."""
    if request.folder not in sys.path:
        sys.path.append(request.folder)
    keywords = request.options.make
    try:
        env = gymnasium.make(request.id, **keywords)
        can_draw = "rgb_array" in env.metadata.get("render_modes", ()) and not env.render_mode
        if request.screenshots and can_draw and not is_image(env.observation_space.sample()):
            env.close()
            env = gymnasium.make(request.id, **keywords, render_mode="rgb_array")
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise _refusal(f"cannot make {request.id}: {error} {_ADVICE}") from None
    return env


def _beside_image(state: Any) -> str:
    """Return the other parts of a dict that holds an image."""
    if not (isinstance(state, dict) and any(map(is_image, state.values()))):
        return ""
    return to_text({key: part for key, part in state.items() if not is_image(part)})


def _refusal(problem: str) -> Fault:
    return Fault(problem, boundary="config", retryable=False)


class _Worker:
    def __init__(self) -> None:
        self._episode: _Episode | None = None
        # Always the same thread, and one with no event loop, as Playwright's sync API needs.
        self._thread = ThreadPoolExecutor(1)

    async def handle(self, request: Request) -> Outcome:
        return await anyio.to_thread.run_sync(self._thread.submit(self._answer, request).result)

    def _answer(self, request: Request) -> Outcome:
        if isinstance(request, Step):
            assert self._episode is not None
            return self._episode.step(request.text)
        if self._episode:
            self._episode.env.close()
        self._episode = _Episode(request)
        return Outcome(self._episode.latest)


if __name__ == "__main__":
    anyio.run(serve_parent, Request, _Worker().handle)
