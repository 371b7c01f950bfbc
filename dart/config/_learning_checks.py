"""Settings of training and evaluation that are wrong together."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from dart.config._code import names_code
from dart.config._gpus import leaves_room
from dart.config._learning import TrainConfig
from dart.config._problems import Conflict, suggest
from dart.config._schema import Config

# With these, vLLM samples from one distribution and reports another, or reports no logprobs.
_DISTORTING = re.compile(
    r"--logits.processors|--masked.token.ids|masked_token_ids|(raw|processed)_logits"
)
_SAMPLERS = ("shuffle", "frontier")
_BUILT_IN = {"loss": ("grpo", "gspo", "cispo"), "advantage": ("episode", "step", "dr_grpo", "rloo")}


def with_method_defaults(config: Config) -> Config:
    """Keep groups of equal rewards for a user's method, unless `data.drop_no_signal` is written.

    Such a group is useless only to dart's own advantage and loss, and a filter decides for itself.
    """
    if config.train is None or "data.drop_no_signal" in config.origin.written:
        return config
    if not config.data.drop_no_signal:
        return config
    if config.train.is_built_in and not (config.data.filter or config.teacher):
        return config
    return replace(config, data=replace(config.data, drop_no_signal=False))


def caps_samples(config: Config) -> bool:
    """Whether `train.max_samples` holds. Its default gives way to `train.update_tokens`."""
    train = config.train
    if train is None or not train.update_tokens or "train.max_samples" in config.origin.written:
        return True
    return train.max_samples != TrainConfig().max_samples


def learning_conflicts(config: Config) -> Iterator[Conflict]:
    """Each conflict's keys, and what is wrong with the first of them."""
    yield from _family(config)
    yield from _sampler_and_filter(config)
    if config.eval.file and config.eval.held_out:
        yield ("eval.held_out", "eval.file"), "and eval.file are both set. Keep one."
    if config.data.pool_from and not config.data.pool:
        yield ("data.pool_from", "data.pool"), "is set, and the pool is off. Add pool = true."
    if config.train:
        yield from _pool_sources(config)
        yield from _group_size(config, config.train)
        yield from _options(config, config.train)
        yield from _sampling(config)
        yield from _loss(config.train)
        yield from _schedule(config.train)
        yield from _vision(config.train)
        yield from _gpus(config, config.train)


def _family(config: Config) -> Iterator[Conflict]:
    family = config.policy.family
    if family and not names_code(family):
        yield ("policy.family",), 'must look like "package.module:Class". Correct it.'


def _sampler_and_filter(config: Config) -> Iterator[Conflict]:
    sampler = config.data.sampler
    if sampler not in _SAMPLERS and not names_code(sampler):
        advice = suggest(sampler, [*_SAMPLERS, "package.module:function"])
        yield ("data.sampler",), f"cannot be {sampler!r}. {advice}"
    for domain, weight in config.data.weights.items():
        if not 0 <= weight <= 1e9:
            yield ("data.weights",), f"gives {domain!r} the weight {weight}. Use 0 or more."
    if config.data.filter and not names_code(config.data.filter):
        yield ("data.filter",), 'must look like "package.module:function". Correct it.'
    if config.data.filter and not config.train:
        yield ("data.filter",), "is set, and without [train] no group is filtered. Add [train]."


def _pool_sources(config: Config) -> Iterator[Conflict]:
    for source in config.data.pool_from:
        if not source.is_dir():
            yield ("data.pool_from",), f"names {source}, which is not a folder. Correct it."
        elif source == config.run.dir:
            yield ("data.pool_from",), "names this run, whose successes it has anyway. Remove it."


def _group_size(config: Config, train: TrainConfig) -> Iterator[Conflict]:
    if config.rollout.group_size >= 2:
        return
    only_distils = config.teacher is not None and not config.teacher.reward_weight
    if not (names_code(train.advantage) or only_distils):
        yield ("rollout.group_size",), "must be at least 2: training compares a group's rewards."
    elif config.data.drop_no_signal:
        yield (
            ("data.drop_no_signal", "rollout.group_size"),
            "would drop every group, since rollout.group_size is 1. Remove it.",
        )


def _options(config: Config, train: TrainConfig) -> Iterator[Conflict]:
    readers = ("train.advantage", "train.loss", "data.sampler", "data.filter")
    has_own_code = not train.is_built_in or names_code(config.data.sampler) or config.data.filter
    if train.options and not has_own_code:
        yield (
            ("train.options", *readers),
            f"is set, and no function of yours could read it. Name one in {' or '.join(readers)}.",
        )


def _schedule(train: TrainConfig) -> Iterator[Conflict]:
    if train.lr_schedule == "constant":
        return
    if train.max_updates is None:
        yield ("train.lr_schedule",), "needs to know when the run ends. Set train.max_updates."
    elif train.lr_warmup >= train.max_updates:
        yield ("train.lr_warmup", "train.max_updates"), "leaves the rate no time to fall. Lower it."


def _sampling(config: Config) -> Iterator[Conflict]:
    if config.policy.temperature != 1:
        yield (
            ("policy.temperature",),
            "must be 1 for training, because servers report logprobs from before temperature. "
            "For evaluations, set eval.temperature.",
        )
    if found := _DISTORTING.search(" ".join(config.policy.vllm_args)):
        yield (
            ("policy.vllm_args",),
            f"holds {found[0]}, so the learner could not compute the logprobs of what was really "
            "sampled. Remove it.",
        )


def _loss(train: TrainConfig) -> Iterator[Conflict]:
    for key, built_in in _BUILT_IN.items():
        value = getattr(train, key)
        if value not in built_in and not names_code(value):
            advice = suggest(value, [*built_in, "package.module:function"])
            yield (f"train.{key}",), f"cannot be {value!r}. {advice}"
    if 0 < train.dual_clip <= 1:
        yield ("train.dual_clip",), "must be above 1, or 0 for no limit."


def _vision(train: TrainConfig) -> Iterator[Conflict]:
    if train.vision != "frozen" and train.weights == "lora":
        yield (
            ("train.vision", "train.weights"),
            "needs full weights, since servers apply an adapter only to the language model. "
            'Set train.weights = "full".',
        )


def _gpus(config: Config, train: TrainConfig) -> Iterator[Conflict]:
    if len(set(train.gpus)) < len(train.gpus):
        yield ("train.gpus",), "names a GPU twice. Keep one."
    if train.gpus and train.device not in ("auto", "cuda", "cpu"):
        yield ("train.device", "train.gpus"), "and train.gpus are both set. Keep one."
    if train.torchrun_args and not train.gpus:
        yield (
            ("train.gpus",),
            "is missing, and train.torchrun_args needs it. Name this node's GPUs.",
        )
    if train.shard is False and train.weights == "full":
        yield ("train.shard", "train.weights"), "can be false only for LoRA. Remove it."
    if train.gpus or train.device in ("cpu", "mps") or leaves_room(config.policy):
        return
    index = train.device.partition(":")[2]
    used = int(index) if index.isdigit() else 0
    if used in config.policy.gpus:
        yield (
            ("train.gpus", "policy.gpus"),
            f"must keep the learner off GPU {used}, which vLLM fills. Give each its own, or "
            f"write train.gpus = [{used}] to have the two take turns on it.",
        )
