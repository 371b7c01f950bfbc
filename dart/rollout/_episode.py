"""One attempt at one episode."""

import math
import numbers
from contextlib import AsyncExitStack
from functools import partial

import anyio

from dart._tokens import PackedIds
from dart._world import world
from dart.actors import Fault, boundary, deadline, describe
from dart.agents import Agent, images_in
from dart.config import Config
from dart.envs import Environment, EnvProvider
from dart.policy import ContextFull, Policy, Session, Weights, encode_image
from dart.records import Action, Ending, Episode, Image, Step, Task
from dart.rollout._plan import derive_seed
from dart.store import RunFolder

_AGENT_ENDINGS: dict[str, Ending] = {"finished": "finished", "call_user": "gave_up"}


class Runner:
    def __init__(self, config: Config, provider: EnvProvider, policy: Policy, agent: Agent) -> None:
        self._config = config
        self._provider = provider
        self._policy = policy
        self._agent = agent
        self._folder = RunFolder(config.run.dir)

    async def play(
        self, episode: Episode, task: Task, pinned: Weights | None, max_steps: int
    ) -> None:
        """Fill in `episode`. It has exactly one outcome when this returns or is cancelled."""
        try:
            async with AsyncExitStack() as stack:
                session = await stack.enter_async_context(self._policy.session(pinned))
                # The environment may open cancel scopes, so this one has to enclose them.
                starting = stack.enter_context(anyio.move_on_after(self._provider.start_timeout))
                environment = await stack.enter_async_context(
                    self._provider.open(task, episode.seed)
                )
                starting.deadline = math.inf
                episode.marks |= getattr(environment, "marks", {}) | {"opened": world().now()}
                ending = await self._take_steps(episode, environment, session, max_steps)
                episode.marks["scoring"] = world().now()
                with deadline(self._config.env.timeout, "scoring"):
                    reward = _require_number(await environment.score(ending))
                episode.marks["scored"] = world().now()
                episode.outcome, episode.ending, episode.reward = "scored", ending, reward
                starting.deadline = anyio.current_time() + self._config.env.timeout
            if starting.cancelled_caught:
                raise Fault(f"starting took more than {self._provider.start_timeout:g} s")
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as exception:
            # asyncio code can raise a cancellation of its own, which is just another error.
            stopping = anyio.current_effective_deadline() == -math.inf
            if stopping and not isinstance(exception, Exception):
                raise
            # Failing to close the environment does not undo a score.
            if episode.outcome == "running":
                episode.outcome, episode.fault = "fault", describe(exception, "environment")
        finally:
            episode.ended_at = world().now()
            if episode.outcome == "running":
                episode.outcome = "cancelled"

    async def _take_steps(
        self, episode: Episode, environment: Environment, session: Session, max_steps: int
    ) -> Ending:
        images = dict[str, bytes]()
        upstream = self._config.osworld.upstream_rules  # its last step gives up without a reply
        for _ in range(max(max_steps - upstream, 1)):
            if (step := await self._take_step(episode, environment, session, images)) is None:
                return "context_full"
            episode.steps.append(step)
            if upstream and self._agent.is_garbled(step.reply):
                return "garbled"
            if ending := await self._act(environment, step.actions):
                return ending
        return "max_steps"

    async def _take_step(
        self, episode: Episode, environment: Environment, session: Session, images: dict[str, bytes]
    ) -> Step | None:
        """None if the context is full. `images` keeps the encoded ones that the prompt shows."""
        config, number = self._config, len(episode.steps)
        with deadline(config.env.timeout, "observing"):
            observation = await environment.observe()
        observed_at, png, screenshot = world().now(), observation.screenshot, None
        episode.instruction = observation.instruction.encode(errors="replace").decode()
        if png is not None:
            screenshot = self._folder.name_image(png)
            images[screenshot.sha256] = encode_image(png)
        with boundary("agent"):
            prompt = self._agent.prompt(observation, screenshot, episode.steps)
        for dropped in images.keys() - {shown.sha256 for shown in images_in(prompt)}:
            del images[dropped]
        seed = derive_seed("step", config.run.seed, episode.seed, episode.member, number)
        temperature = (config.eval if episode.split == "eval" else config.policy).temperature
        async with anyio.create_task_group() as storing:
            if png is not None:  # during the model call, so that the environment waits for no disk
                storing.start_soon(self._save, png, screenshot)
            try:
                call = await session.sample(prompt, images, seed, temperature)
            except ContextFull:
                if not episode.steps:
                    raise  # the policy has done nothing that could be scored
                return None
        with boundary("agent"):
            actions = self._agent.parse(call.sample.text, observation)
        return Step(
            reply=call.sample.text,
            policy_version=call.version,
            token_ids=call.sample.token_ids,
            logprobs=call.sample.logprobs,
            prompt_token_ids=PackedIds(call.sample.prompt_token_ids),
            finish_reason=call.sample.finish_reason,
            started_at=call.started_at,
            ended_at=call.ended_at,
            observed_at=observed_at,
            server=call.server,
            prompt=prompt,
            screenshot=screenshot,
            actions=actions,
        )

    async def _save(self, png: bytes, image: Image | None) -> None:
        with boundary("store"):
            await world().on_disk(partial(self._folder.save_image, png, image))

    async def _act(self, environment: Environment, actions: list[Action]) -> Ending | None:
        for action in actions:
            if action.kind in _AGENT_ENDINGS:
                return _AGENT_ENDINGS[action.kind]
            with deadline(self._config.env.timeout, "acting"):
                if await environment.act(action):
                    return "done"
        return None


def _require_number(reward: object) -> float:
    if isinstance(reward, numbers.Real) and math.isfinite(reward):
        return float(reward)
    raise Fault(f"the reward is {reward!r}, which is not a finite number", retryable=False)
