"""The figures behind a plan: as stated, or else as measured, estimated or assumed."""

import statistics
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from dart.config import Config, ConfigError, needs_of
from dart.config._gpus import learner_gpus
from dart.sim._estimate import Estimate
from dart.sim._scenario import LogNormal, Workload

_TIMES: dict[str, float] = {
    "boot": 1,
    "setup": 0.1,
    "generate": 4,
    "act": 0.1,
    "score": 0.02,
    "stop": 0.1,
    "update": 600,
    "publish": 2,
}
"""Median seconds, unless the environment declares its `typical_times`."""
_CONSTANT = ("update", "publish")


class Input(Struct, frozen=True):
    """One figure of a plan, and where it came from."""

    name: str
    mean: float
    source: Literal["stated", "measured", "at least", "estimated", "assumed"]


def gather(config: Config, measured: Mapping[str, Any]) -> tuple[Workload, list[Input]]:
    """Return the workload to simulate, and where each of its figures came from."""
    plan = config.plan
    lengths = episode_lengths(config, measured)

    def times(name: str, median: float | None) -> LogNormal | None:
        if median is None:
            return None
        return LogNormal(median, 0 if name in _CONSTANT else plan.spread)

    stated: dict[str, Any] = {name: times(name, getattr(plan, name)) for name in _TIMES}
    stated |= {"server_calls": plan.server_calls, "signal": plan.signal}
    stated["steps"] = plan.steps or None
    medians = {**_TIMES, **needs_of(config).typical_times}
    assumed: dict[str, Any] = {name: times(name, median) for name, median in medians.items()}
    assumed |= {"steps": lengths, "server_calls": 4, "signal": 1}
    knows_calls = any(stated[name] or measured.get(name) for name in ("generate", "server_calls"))
    estimated = _estimated(config, lengths, knows_calls=knows_calls)
    values = {name: estimated[name] for name in estimated.keys() - assumed.keys()}
    inputs = []
    for name, default in assumed.items():
        options: Any = {
            "stated": stated[name],
            "measured": measured.get(name),
            "estimated": estimated.get(name),
            "assumed": default,
        }
        source, value = next(pair for pair in options.items() if pair[1] is not None)
        if name == "steps":
            value = lengths
        elif (name, source) == ("server_calls", "measured") and measured.get("never_full"):
            source = "at least"
        values[name] = value
        mean = statistics.fmean(value) if name == "steps" else getattr(value, "mean", value)
        if config.train or name not in (*_CONSTANT, "signal"):
            inputs.append(Input(name, mean, source))
    if not values["signal"] and config.train and config.data.drop_no_signal:
        raise ConfigError(
            "No group of the earlier run has unequal rewards, so nothing would be trained on. "
            "To plan all the same, state plan.signal."
        )
    values["signal"] = values["signal"] or 1
    return Workload(**values), inputs


def episode_lengths(config: Config, measured: Mapping[str, Any]) -> list[int]:
    """Numbers of steps, each as likely as the others."""
    stated = config.plan.steps
    if stated and not (len(stated) == 2 and stated[0] <= stated[1]):
        raise ConfigError(
            f"{config.origin.file}: plan.steps must be the fewest and the most, such as [5, 30]."
        )
    limit = config.rollout.max_steps
    lengths = range(stated[0], stated[1] + 1) if stated else measured.get("steps")
    return [min(steps, limit) for steps in lengths or range(min(5, limit), limit + 1)]


def _estimated(config: Config, lengths: list[int], *, knows_calls: bool) -> dict[str, Any]:
    """The fields of a `Workload` that follow from the model's sizes and the card."""
    estimate = Estimate.of(config, lengths)
    if estimate is None:
        return {}

    def serving(episodes: float) -> tuple[LogNormal, int]:
        seconds, calls = estimate.serving(episodes)
        return LogNormal.with_mean(seconds, config.plan.spread), calls

    found: dict[str, Any] = {"card_bytes": estimate.card.memory}
    if config.policy.gpus and not knows_calls:
        servers = len(config.policy.gpus) // config.policy.tensor_parallel
        found["generate"], found["server_calls"] = serving(config.env.max_concurrent / servers)
        found["serving"] = serving
    if learner_gpus(config):
        found["update"] = LogNormal(estimate.update_seconds())
        found["learner_bytes"] = estimate.learner_bytes
    return found
