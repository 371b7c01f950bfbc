"""What each setting needs in order to have an effect, and the warnings where it has none."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dart.config._fields import FIELDS, default_of
from dart.config._kinds import Role, declared, is_built_in, is_chat, kind_of
from dart.config._schema import Config

Condition = Callable[[Config], str]
"""Says why a setting has no effect in this config, or gives empty text if it has one."""


def _only(holds: Callable[[Config], object], otherwise: str) -> Condition:
    return lambda config: "" if holds(config) else otherwise


def _declared(role: Role, *, is_general: bool = False) -> Condition:
    """For a setting that counts only if `Needs.reads` has it.

    A plug-in with no `reads` is trusted with the general settings, which are meant for it too.
    """

    def condition(config: Config) -> str:
        if config.uses_gateway:
            return "your own agent plays by itself, with no environment of dart's"
        kind = kind_of(config, role)
        if is_built_in(config, role):
            return f"{role}.kind is {kind}"
        if is_general and declared(config, role).reads is None:
            return ""
        return f"{kind} does not declare that in Needs.reads"

    return condition


def _unless(holds: Callable[[Config], object], condition: Condition) -> Condition:
    return lambda config: "" if holds(config) else condition(config)


def _may_show_images(config: Config) -> bool:
    # The user's own agent or environment can give images without saying so.
    return config.uses_screenshots or config.uses_gateway or not is_built_in(config, "env")


_ENV = _declared("env")
_ANY_ENV = _declared("env", is_general=True)
_AGENT = _declared("agent")
_ANY_AGENT = _declared("agent", is_general=True)
_OWN_AGENT = _only(lambda c: c.uses_gateway, "the agent plays in an environment of dart's")
_BY_KIND = {_ENV, _ANY_ENV, _AGENT, _ANY_AGENT, _OWN_AGENT}
_NO_CHAT = _only(lambda c: not is_chat(c), "a chat is one reply, with no tools")
_OWN_REWARD = _only(lambda c: c.agent.reward, "agent.reward is not set")
_IMAGES = _only(_may_show_images, "the model is shown no screenshot")
_REMOTE = _only(lambda c: c.policy.urls, "policy.urls is not set")
_FLEET = _only(lambda c: c.policy.gpus, "dart starts no vLLM without policy.gpus")
_EMBEDDED = _only(lambda c: not (c.policy.urls or c.policy.gpus), "the embedded server is not used")
_TORCH = _only(lambda c: c.loads_model, "neither the learner nor the embedded server runs")
_OWN_MODEL = _only(lambda c: c.train or not c.policy.urls, "dart cannot set up policy.urls")
_TRAINING = _only(lambda c: c.train, "there is no [train]")
_LORA = _only(lambda c: c.train and c.train.weights == "lora", 'train.weights is not "lora"')
_TRUNCATED = _only(
    lambda c: c.train and c.train.importance == "truncated", 'train.importance is not "truncated"'
)
_CLIPPED = _only(lambda c: c.train and c.train.loss != "cispo", "cispo clips only by clip_high")
_DYNAMIC_ROLLOUTS = _only(lambda c: c.data.dynamic_rollouts, "data.dynamic_rollouts is off")
_EVALUATING = _only(lambda c: c.eval.episodes != 0, "eval.episodes is 0")
_LOCAL_TEACHER = _only(lambda c: c.teacher and not c.teacher.urls, "teacher.urls is set")
_REMOTE_TEACHER = _only(lambda c: c.teacher and c.teacher.urls, "teacher.urls is not set")
_REWARDED = _only(lambda c: not c.teacher or c.teacher.reward_weight, "teacher.reward_weight is 0")
_REWARD_FUNCTION = _only(lambda c: c.reward.episode or c.reward.group, "[reward] names no function")
_DOCKER = _only(lambda c: c.osworld.docker, "osworld.docker is off")
_ONE_PROCESS = "the learner has one process"

CONDITIONS: dict[str, tuple[Condition, ...]] = {
    "tasks.generator": (_only(lambda c: not c.tasks.file, "tasks.file takes its place"),),
    "tasks.root": (_ANY_ENV,),
    "env.urls": (_ANY_ENV,),
    "env.token": (_ANY_ENV,),
    "env.max_starting": (_unless(lambda c: declared(c, "env").limits_starts, _ANY_ENV),),
    "env.settle_after_reset": (_ANY_ENV,),
    "env.settle_after_action": (_ANY_ENV,),
    "env.timeout": (_unless(lambda c: not c.uses_gateway, _OWN_REWARD),),
    # With screenshots, these two also say how many images the model servers must take.
    "env.observe": (_unless(lambda c: c.uses_screenshots, _ANY_ENV),),
    "agent.max_images": (_unless(lambda c: c.uses_screenshots, _ANY_AGENT),),
    "env.browser": (_ENV,),
    "env.reload": (_ENV,),
    "env.options": (_unless(lambda c: declared(c, "env").options, _ANY_ENV),),
    "osworld.boot_timeout": (_ENV,),
    "osworld.python": (_ENV,),
    "osworld.cache": (_ENV,),
    "osworld.image": (_DOCKER,),
    "osworld.disk": (_DOCKER,),
    "agent.timeout": (_OWN_AGENT,),
    "agent.reward_process": (_OWN_REWARD,),
    "agent.spent_reward": (_OWN_AGENT, _NO_CHAT),
    "agent.drop_images": (_ANY_AGENT,),
    "agent.max_texts": (_AGENT,),
    "agent.language": (_AGENT,),
    "agent.offer_call_user": (_AGENT,),
    "agent.page_text": (_AGENT,),
    "agent.click_by": (_AGENT,),
    "agent.allow_shell": (
        _only(lambda c: declared(c, "agent").shell, "the agent gives no shell commands"),
        _only(lambda c: declared(c, "env").shell, "the environment offers no shell"),
    ),
    "policy.family": (_TORCH,),
    "policy.api_key": (_REMOTE,),
    "policy.tensor_parallel": (_FLEET,),
    "policy.vllm": (_FLEET,),
    "policy.vllm_args": (_FLEET,),
    "policy.start_timeout": (_FLEET,),
    "policy.max_pixels": (_IMAGES,),
    "policy.processor": (_IMAGES, _OWN_MODEL),
    "policy.tool_parser": (_OWN_AGENT, _NO_CHAT),
    "policy.device": (_EMBEDDED,),
    "rollout.max_steps": (_NO_CHAT,),
    "reward.group": (_TRAINING,),
    "reward.timeout": (_REWARD_FUNCTION,),
    "reward.options": (_REWARD_FUNCTION,),
    "judge.max_images": (_IMAGES,),
    "warmup.solver_episodes": (
        _only(lambda c: c.warmup and c.warmup.solver, "warmup.solver is not set"),
    ),
    "teacher.api_key": (_REMOTE_TEACHER,),
    "teacher.device": (_LOCAL_TEACHER,),
    "teacher.max_concurrent": (_REMOTE_TEACHER,),
    "train.advantage": (_REWARDED,),
    "train.vision": (_IMAGES,),
    "train.lora_rank": (_LORA,),
    "train.lora_alpha": (_LORA,),
    "train.lora_targets": (_LORA,),
    "train.shard": (_only(lambda c: c.train and c.train.has_several_processes, _ONE_PROCESS),),
    "train.image_cache_gib": (_IMAGES,),
    "train.importance_cap": (_TRUNCATED,),
    "train.clip_low": (_CLIPPED,),
    "train.dual_clip": (_CLIPPED,),
    "data.revisit": (_only(lambda c: c.data.sampler == "frontier", "data.sampler is another"),),
    "data.easy_above": (_DYNAMIC_ROLLOUTS,),
    "data.min_group_size": (_DYNAMIC_ROLLOUTS,),
    "data.step_margin": (_only(lambda c: c.data.dynamic_steps, "data.dynamic_steps is off"),),
    # A run that only collects still spares the pool's successes when it prunes.
    "data.pool": (_unless(lambda c: c.store.keep_gib, _TRAINING),),
    "data.pool_from": (_TRAINING,),
    "data.pool_per_update": (_TRAINING, _only(lambda c: c.data.pool, "data.pool is off")),
    "data.entropy_share": (_TRAINING,),
    "data.drop_no_signal": (_TRAINING,),
    "eval.repeats": (_EVALUATING,),
    "eval.temperature": (_EVALUATING,),
    "eval.every": (_TRAINING, _EVALUATING),
    "eval.split_seed": (_only(lambda c: c.eval.held_out, "eval.held_out is not set"),),
}
"""The settings that have an effect only if all of their conditions hold."""

UNCONDITIONAL = {
    "run": "dir seed backend outage_timeout",
    "tasks": "names file",
    "env": "kind max_concurrent",
    "osworld": "upstream_rules docker",
    "agent": "kind command reward options",
    "policy": "model builder urls gpus template max_concurrent max_tokens temperature timeout",
    "rollout": "group_size passes max_attempts success_at",
    "reward": "episode",
    "judge": (
        "model url api_key rubric rubric_file max_score weight score_weight max_tokens options "
        "max_attempts max_concurrent timeout"
    ),
    "store": "url keep_gib",
    "warmup": "data generator solver epochs batch_size learning_rate lr_schedule save_every",
    "teacher": "model urls weight reward_weight timeout",
    "train": (
        "weights learning_rate weight_decay groups_per_update max_samples optimizer_steps "
        "max_staleness max_updates loss average importance clip_high entropy_bonus "
        "kl max_grad_norm max_length micro_batch_tokens gradient_checkpointing compile dtype "
        "device gpus torchrun_args keep_checkpoints timeout options lr_schedule lr_warmup "
        "update_tokens"
    ),
    "data": "sampler weights filter dynamic_rollouts dynamic_steps",
    "eval": "episodes file held_out",
    "metrics": "tensorboard wandb",
    "plan": (
        "max_vms boot setup generate act score stop update publish spread steps server_calls "
        "signal card share_of_peak"
    ),
}
"""The other settings, by section. Some command always follows each, or the config is refused."""


def unread_settings(config: Config) -> list[str]:
    """Return a warning for each reason why settings have no effect. It may import a plug-in."""
    parts = [declared(config, "env"), declared(config, "agent")]
    read = {key for part in parts for key in part.reads or ()}
    defaulted = {key for part in parts for key in part.defaults} - set(config.origin.written)
    by_reason: dict[str, list[str]] = {}
    for key, conditions in CONDITIONS.items():
        if key in read or key in defaulted or not _is_set(config, key):
            continue
        reasons = filter(None, (condition(config) for condition in conditions))
        if reason := next(reasons, None):
            by_reason.setdefault(reason, []).append(key)
    return [_warning(config, keys, reason) for reason, keys in by_reason.items()]


def is_never_read(config: Config, key: str) -> bool:
    """Tell whether the config's kinds, which no resume can change, rule out any effect."""
    if not (config.uses_gateway or (is_built_in(config, "env") and is_built_in(config, "agent"))):
        return False  # a plug-in may read more than it declares
    conditions = _BY_KIND.intersection(CONDITIONS.get(key, ()))
    if not any(condition(config) for condition in conditions):
        return False
    parts = [declared(config, "env"), declared(config, "agent")]
    return not any(key in (part.reads or ()) for part in parts)


def _is_set(config: Config, key: str) -> bool:
    """A default that is written out counts too, unless it is empty or off."""
    section, name = key.split(".")
    settings = getattr(config, section)
    if settings is None:
        return False
    value: Any = getattr(settings, name)
    if key in config.origin.written and value:
        return True
    default = default_of(FIELDS[section][name])
    # `load_config` resolves a default path, so it differs without having been set.
    return value != default and not isinstance(default, Path)


def _warning(config: Config, keys: list[str], reason: str) -> str:
    place = config.origin.file or "config"
    if len(keys) == 1:
        return f"{place}: {keys[0]} has no effect, since {reason}."
    return f"{place}: {', '.join(keys[:-1])} and {keys[-1]} have no effect, since {reason}."
