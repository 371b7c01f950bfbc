"""`dart plan`: which layouts are worth simulating, and which of them is best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from dart.config import Config, ConfigError
from dart.sim._forecast import Forecast, Layout, forecast, limits
from dart.sim._inputs import Input, gather
from dart.sim._measure import measure
from dart.sim._scenario import Workload

_MAX_VMS = 1024
_MAX_BATCH = 8192
_HEADROOM = 1.2
_AS_GOOD = 0.96


def plan(config: Config, earlier: Path | None) -> tuple[list[Input], Iterator[Forecast]]:
    """The config's own layout comes first."""
    workload, inputs = gather(config, anyio.run(measure, earlier, config) if earlier else {})
    batch = config.train.groups_per_update * config.rollout.group_size if config.train else 0
    if config.env.max_concurrent > _MAX_VMS or batch / workload.signal > _MAX_BATCH:
        raise ConfigError(
            f"{config.origin.file}: is too large to simulate. Lower env.max_concurrent to "
            f"{_MAX_VMS}, and the episodes played for one update to {_MAX_BATCH}."
        )
    return inputs, (forecast(config, workload, one) for one in _layouts(config, workload))


def best(forecasts: Sequence[Forecast]) -> Forecast:
    """Of those that are about the fastest, the one with the fewest VMs."""

    def rate(one: Forecast) -> float:
        return one.episodes_per_hour if one.trained_per_hour is None else one.trained_per_hour

    good = [one for one in forecasts if rate(one) >= _AS_GOOD * max(map(rate, forecasts))]
    return min(good, key=lambda one: one.vms)


def _layouts(config: Config, workload: Workload) -> list[Layout]:
    policy, learners = config.policy, len(config.train.gpus) if config.train else 0
    servers = len(policy.urls) or len(policy.gpus) // policy.tensor_parallel or 1
    splits = [own := Layout(config.env.max_concurrent, servers, learners)]
    if policy.gpus and learners:
        total = len(policy.gpus) + learners
        splits += [
            Layout(own.vms, gpus // policy.tensor_parallel, total - gpus)
            for gpus in range(policy.tensor_parallel, total, policy.tensor_parallel)
        ]
    fed = [replace(split, vms=_vms_to_feed(config, workload, split)) for split in splits]
    return list(dict.fromkeys(one for pair in zip(splits, fed, strict=True) for one in pair))


def _vms_to_feed(config: Config, workload: Workload, layout: Layout) -> int:
    """With these, something else is the bottleneck."""
    rates = limits(config, workload, layout)
    per_vm = rates.pop("VMs") / layout.vms
    if config.env.kind != "osworld":  # its starts have no bound of their own
        rates.pop("boots", None)
    return min(math.ceil(_HEADROOM * min(rates.values()) / per_vm), _MAX_VMS)
