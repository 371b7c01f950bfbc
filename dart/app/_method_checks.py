"""`dart doctor`'s checks of a user's parts of the method, which need no model or environment."""

from collections.abc import Sequence

from dart.config import Config, names_code
from dart.envs import Check
from dart.learn import require_a_reader, try_filter, try_learner_plugins
from dart.records import Task
from dart.rollout import try_sampler
from dart.tasks import split_tasks


def method_checks(config: Config, tasks: Sequence[Task]) -> list[Check]:
    """Checks for the parts that are the user's own. Without tasks there is none."""

    async def sampler() -> str:
        require_a_reader(config)
        return try_sampler(config, split_tasks(config, tasks).train)

    async def group_filter() -> str:
        require_a_reader(config)
        return try_filter(config, split_tasks(config, tasks).train)

    async def learner() -> str:
        return await try_learner_plugins(config, split_tasks(config, tasks).train)

    checks = []
    if tasks and names_code(config.data.sampler):
        checks.append(Check("sampler", sampler))
    if tasks and config.data.filter:
        checks.append(Check("filter", group_filter))
    if tasks and config.train and (config.policy.family or not config.train.is_built_in):
        checks.append(Check("plug-ins", learner))
    return checks
