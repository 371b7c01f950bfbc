"""Has `warmup.solver` play episodes in the model's place, as demonstrations."""

import inspect
import reprlib
from collections.abc import Sequence

import anyio
from anyio.abc import TaskStatus

from dart._support.blame import PluginError, raised_by, wrong_result
from dart._support.images import png_size
from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Fault, RemoteError
from dart.agents import create_agent
from dart.agents._resizing import scaled
from dart.algorithm._task_choice import pass_order
from dart.config import Config, WarmupConfig, load_code
from dart.config._teaching import SOLUTIONS
from dart.envs._solutions import aimed
from dart.policy import Policy
from dart.records import Action, Episode, Observation, Task
from dart.rollout._env_player import EnvPlayer, Script
from dart.rollout._episode import Runner
from dart.rollout._player import Player

_KEY = "warmup.solver"


async def play_solver(
    player: Player, policy: Policy, tasks: Sequence[Task], warmup: WarmupConfig | None = None
) -> list[Episode]:
    """Play the episodes of `warmup`, by default the config's, and give them in a fixed order.

    They are not stored, since no model played them.
    """
    config = player.config
    warmup = warmup or config.warmup
    assert isinstance(player, EnvPlayer) and warmup is not None
    script = _follow_solutions(config) if warmup.solver == SOLUTIONS else _load_solver(config)
    runner = Runner(player.scripted(script), policy)
    order = pass_order(tasks, config.run.seed, 0)
    played: dict[int, Episode] = {}

    async def play(number: int, *, task_status: TaskStatus[None]) -> None:
        async with player.slots.lease():
            task_status.started()
            played[number] = await _play_one(runner, config, order[number % len(order)], number)

    async with anyio.create_task_group() as episodes:
        for number in range(warmup.solver_episodes):
            await episodes.start(play, number)
    return [played[number] for number in sorted(played)]


async def _play_one(runner: Runner, config: Config, task: Task, number: int) -> Episode:
    for attempt in range(config.rollout.max_attempts):
        await anyio.sleep(2**attempt - 1)
        episode = Episode(
            id=runtime().new_id(),
            task_id=task.id,
            split="train",
            group_id="",
            member=0,
            seed=derive_seed("solver", config.run.seed, number) & ~1,  # odd seeds are held out
            started_at=runtime().now(),
        )
        await runner.play(episode, task, None, config.rollout.max_steps)
        if episode.fault is None:
            return episode
        if episode.fault["type"] == PluginError.__name__:
            raise PluginError(episode.fault["message"])
    assert episode.fault is not None
    raise Fault(f"the solver's episode of {task.id} kept faulting") from RemoteError(episode.fault)


def _follow_solutions(config: Config) -> Script:
    """Write each action of a solution in the agent's format, and then say that the task is done."""
    kind = config.agent.kind
    reply_for = getattr(create_agent(config), "reply_for", None)
    if reply_for is None:
        raise PluginError(f"{kind} has no method reply_for, which solutions need. Add it.")

    async def script(observation: Observation, task: Task, action: Action | None) -> str | None:
        wanted = aimed(_as_seen(action, observation), observation) if action else Action("finished")
        reply: str | None = reply_for(wanted, observation)
        if action and reply is None:
            raise PluginError(
                f"{kind} cannot write the {action.kind} action in the solution of {task.id}. "
                "Choose another agent.kind, or leave that task out."
            )
        return reply

    return script


def _as_seen(action: Action, observation: Observation) -> Action:
    """Move a point of the real screen into a screenshot that has been shrunk."""
    screen = observation.screen_size
    seen = png_size(observation.screenshot or b"")
    if not (screen and seen):
        return action
    return scaled(action, screen, seen)


def _load_solver(config: Config) -> Script:
    solver = load_code(config, _KEY)
    takes_task = "task" in inspect.signature(solver).parameters

    async def script(observation: Observation, task: Task, _: Action | None) -> str:
        try:
            reply = solver(observation, task=task) if takes_task else solver(observation)
            if inspect.isawaitable(reply):
                reply = await reply
        except (Exception, SystemExit) as exception:
            raise raised_by(_KEY, solver, exception) from exception
        if not isinstance(reply, str):
            raise wrong_result(_KEY, solver, reprlib.repr(reply), "the reply's text")
        return reply

    return script
