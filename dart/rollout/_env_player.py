"""Plays an episode in an environment: observe, ask the model, act."""

import copy
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import anyio
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.images import Point
from dart._support.rewards import read_score
from dart._support.runtime import runtime
from dart.actors import Child, Fault, LeasePool, boundary, deadline
from dart.agents import create_agent, image_multiple, images_in, shrinking_for
from dart.agents._unsampled import unsampled_step
from dart.config import Config, pixel_limit, uses_shell
from dart.envs import Check, Environment, EnvProvider, Shell
from dart.envs._solutions import solution_of
from dart.policy import ContextFull, encode_image
from dart.records import Action, Ending, Image, Message, Observation, Step, Task
from dart.rollout._context import RolloutContext
from dart.rollout._player import Player
from dart.store import RunFolder

Script = Callable[[Observation, Task, Action | None], Awaitable[str | None]]
"""Replies in the model's place, or gives None to stop. It is told the solution's next action."""

_AGENT_ENDINGS: dict[str, Ending] = {"finished": "finished", "call_user": "gave_up"}
_MAX_SHELL_OUTPUT = 2000
"""Characters of one reply's shell output that the next prompt shows."""


@dataclass
class _Seen:
    """An episode as its agent knows it, which may be on a smaller screen than the real one."""

    steps: list[Step] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)
    """The encoded screenshots that the latest prompt shows, by their hashes."""
    cursor: Point | None = None
    """Where an action last put the pointer, on the real screen."""
    shell_outputs: list[str] = field(default_factory=list)
    """What each shell command of the latest reply printed."""
    solution: Sequence[Action] = ()

    def add_to(self, observation: Observation) -> Observation:
        """Return the observation with what the episode's actions have left behind."""
        if self.cursor and observation.cursor is None:
            observation = replace(observation, cursor=self.cursor)
        if self.shell_outputs:
            output = _cut_short("\n".join(filter(None, self.shell_outputs)))
            observation = replace(observation, shell_output=output)
        return observation

    def follow_pointer(self, action: Action) -> None:
        """Note where the action leaves the pointer."""
        for x, y in ((action.x, action.y), (action.to_x, action.to_y)):
            if x is not None and y is not None:
                self.cursor = (x, y)


def _cut_short(output: str) -> str:
    """Keep the start and the end, where an error would be."""
    if len(output) <= _MAX_SHELL_OUTPUT:
        return output
    half = _MAX_SHELL_OUTPUT // 2
    return f"{output[:half]}\n[cut short]\n{output[-half:]}"


class EnvPlayer(Player):
    """Steps the config's agent through environments. All else is left to their provider."""

    boundary = "environment"

    def __init__(self, config: Config, provider: EnvProvider) -> None:
        self.config = config
        self.provider = provider
        self._agent = create_agent(config)
        self._folder = RunFolder(config.run.dir)
        self._max_pixels = pixel_limit(config)
        self._image_multiple = image_multiple(config)
        self._uses_shell = uses_shell(config)
        self._script: Script | None = None

    def scripted(self, script: Script) -> "EnvPlayer":
        """A player of the same environments, in which `script` replies and no model is asked."""
        player = copy.copy(self)
        player._script = script
        return player

    async def play(self, rollout: RolloutContext) -> None:
        """Open an environment, take steps until the episode ends, and score it."""
        provider = self.provider
        timeout = self.config.env.timeout
        async with AsyncExitStack() as stack:
            # It bounds the opening and the closing. The environment may enter cancel scopes of
            # its own, so this one has to enclose the whole episode.
            scope = stack.enter_context(anyio.move_on_after(provider.start_timeout))
            opening = provider.open(rollout.task, rollout.episode.seed)
            environment = await stack.enter_async_context(opening)
            scope.deadline = math.inf
            rollout.episode.marks |= getattr(environment, "marks", {})
            rollout.mark("opened")
            ending = await self._take_steps(rollout, environment)
            rollout.mark("scoring")
            with deadline(timeout, "scoring"):
                reward = await environment.score(ending)
                rollout.score(ending, read_score(reward))
            scope.deadline = anyio.current_time() + timeout
        if scope.cancelled_caught:
            raise Fault(f"starting took more than {provider.start_timeout:g} s")

    async def _take_steps(self, rollout: RolloutContext, environment: Environment) -> Ending:
        max_steps = rollout.max_steps
        is_garbled = None
        if self.config.osworld.upstream_rules:
            # DART-GUI gives up at the last step without a reply, and at one that it cannot parse.
            max_steps = max(max_steps - 1, 1)
            is_garbled = getattr(self._agent, "is_garbled", None)
        seen = _Seen(solution=solution_of(environment))
        for _ in range(max_steps):
            step = await self._take_step(rollout, environment, seen)
            if step is None:
                return "finished" if self._script else "context_full"
            rollout.add(step)
            if is_garbled and is_garbled(step.reply):
                return "garbled"
            if ending := await self._act(environment, step.actions, seen):
                return ending
        return "max_steps"

    async def _take_step(
        self, rollout: RolloutContext, environment: Environment, seen: _Seen
    ) -> Step | None:
        """Observe and sample a reply, or return None if the context is full or a script stops."""
        with deadline(self.config.env.timeout, "observing"):
            observation = seen.add_to(await environment.observe())
        observed_at = runtime().now()
        rollout.episode.instruction = observation.instruction.encode(errors="replace").decode()

        shrinking = shrinking_for(observation, self._max_pixels, self._image_multiple)
        if shrinking is None:
            return await self._ask(rollout, observation, observed_at, seen)
        smaller = await runtime().on_disk(partial(shrinking.observation, observation))
        step = await self._ask(rollout, smaller, observed_at, seen)
        if step is None:
            return None
        # The prompt has the picture that was sampled from. The rest is stored as on the screen.
        assert observation.screenshot is not None
        screenshot = self._folder.name_image(observation.screenshot)
        await self._save(observation.screenshot, screenshot)
        with boundary("agent"):
            return replace(step, screenshot=screenshot, actions=shrinking.to_screen(step.actions))

    async def _ask(
        self, rollout: RolloutContext, observation: Observation, observed_at: float, seen: _Seen
    ) -> Step | None:
        """Show the agent an observation, sample its reply, and add that step to `seen`."""
        images = seen.images
        png = observation.screenshot
        screenshot = None
        if png is not None:
            screenshot = self._folder.name_image(png)
            images[screenshot.sha256] = encode_image(png)
        with boundary("agent"):
            prompt = self._agent.prompt(observation, screenshot, seen.steps)
        for dropped in images.keys() - {shown.sha256 for shown in images_in(prompt)}:
            del images[dropped]

        failure = None
        async with anyio.create_task_group() as storing:
            if png is not None:  # during the model call, so that the environment waits for no disk
                storing.start_soon(self._save, png, screenshot)
            try:
                step = await self._reply(rollout, prompt, observation, seen)
            except Fault as fault:
                failure = fault  # raised outside the group, where no disk error is wrapped with it
        if isinstance(failure, ContextFull) and seen.steps:
            return None
        if failure:  # if the first prompt is too long, the policy has done nothing to be scored
            raise failure
        if step is None:
            return None

        with boundary("agent"):
            actions = self._agent.parse(step.reply, observation)
            clamps = getattr(self._agent, "clamps", None)
            clamped = bool(clamps and clamps(step.reply, observation))
        step = replace(
            step, observed_at=observed_at, screenshot=screenshot, actions=actions, clamped=clamped
        )
        seen.steps.append(step)
        return step

    async def _reply(
        self, rollout: RolloutContext, prompt: list[Message], observation: Observation, seen: _Seen
    ) -> Step | None:
        if self._script:
            next_action = next(iter(seen.solution[len(seen.steps) :]), None)
            with deadline(self.config.env.timeout, "the solver"):
                reply = await self._script(observation, rollout.task, next_action)
            return None if reply is None else unsampled_step(prompt, reply)
        seed = rollout.seed_for(len(seen.steps))
        call = await rollout.session.sample(prompt, seen.images, seed, rollout.temperature)
        return call.to_step(prompt)

    async def _save(self, png: bytes, image: Image | None) -> None:
        with boundary("store"):
            await runtime().on_disk(partial(self._folder.save_image, png, image))

    async def _act(
        self, environment: Environment, actions: list[Action], seen: _Seen
    ) -> Ending | None:
        """Carry out the actions, up to one that ends the episode."""
        seen.shell_outputs.clear()
        for action in actions:
            if action.kind in _AGENT_ENDINGS:
                return _AGENT_ENDINGS[action.kind]
            with deadline(self.config.env.timeout, "acting"):
                if action.kind == "shell" and self._uses_shell:
                    shell = cast(Shell, environment)
                    seen.shell_outputs.append(await shell.run_shell(action.text or ""))
                elif await environment.act(action):
                    return "done"
            seen.follow_pointer(action)
        return None

    # The rest of `Player` is the provider's.

    @property
    def slots(self) -> LeasePool:
        return self.provider.slots

    def use_log(self, log: FilteringBoundLogger) -> None:
        self.provider.log = log
        for note in self.provider.table_notes:
            log.info("table", message=note)

    def tasks(self) -> list[Task]:
        return self.provider.tasks()

    def services(self) -> list[Child]:
        return self.provider.services()

    async def check(self) -> None:
        await self.provider.check()

    def quick_checks(self) -> list[Check]:
        return self.provider.quick_checks()

    def slow_checks(self) -> list[Check]:
        return self.provider.slow_checks()

    async def prepare(self) -> None:
        await self.provider.prepare()

    async def example_observation(self) -> Observation:
        return await self.provider.example_observation()
