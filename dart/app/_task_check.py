"""`dart doctor --tasks`: whether each task starts, repeats, and rewards only what it should."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskStatus

from dart._support.rewards import read_score
from dart._support.services import running
from dart.actors import Fault, deadline, describe
from dart.envs import Environment, EnvProvider
from dart.envs._gui.screens import Screen
from dart.envs._solutions import aimed, solution_of
from dart.records import Ending, Observation, Task
from dart.rollout import EnvPlayer, Player

Tell = Callable[[str, bool], None]
"""Hears one task's line, and whether the task passed."""

_MOST_LISTED = 50


async def check_tasks(player: Player, tasks: Sequence[Task], seeds: int, tell: Tell) -> str:
    """Try every task, and raise a fault that lists those which fail."""
    if not isinstance(player, EnvPlayer):
        raise Fault("--tasks needs an environment of dart's. Try your own agent with `dart try`.")
    provider = player.provider
    playable = [task for task in tasks if not task.unsupported]
    problems: dict[str, str] = {}
    solved: set[str] = set()
    done = 0

    async def check(task: Task, *, task_status: TaskStatus[None]) -> None:
        nonlocal done
        async with provider.slots.lease():
            task_status.started()
            for seed in range(seeds if task.varies else 1):
                try:
                    if await _check_seed(provider, task, seed):
                        solved.add(task.id)
                except Exception as exception:  # noqa: BLE001 - it is the finding
                    problems[task.id] = f"with seed {seed}, {describe(exception)['message']}"
                    break
        done += 1
        passed = "passed" if task.id in solved else "passed, and has no solution to try"
        verdict = problems.get(task.id, passed)
        tell(f"[{done}/{len(playable)}] {task.id}: {verdict}", task.id not in problems)

    async with running(player.services()), anyio.create_task_group() as checks:
        for task in playable:
            await checks.start(check, task)
    if problems:
        listed = [f"{name}: {why.splitlines()[0]}" for name, why in sorted(problems.items())]
        count = f"{len(problems)} of {len(playable)} tasks failed. Mend them, or leave them out."
        raise Fault("\n".join([count, *listed[:_MOST_LISTED]]))
    return f"all {len(playable)} passed, and {len(solved)} of them have a solution"


async def _check_seed(provider: EnvProvider, task: Task, seed: int) -> bool:
    """Open the task twice: to do nothing, and to solve it. Tell whether it has a solution."""
    success_at = provider.config.rollout.success_at
    async with _opened(provider, task, seed) as environment:
        first = await environment.observe()
        if (reward := await _score(environment, "finished")) >= success_at:
            raise Fault(f"doing nothing earns {reward:g}, which is a success")
    async with _opened(provider, task, seed) as environment:
        second = await environment.observe()
        if difference := await anyio.to_thread.run_sync(_difference, first, second, task):
            raise Fault(f"two starts differ in their {difference}")
        if not solution_of(environment):
            return False
        if (reward := await _solve(provider, environment, second)) < success_at:
            raise Fault(f"its solution earns {reward:g}, and a success is {success_at:g}")
    return True


@asynccontextmanager
async def _opened(provider: EnvProvider, task: Task, seed: int) -> AsyncIterator[Environment]:
    with deadline(provider.start_timeout + provider.config.env.timeout, "the episode"):
        async with provider.open(task, seed) as environment:
            yield environment


async def _solve(provider: EnvProvider, environment: Environment, seen: Observation) -> float:
    solution = solution_of(environment)
    limit = provider.config.rollout.max_steps
    if len(solution) > limit:
        raise Fault(f"its solution takes {len(solution)} steps, and rollout.max_steps is {limit}")
    for number, action in enumerate(solution):
        if number:
            seen = await environment.observe()
        if await environment.act(aimed(action, seen)):
            return await _score(environment, "done")
    return await _score(environment, "finished")


async def _score(environment: Environment, ending: Ending) -> float:
    return read_score(await environment.score(ending)).reward


def _difference(first: Observation, second: Observation, task: Task) -> str:
    """Name what differs. Only a task that is drawn from its seed has to repeat its pixels."""
    for part in ("instruction", "text", "elements"):
        if getattr(first, part) != getattr(second, part):
            return part
    if not (task.varies and first.screenshot and second.screenshot):
        return ""
    return "" if Screen(first.screenshot).looks_like(Screen(second.screenshot)) else "screenshot"
