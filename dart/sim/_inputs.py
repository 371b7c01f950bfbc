"""The figures behind a plan: as stated, or else as measured, or else as assumed."""

import statistics
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from dart.config import Config, ConfigError
from dart.sim._scenario import LogNormal, Workload

_TIMES = {
    "boot": 30,
    "setup": 30,
    "generate": 4,
    "act": 2,
    "score": 5,
    "stop": 2,
    "update": 600,
    "publish": 2,
}
_WITHOUT_VMS = {"boot": 1, "setup": 0.1, "act": 0.1, "score": 0.02, "stop": 0.1}
_CONSTANT = ("update", "publish")


class Input(Struct, frozen=True):
    name: str
    mean: float
    source: Literal["stated", "measured", "at least", "assumed"]


def gather(config: Config, measured: Mapping[str, Any]) -> tuple[Workload, list[Input]]:
    plan, limit = config.plan, config.rollout.max_steps
    if plan.steps and not (len(plan.steps) == 2 and plan.steps[0] <= plan.steps[1]):
        raise ConfigError(
            f"{config.origin.file}: plan.steps must be the fewest and the most, such as [5, 30]."
        )

    def times(name: str, median: float | None) -> LogNormal | None:
        return None if median is None else LogNormal(median, plan.spread * (name not in _CONSTANT))

    stated: dict[str, Any] = {name: times(name, getattr(plan, name)) for name in _TIMES}
    stated |= {"server_calls": plan.server_calls, "signal": plan.signal}
    stated["steps"] = range(plan.steps[0], plan.steps[1] + 1) if plan.steps else None
    medians = _TIMES | ({} if config.env.kind == "osworld" else _WITHOUT_VMS)
    assumed: dict[str, Any] = {name: times(name, median) for name, median in medians.items()}
    assumed |= {"steps": range(min(5, limit), limit + 1), "server_calls": 4, "signal": 1}
    values, inputs = {}, []
    for name, default in assumed.items():
        options: Any = {"stated": stated[name], "measured": measured.get(name), "assumed": default}
        source, value = next(pair for pair in options.items() if pair[1] is not None)
        if name == "steps":
            value = [min(steps, limit) for steps in value]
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
