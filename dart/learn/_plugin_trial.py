"""Tries a user's filter, advantage, loss and model family on made-up groups, for `dart doctor`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from dart.actors import open_worker
from dart.config import Config, names_code
from dart.learn._group_filter import Filters
from dart.learn._prefetch import to_trajectory
from dart.learn._process import load_request
from dart.learn._requests import CheckPlugins
from dart.records import Action, Episode, Message, Step, Task

_TIMEOUT = 600
_INSTRUCTION = "Do the task."


def try_filter(config: Config, tasks: Sequence[Task]) -> str:
    """Ask the filters about the made-up groups, and say what they kept."""
    filters = Filters(config)
    states = [filters.judge(group) for group in made_up_groups(config.rollout.group_size, tasks[0])]
    return f"kept {states.count('ready')} of {len(states)} made-up groups"


async def try_learner_plugins(config: Config, tasks: Sequence[Task]) -> str:
    """Try the advantage, the loss and the model family, in a process that may import torch."""
    settings = config.train
    assert settings is not None
    groups = [
        [to_trajectory(episode, with_episode=True) for episode in group]
        for group in made_up_groups(config.rollout.group_size, tasks[0])
    ]
    with tempfile.TemporaryDirectory(prefix="dart-") as scratch:
        request = CheckPlugins(load_request(config, settings, Path(scratch)), groups)
        async with open_worker("learner", "dart.learn", log=Path(scratch, "log")) as worker:
            await worker.call(request, bool, timeout=_TIMEOUT)
    names = filter(names_code, (settings.advantage, settings.loss, config.policy.family))
    return f"tried {' and '.join(names)} on made-up input"


def made_up_groups(size: int, task: Task) -> list[list[Episode]]:
    """Groups that do both, fail and succeed, with every field that a played episode has."""
    rewards_of_groups = [
        [float(member % 2) for member in range(size)],
        [0.0] * size,
        [1.0] * size,
        [0.25, 1.0][:size],  # faults or data.dynamic_rollouts can leave only two
    ]
    return [
        [_episode(task, member, reward) for member, reward in enumerate(rewards)]
        for rewards in rewards_of_groups
    ]


def _episode(task: Task, member: int, reward: float) -> Episode:
    """Episodes and replies differ in length, so that a result of the wrong shape shows."""
    steps = [_step(number) for number in range(1 + member % 3)]
    return Episode(
        id=f"made-up-{member}",
        task_id=task.id,
        split="train",
        group_id="made-up",
        member=member,
        seed=0,
        started_at=0,
        ended_at=len(steps),
        marks={"opened": 0, "scoring": len(steps), "scored": len(steps)},
        instruction=_INSTRUCTION,
        outcome="scored",
        ending="done" if reward else "max_steps",
        reward=reward,
        steps=steps,
    )


def _step(number: int) -> Step:
    tokens = number + 2
    return Step(
        reply="type done",
        policy_version=0,
        token_ids=[3] * tokens,
        logprobs=[-0.5] * tokens,
        prompt_token_ids=[1, 2],
        finish_reason="stop",
        started_at=number,
        ended_at=number + 1,
        prompt=[Message("user", (_INSTRUCTION,))],
        actions=[Action("type", text="done")],
    )
