"""Plays an episode in an environment: observe, ask the model, act."""

import math
from contextlib import AsyncExitStack
from functools import partial

import anyio

from dart._support.runtime import runtime
from dart.actors import Fault, boundary, deadline
from dart.agents import Agent, RolloutContext, images_in, require_number
from dart.config import Config
from dart.envs import Environment, EnvProvider
from dart.policy import ContextFull, encode_image
from dart.records import Action, Ending, Image, Step
from dart.store import RunFolder

_AGENT_ENDINGS: dict[str, Ending] = {"finished": "finished", "call_user": "gave_up"}


class EnvPlayer:
    boundary = "environment"

    def __init__(self, config: Config, provider: EnvProvider, agent: Agent) -> None:
        self._config = config
        self._provider = provider
        self._agent = agent
        self._folder = RunFolder(config.run.dir)

    async def play(self, rollout: RolloutContext) -> None:
        provider, timeout = self._provider, self._config.env.timeout
        async with AsyncExitStack() as stack:
            # The environment may open cancel scopes, so this one has to enclose them.
            starting = stack.enter_context(anyio.move_on_after(provider.start_timeout))
            opening = provider.open(rollout.task, rollout.episode.seed)
            environment = await stack.enter_async_context(opening)
            starting.deadline = math.inf
            rollout.episode.marks |= getattr(environment, "marks", {})
            rollout.mark("opened")
            ending = await self._take_steps(rollout, environment)
            rollout.mark("scoring")
            with deadline(timeout, "scoring"):
                rollout.score(ending, require_number(await environment.score(ending)))
            starting.deadline = anyio.current_time() + timeout
        if starting.cancelled_caught:
            raise Fault(f"starting took more than {provider.start_timeout:g} s")

    async def _take_steps(self, rollout: RolloutContext, environment: Environment) -> Ending:
        images = dict[str, bytes]()
        upstream = self._config.osworld.upstream_rules  # its last step gives up without a reply
        # Under its rules, a reply that makes DART-GUI's parser raise ends the episode.
        is_garbled = getattr(self._agent, "is_garbled", None) if upstream else None
        for _ in range(max(rollout.max_steps - upstream, 1)):
            if (step := await self._take_step(rollout, environment, images)) is None:
                return "context_full"
            rollout.add(step)
            if is_garbled and is_garbled(step.reply):
                return "garbled"
            if ending := await self._act(environment, step.actions):
                return ending
        return "max_steps"

    async def _take_step(
        self, rollout: RolloutContext, environment: Environment, images: dict[str, bytes]
    ) -> Step | None:
        """None if the context is full. `images` keeps the encoded ones that the prompt shows."""
        episode = rollout.episode
        with deadline(self._config.env.timeout, "observing"):
            observation = await environment.observe()
        observed_at, png, screenshot = runtime().now(), observation.screenshot, None
        episode.instruction = observation.instruction.encode(errors="replace").decode()
        if png is not None:
            screenshot = self._folder.name_image(png)
            images[screenshot.sha256] = encode_image(png)
        with boundary("agent"):
            prompt = self._agent.prompt(observation, screenshot, episode.steps)
        for dropped in images.keys() - {shown.sha256 for shown in images_in(prompt)}:
            del images[dropped]
        seed, failure = rollout.seed_for(len(episode.steps)), None
        async with anyio.create_task_group() as storing:
            if png is not None:  # during the model call, so that the environment waits for no disk
                storing.start_soon(self._save, png, screenshot)
            try:
                call = await rollout.session.sample(prompt, images, seed, rollout.temperature)
            except Fault as fault:
                failure = fault  # raised outside the group, where no disk error is wrapped with it
        if isinstance(failure, ContextFull) and episode.steps:
            return None
        if failure:  # if the first prompt is too long, the policy has done nothing to be scored
            raise failure
        with boundary("agent"):
            actions = self._agent.parse(call.completion.text, observation)
        return call.to_step(prompt, observed_at=observed_at, screenshot=screenshot, actions=actions)

    async def _save(self, png: bytes, image: Image | None) -> None:
        with boundary("store"):
            await runtime().on_disk(partial(self._folder.save_image, png, image))

    async def _act(self, environment: Environment, actions: list[Action]) -> Ending | None:
        for action in actions:
            if action.kind in _AGENT_ENDINGS:
                return _AGENT_ENDINGS[action.kind]
            with deadline(self._config.env.timeout, "acting"):
                if await environment.act(action):
                    return "done"
        return None
