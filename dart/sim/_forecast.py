"""Simulates one layout of GPUs and VMs, until its throughput is steady."""

import math
import statistics
from dataclasses import dataclass, replace

import msgspec
from msgspec import Struct

from dart.actors import Fault
from dart.config import Config, needs_of
from dart.sim._scenario import Duration, Observed, Scenario, Workload
from dart.sim._simulation import play
from dart.sim._state import SimulationState
from dart.sizing import GIB, fits

_NEVER = 1e9
_EPISODES = 300
_UPDATES = 4
_FULL = 0.75


@dataclass(frozen=True)
class Layout:
    """How many VMs, model servers and GPUs for the learner a run has."""

    vms: int
    servers: int
    learner_gpus: int
    takes_turns: bool = False
    """Whether the servers and the learner have the same GPUs."""


class Forecast(Struct, frozen=True, kw_only=True):
    """The steady throughput of one layout, and what limits it."""

    vms: int
    servers: int
    learner_gpus: int
    episodes_per_hour: float
    trained_per_hour: float | None
    """Less those that are stale or without signal. None for a run that only collects."""
    use: dict[str, float]
    """The share of its time that each kind of part works."""
    bottleneck: str
    takes_turns: bool = False
    learner_gib: float | None = None
    """The learner's estimated memory on each card, if the model's sizes are known."""
    fits: bool = True


def limits(config: Config, workload: Workload, layout: Layout) -> dict[str, float]:
    """The episodes per second that each kind of part would allow if it never waited."""
    workload = _in_layout(config, workload, layout)
    steps = statistics.fmean(workload.steps)
    rest = (workload.setup, workload.score, workload.stop)
    generating = steps * workload.generate.mean
    vm = workload.boot.mean + generating + steps * workload.act.mean + sum(d.mean for d in rest)
    demand = {"VMs": vm, "boots": workload.boot.mean}
    demand |= dict.fromkeys(["model servers", "model slots"], generating)
    if config.train:
        batch = config.train.groups_per_update * config.rollout.group_size
        demand["learner"] = workload.update.mean / batch * _kept(config, workload)
        demand["publishing"] = (
            workload.publish.mean * layout.servers / batch * _kept(config, workload)
        )
    seats = _seats(config, workload, layout)
    return {part: seats[part] / seconds for part, seconds in demand.items() if seconds}


def forecast(config: Config, workload: Workload, layout: Layout, effort: int = 1) -> Forecast:
    """Simulate one layout. The error falls with the square root of `effort`."""
    episodes = effort * max(_EPISODES, 5 * layout.vms)
    updates = 0
    filling = 0
    if config.train:
        batch = config.train.groups_per_update * config.rollout.group_size / _kept(config, workload)
        filling = config.train.max_staleness + 2  # updates until the queue has its lasting length
        updates = filling + max(effort * _UPDATES, math.ceil(episodes / batch))
        episodes = round(3 * (updates + filling) * batch)  # in case most are dropped as stale
    warm_up = 2 * layout.vms

    def enough(state: SimulationState) -> bool:
        return 0 < updates <= len(state.updates) or len(state.scored) > warm_up + episodes

    parts = limits(config, workload, layout)
    workload = _in_layout(config, workload, layout)
    scenario = Scenario(
        config=_simulated(config, layout),
        workload=workload,
        quota=layout.vms,
        seed=config.run.seed,
        time_limit=_NEVER,
    )
    verdict, state = play(scenario, enough=enough)
    for violation in verdict.violations:
        raise Fault(f"the simulation broke '{violation.invariant}': {violation.detail}")
    start = state.scored[min(warm_up, len(state.scored) // 2)]
    end = state.scored[-1]
    if len(state.updates) > filling:
        start = state.updates[filling - 1][0]
        end = state.updates[-1][0]
    hours = (end - start) / 3600
    seats = _seats(config, workload, layout)
    state.busy["model slots"] = state.busy["model servers"]
    use = {
        part: sum(max(min(b, end) - max(a, start), 0) for a, b in state.busy[part])
        / ((end - start) * seats[part])
        for part in parts
    }
    trained = sum(count for time, count in state.updates if start < time <= end)
    busiest = max(use, key=lambda part: round(use[part], 6))
    bottleneck = busiest
    if config.train and use[busiest] < _FULL:
        bottleneck = "turns" if layout.takes_turns else "staleness"
    needed = workload.learner_bytes(layout.learner_gpus) if workload.learner_bytes else None
    return Forecast(
        vms=layout.vms,
        servers=layout.servers,
        learner_gpus=layout.learner_gpus,
        episodes_per_hour=sum(start < time <= end for time in state.scored) / hours,
        trained_per_hour=trained / hours if config.train else None,
        use=use,
        bottleneck=bottleneck,
        takes_turns=layout.takes_turns,
        learner_gib=needed and round(needed / GIB, 1),
        fits=needed is None or fits(needed, workload.card_bytes),
    )


def _in_layout(config: Config, workload: Workload, layout: Layout) -> Workload:
    """The workload's times with this many GPUs for each part."""
    update = _update(config, workload, layout)
    workload = replace(workload, update=update, takes_turns=layout.takes_turns)
    if workload.serving is None:
        return workload
    generate, calls = workload.serving(layout.vms / layout.servers)
    return replace(workload, generate=generate, server_calls=calls)


def _seats(config: Config, workload: Workload, layout: Layout) -> dict[str, int]:
    return {
        "VMs": layout.vms,
        "boots": _max_starting(config, layout) * max(len(config.env.urls), 1),
        "model servers": layout.servers * workload.server_calls,
        "model slots": config.policy.max_concurrent,
        "learner": 1,
        "publishing": 1,
    }


def bounds_starts(config: Config) -> bool:
    """Tell whether `env.max_starting` limits how many environments start at once."""
    return needs_of(config).limits_starts


def _max_starting(config: Config, layout: Layout) -> int:
    return config.env.max_starting if bounds_starts(config) else layout.vms


def _kept(config: Config, workload: Workload) -> float:
    return workload.signal if config.data.drop_no_signal else 1


def _update(config: Config, workload: Workload, layout: Layout) -> Duration:
    """More GPUs are taken to share the work without loss."""
    stated = len(config.train.gpus) if config.train else 0
    if layout.learner_gpus == stated:
        return workload.update
    return Observed([workload.update.mean * stated / layout.learner_gpus])


def _simulated(config: Config, layout: Layout) -> Config:
    """Keeps only what bears on throughput."""
    settings = {
        "run": {"seed": config.run.seed},
        "tasks": {"names": [f"task-{number}" for number in range(10)]},
        "env": {
            "kind": "simulated",
            "urls": [f"http://vms-{number}" for number in range(max(len(config.env.urls), 1))],
            "token": "token",
            "max_concurrent": layout.vms,
            "max_starting": _max_starting(config, layout),
            "timeout": _NEVER,
        },
        "osworld": {"boot_timeout": _NEVER},
        "agent": {"max_images": 1},
        "policy": {
            "model": "simulated",
            "urls": [f"http://model-{number}" for number in range(layout.servers)],
            "max_concurrent": config.policy.max_concurrent,
            "timeout": _NEVER,
        },
        "rollout": {
            "group_size": config.rollout.group_size,
            "max_steps": config.rollout.max_steps,
            "passes": 10**9,
        },
        "data": {"drop_no_signal": config.data.drop_no_signal},
        "eval": {"episodes": 0},
    }
    if train := config.train:
        kept = ("weights", "groups_per_update", "max_staleness")
        settings["train"] = {name: getattr(train, name) for name in kept} | {"timeout": _NEVER}
    return msgspec.convert(settings, Config)
