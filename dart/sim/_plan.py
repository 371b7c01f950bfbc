"""`dart plan`: which layouts are worth simulating, and which of them is best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec

from dart.config import Config, ConfigError
from dart.config._gpus import gpus_in_turns
from dart.sim._estimate import Estimate
from dart.sim._forecast import Forecast, Layout, bounds_starts, forecast, limits
from dart.sim._inputs import Input, episode_lengths, gather
from dart.sim._measure import measure
from dart.sim._scenario import Workload

_MAX_VMS = 1024
_MAX_QUEUE = 20_000
_HEADROOM = 1.2
_AS_GOOD = 0.96


def plan(config: Config, earlier: Path | None) -> tuple[list[Input], Iterator[Forecast]]:
    """The inputs that were assumed, and a forecast for each layout, the config's own first."""
    config = _with_groups_that_fit(config, earlier)
    workload, inputs = gather(config, anyio.run(measure, earlier, config) if earlier else {})
    if problem := _size_problem(config, workload):
        raise ConfigError(f"{config.origin.file}: is too large to simulate. {problem}")
    return inputs, _forecasts(config, workload)


def best(forecasts: Sequence[Forecast]) -> Forecast:
    """Of those that fit and are about the fastest, the fastest with the fewest VMs."""
    forecasts = [one for one in forecasts if one.fits] or forecasts
    good = [one for one in forecasts if _rate(one) >= _AS_GOOD * max(map(_rate, forecasts))]
    return min(good, key=lambda one: (one.vms, -_rate(one)))


def compare_splits(config: Config) -> list[Forecast]:
    """Forecasts with the config's VMs: for its own split, and for any that could be the best.

    It is empty unless the times follow from the model's sizes.
    """
    config = _with_groups_that_fit(config, None)
    workload, _ = gather(config, {})
    if not (workload.learner_bytes and config.policy.gpus) or _size_problem(config, workload):
        return []
    own, *others = _splits(config)
    forecasts = [forecast(config, workload, own)]
    ceilings = {one: 3600 * min(limits(config, workload, one).values()) for one in others}
    for split in sorted(others, key=ceilings.__getitem__, reverse=True):
        leader = best(forecasts)
        if not leader.fits or ceilings[split] > _AS_GOOD * _rate(leader):
            forecasts.append(forecast(config, workload, split))
    return forecasts


def _with_groups_that_fit(config: Config, earlier: Path | None) -> Config:
    """Simulated steps have no tokens, so `train.update_tokens` becomes a number of groups."""
    train = config.train
    if not (train and train.update_tokens):
        return config
    measured = anyio.run(measure, earlier, config) if earlier else {}
    estimate = Estimate.of(config, episode_lengths(config, measured))
    if estimate is None:
        return config
    groups = min(max(int(train.update_tokens / estimate.group_tokens), 1), train.groups_per_update)
    train = msgspec.structs.replace(train, groups_per_update=groups)
    return msgspec.structs.replace(config, train=train)


def _size_problem(config: Config, workload: Workload) -> str:
    if config.env.max_concurrent > _MAX_VMS:
        return f"Lower env.max_concurrent to {_MAX_VMS}."
    queue = _most_under_way(config) / workload.signal
    if queue <= _MAX_QUEUE:
        return ""
    return (
        f"With a signal of {workload.signal:.2g}, {queue:.0f} episodes are played "
        f"for train.max_staleness + 1 updates, and the limit is {_MAX_QUEUE}. Raise "
        "plan.signal, or lower train.max_staleness or train.groups_per_update."
    )


def _rate(one: Forecast) -> float:
    return one.episodes_per_hour if one.trained_per_hour is None else one.trained_per_hour


def _most_under_way(config: Config) -> int:
    if not (train := config.train):
        return 0
    return (train.max_staleness + 1) * train.groups_per_update * config.rollout.group_size


def _forecasts(config: Config, workload: Workload) -> Iterator[Forecast]:
    most = config.plan.max_vms or min(4 * config.env.max_concurrent, _MAX_VMS)
    most = min(most, _most_under_way(config) or most)
    for split in _splits(config):
        found = {split.vms: forecast(config, workload, split)}
        yield found[split.vms]
        vms = min(_vms_to_feed(config, workload, split), most)
        before = 0.0
        while True:
            if vms not in found:
                found[vms] = forecast(config, workload, replace(split, vms=vms))
                yield found[vms]
            # Where sampling and training take turns, more VMs shorten sampling's turn.
            gained = before < _AS_GOOD * _rate(found[vms])
            before = _rate(found[vms])
            if not (gained and found[vms].bottleneck in ("staleness", "turns") and vms < most):
                break
            vms = min(2 * vms, most)


def _splits(config: Config) -> list[Layout]:
    policy = config.policy
    learners = len(config.train.gpus) if config.train else 0
    servers = len(policy.urls) or len(policy.gpus) // policy.tensor_parallel or 1
    shared = gpus_in_turns(config)
    own = Layout(config.env.max_concurrent, servers, learners, takes_turns=bool(shared))
    splits = [own]
    if policy.gpus and learners:
        total = len(policy.gpus) + learners - len(shared)
        splits += [
            Layout(own.vms, gpus // policy.tensor_parallel, total - gpus)
            for gpus in range(policy.tensor_parallel, total, policy.tensor_parallel)
        ]
    return list(dict.fromkeys(splits))


def _vms_to_feed(config: Config, workload: Workload, layout: Layout) -> int:
    """With these, something else is the bottleneck."""
    rates = limits(config, workload, layout)
    per_vm = rates.pop("VMs") / layout.vms
    if not bounds_starts(config):
        rates.pop("boots", None)
    return math.ceil(_HEADROOM * min(rates.values()) / per_vm)
