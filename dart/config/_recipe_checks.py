"""Settings of rewards, the judge, the warm-up and the teacher that cannot work."""

from collections.abc import Iterator
from pathlib import Path

from dart.config._code import names_code
from dart.config._fields import value_of
from dart.config._problems import Conflict
from dart.config._schema import Config
from dart.config._scoring import JudgeConfig
from dart.config._teaching import SOLUTIONS, TeacherConfig, WarmupConfig

_FUNCTIONS = (
    "policy.builder",
    "reward.episode",
    "reward.group",
    "warmup.generator",
    "warmup.solver",
)
_BUILT_IN_SOLVER = ("warmup.solver", SOLUTIONS)
_SET_FOR_THE_JUDGE = ("model", "messages", "max_tokens", "n", "stream")


def recipe_conflicts(config: Config) -> Iterator[Conflict]:
    """Each conflict's keys, and what is wrong with the first of them."""
    for key in _FUNCTIONS:
        reference = value_of(config, key)
        if reference and not names_code(reference) and (key, reference) != _BUILT_IN_SOLVER:
            yield (key,), 'must look like "package.module:function". Correct it.'
    for section in ("warmup", "teacher"):
        if getattr(config, section) and not config.train:
            yield (section,), "is set, and without [train] nothing is trained. Add [train]."
    if config.judge:
        yield from _judge(config, config.judge)
    if config.warmup:
        yield from _warmup(config, config.warmup)
    if config.teacher:
        yield from _teacher(config, config.teacher)


def _teacher(config: Config, teacher: TeacherConfig) -> Iterator[Conflict]:
    if not (teacher.weight or teacher.reward_weight):
        yield (
            ("teacher.weight", "teacher.reward_weight"),
            "and reward_weight are both 0. Raise one.",
        )
    if config.data.pool and not teacher.reward_weight:
        yield (
            ("data.pool", "teacher.reward_weight"),
            "teaches only through rewards, and teacher.reward_weight is 0. Turn the pool off.",
        )
    if not teacher.urls and teacher.model.startswith("/") and not Path(teacher.model).is_dir():
        yield ("teacher.model",), f"names the folder {teacher.model}, which does not exist."


def _judge(config: Config, judge: JudgeConfig) -> Iterator[Conflict]:
    keys = ("judge.rubric", "judge.rubric_file")
    if judge.rubric and judge.rubric_file:
        yield keys, "and judge.rubric_file are both set. Keep one."
    elif not (judge.rubric.strip() or judge.rubric_file):
        yield keys, 'is missing. Add rubric = "..." under [judge], and say what to reward.'
    if not (judge.weight or judge.score_weight or config.reward.episode or config.reward.group):
        yield ("judge.weight", "judge.score_weight"), "and score_weight are both 0. Raise one."
    for name in _SET_FOR_THE_JUDGE:
        if name in judge.options:
            yield ("judge.options",), f"has {name}, which dart sets. Remove it."


def _warmup(config: Config, warmup: WarmupConfig) -> Iterator[Conflict]:
    if not (warmup.data or warmup.generator or warmup.solver):
        yield (
            ("warmup.data", "warmup.generator", "warmup.solver"),
            'is missing. Add data = ["demonstrations.jsonl"] under [warmup].',
        )
    if config.run.dir in warmup.data:
        yield ("warmup.data",), "names this run, which has played nothing yet. Remove it."
    if warmup.solver and config.uses_gateway:
        yield (
            ("warmup.solver", "agent.kind", "env.kind"),
            "needs an environment of dart's. Give your demonstrations with warmup.generator.",
        )
