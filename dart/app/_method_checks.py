"""`dart doctor`'s checks of a user's parts of the method, which need no model or environment."""

from collections.abc import Sequence

import structlog

from dart.algorithm._reward_function import load_reward_functions
from dart.config import Config, names_code
from dart.envs import Check
from dart.learn import require_a_reader, try_filter, try_learner_plugins
from dart.records import Task
from dart.rollout import Judge, try_sampler
from dart.tasks import split_tasks


def method_checks(config: Config, tasks: Sequence[Task]) -> list[Check]:
    """Checks for the parts that are the user's own. Those of training need tasks."""

    async def sampler() -> str:
        require_a_reader(config)
        return try_sampler(config, split_tasks(config, tasks).train)

    async def group_filter() -> str:
        require_a_reader(config)
        return try_filter(config, split_tasks(config, tasks).train)

    async def learner() -> str:
        return await try_learner_plugins(config, split_tasks(config, tasks).train)

    async def rewards() -> str:
        names = [getattr(config.reward, name) for name in load_reward_functions(config)]
        return f"loaded {' and '.join(names)}, with parameters that fit"

    async def judge() -> str:
        assert config.judge is not None
        verdict = await _judge(config).try_verdict()
        return f"{config.judge.model} gave a made-up episode {verdict.score:g} out of 1"

    checks = []
    if config.reward.episode or config.reward.group:
        checks.append(Check("rewards", rewards))
    if config.judge:
        checks.append(Check("judge", judge))
    if tasks and names_code(config.data.sampler):
        checks.append(Check("sampler", sampler))
    if tasks and config.data.filter:
        checks.append(Check("filter", group_filter))
    if tasks and config.train and (config.policy.family or not config.train.is_built_in):
        checks.append(Check("plug-ins", learner))
    return checks


async def require_scoring(config: Config) -> None:
    """Refuse a reward function or a judge that cannot work, before anything is started."""
    load_reward_functions(config)
    if config.judge:
        await _judge(config).check()


def _judge(config: Config) -> Judge:
    return Judge(config, structlog.wrap_logger(structlog.ReturnLogger()))
