"""Has `warmup.solver` play episodes in the model's place, as demonstrations."""

import inspect
import reprlib
from collections.abc import Sequence

import anyio
from anyio.abc import TaskStatus

from dart._support.blame import PluginError, raised_by, wrong_result
from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Fault, RemoteError
from dart.algorithm._task_choice import pass_order
from dart.config import Config, load_code
from dart.policy import Policy
from dart.records import Episode, Observation, Task
from dart.rollout._env_player import EnvPlayer, Script
from dart.rollout._episode import Runner
from dart.rollout._player import Player

_KEY = "warmup.solver"


async def play_solver(
    player: Player, policy: Policy, tasks: Sequence[Task], count: int | None = None
) -> list[Episode]:
    """Play `count` episodes, by default `warmup.solver_episodes`, and give them in a fixed order.

    They are not stored, since no model played them.
    """
    config = player.config
    assert isinstance(player, EnvPlayer) and config.warmup is not None
    runner = Runner(player.scripted(_load_solver(config)), policy)
    order = pass_order(tasks, config.run.seed, 0)
    played: dict[int, Episode] = {}

    async def play(number: int, *, task_status: TaskStatus[None]) -> None:
        async with player.slots.lease():
            task_status.started()
            played[number] = await _play_one(runner, config, order[number % len(order)], number)

    async with anyio.create_task_group() as episodes:
        for number in range(count or config.warmup.solver_episodes):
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


def _load_solver(config: Config) -> Script:
    solver = load_code(config, _KEY)
    takes_task = "task" in inspect.signature(solver).parameters

    async def script(observation: Observation, task: Task) -> str:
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
