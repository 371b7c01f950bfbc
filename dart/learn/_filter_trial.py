"""Tries `data.filter` on made-up groups, for `dart doctor`."""

from collections.abc import Sequence

from dart.config import Config
from dart.learn._group_filter import Filters
from dart.records import Episode, Message, Step, Task


def try_filter(config: Config, tasks: Sequence[Task]) -> str:
    """Ask the filters about groups that fail, succeed and do both, and say what they kept."""
    size = config.rollout.group_size
    rewards_of_groups = [
        [0.0] * size,
        [1.0] * size,
        [float(member % 2) for member in range(size)],
        [0.25, 1.0][:size],  # faults or data.dynamic_rollouts can leave only two
    ]
    filters = Filters(config)
    states = [
        filters.judge([_episode(tasks[0], *member) for member in enumerate(rewards)])
        for rewards in rewards_of_groups
    ]
    return f"kept {states.count('ready')} of {len(states)} made-up groups"


def _episode(task: Task, member: int, reward: float) -> Episode:
    instruction = "Do the task."
    step = Step(
        reply="done",
        policy_version=0,
        token_ids=[3, 4],
        logprobs=[-0.5, -0.1],
        prompt_token_ids=[1, 2],
        finish_reason="stop",
        started_at=0,
        ended_at=1,
        prompt=[Message("user", (instruction,))],
    )
    return Episode(
        id=f"made-up-{member}",
        task_id=task.id,
        split="train",
        group_id="made-up",
        member=member,
        seed=0,
        started_at=0,
        ended_at=3,
        instruction=instruction,
        outcome="scored",
        ending="done" if reward else "max_steps",
        reward=reward,
        steps=[step] * (1 + member % 3),
    )
