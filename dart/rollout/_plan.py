"""Which groups an evaluation consists of. They follow from the config, so a resume agrees."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import msgspec

from dart._support.seeds import derive_seed
from dart.config import Config, agent_conditions
from dart.records import Group, Task

_EVALUATION_EPISODES = 60


def eval_fingerprint(config: Config, tasks: Sequence[Task]) -> str:
    """Names everything but the weights that an evaluation's result depends on."""
    conditions = [
        sorted(((task.id, task.data) for task in tasks), key=lambda pair: pair[0]),
        config.env.options,
        agent_conditions(msgspec.structs.replace(config.agent, timeout=1)),
        config.uses_screenshots,
        config.osworld.upstream_rules,
        config.policy.max_pixels,
        config.policy.processor,
        evaluation_size(config, tasks),
        config.eval.repeats,
        float(config.eval.temperature),
        config.policy.max_tokens,
        config.rollout.max_steps,
        *config.origin.code,
    ]
    if config.policy.family:  # only when set, so that older runs keep their evaluations
        conditions.append(config.policy.family)
    text = msgspec.json.encode(conditions, enc_hook=lambda other: type(other).__name__)
    return hashlib.sha256(text).hexdigest()[:12]


def evaluation_size(config: Config, tasks: Sequence[Task]) -> int:
    """Before repeats. By default, an evaluation on its own plays every task equally often."""
    if config.eval.episodes is not None:
        return config.eval.episodes
    if config.train:
        return _EVALUATION_EPISODES
    rounds = -(-_EVALUATION_EPISODES // len(tasks)) if all(task.varies for task in tasks) else 1
    return rounds * len(tasks)


def evaluation_groups(config: Config, tasks: Sequence[Task], version: int) -> list[Group]:
    """One for each instance. Their seeds are odd, so held out, and the same in every run."""
    # Lists are often sorted by domain, and the evaluation may be shorter than the list.
    mixed = sorted(tasks, key=lambda task: derive_seed("eval order", task.id))
    draws = Counter(
        index if mixed[index % len(mixed)].varies else index % len(mixed)
        for index in range(evaluation_size(config, tasks))
    )
    exam = eval_fingerprint(config, tasks)
    return [
        Group(
            id=f"eval-{version}-{index}-{exam}",
            split="eval",
            task_id=mixed[index % len(mixed)].id,
            seed=derive_seed("eval", index) | 1,
            size=times * config.eval.repeats,
            eval_version=version,
            exam=exam,
        )
        for index, times in draws.items()
    ]
