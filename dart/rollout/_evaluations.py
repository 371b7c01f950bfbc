"""Which groups an evaluation consists of. They follow from the config, so a resume agrees."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from dart._support.seeds import derive_seed
from dart.config import Config, agent_conditions
from dart.config._fingerprint import added_conditions, scoring_conditions
from dart.records import Group, Task

_EVALUATION_EPISODES = 60


def eval_fingerprint(
    config: Config, tasks: Sequence[Task], baseline: Mapping[str, str] = {}
) -> str:
    """Names everything but the weights that an evaluation's result depends on.

    `baseline` is the run's `eval_baseline`, which lets an older run keep its evaluations.
    """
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
    if config.policy.template:
        conditions.append(sorted(config.policy.template.items()))
    if added := added_conditions(config, baseline):
        conditions.append(added)
    if scoring := scoring_conditions(config):
        conditions.append(scoring)
    text = msgspec.json.encode(conditions, enc_hook=lambda other: type(other).__name__)
    return hashlib.sha256(text).hexdigest()[:12]


def evaluation_size(config: Config, tasks: Sequence[Task]) -> int:
    """The number of episodes before repeats. `dart eval` plays every task equally often."""
    if config.eval.episodes is not None:
        return config.eval.episodes
    if config.train:
        return _EVALUATION_EPISODES
    if not all(task.varies for task in tasks):
        return len(tasks)
    return math.ceil(_EVALUATION_EPISODES / len(tasks)) * len(tasks)


def evaluation_groups(
    config: Config, tasks: Sequence[Task], version: int, baseline: Mapping[str, str] = {}
) -> list[Group]:
    """One group for each instance. Their seeds are odd, so held out, and the same in every run."""
    # Lists are often sorted by domain, and the evaluation may be shorter than the list.
    mixed = sorted(tasks, key=lambda task: derive_seed("eval order", task.id))
    draws = Counter[int]()
    for draw in range(evaluation_size(config, tasks)):
        position = draw % len(mixed)
        # A task that does not vary has one instance, which each further draw repeats.
        instance = draw if mixed[position].varies else position
        draws[instance] += 1
    fingerprint = eval_fingerprint(config, tasks, baseline)
    return [
        Group(
            id=f"eval-{version}-{instance}-{fingerprint}",
            split="eval",
            task_id=mixed[instance % len(mixed)].id,
            seed=derive_seed("eval", instance) | 1,
            size=times * config.eval.repeats,
            eval_version=version,
            exam=fingerprint,
        )
        for instance, times in draws.items()
    ]
