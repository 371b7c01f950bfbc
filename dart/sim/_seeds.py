"""From one seed to a small run with its own shape and its own kinds of trouble."""

from dataclasses import replace
from random import Random
from typing import Any

import msgspec

from dart.config import Config
from dart.sim._scenario import LogNormal, Outage, Scenario, Trouble, Workload

CHANCES = {
    "kill": 0.003,
    "ctrl_c": 0.003,
    "slow_io": 0.1,
    "commit_unanswered": 0.05,
    "request_unanswered": 0.03,
    "answer_lost": 0.1,
    "html_error": 0.2,
    "abort": 0.3,
    "token_ids_short": 0.1,
    "reload_fails": 0.6,
    "boot_fails": 0.3,
    "start_unanswered": 0.03,
    "start_answer_lost": 0.1,
    "stop_dropped": 0.03,
    "vm_dies": 0.3,
    "vm_hangs": 0.05,
    "screenshot_cut": 0.1,
    "grader_raises": 0.4,
    "grader_hangs": 0.1,
    "grader_nan": 0.2,
    "learner_dies": 0.6,
    "learner_hangs": 0.2,
    "non_finite_gradient": 0.6,
}
"""The highest chance of each mishap."""
MACHINE_CHANCES = {"suspended": 0.15, "out_of_files": 0.4}
"""The same for the mishaps of dart's own machine, for which no task may be blamed."""
MODEL_OUTAGES = ("model_503", "model_hangs", "model_restarts")
EMULATOR_OUTAGES = ("emulator_down", "emulator_restarts", "quota_lowered")
LOCAL_OUTAGES = ("store_down", "disk_full")


def random_scenario(seed: int) -> Scenario:
    """The config, the latencies and the faults that `seed` stands for."""
    chance = Random(f"scenario {seed}")
    config = _config(chance, seed)

    def about(seconds: float) -> LogNormal:
        return LogNormal(seconds * chance.choice([0.2, 1]), 0.5)

    workload = Workload(
        boot=about(2),
        setup=about(1),
        generate=about(1),
        act=about(0.5),
        score=about(0.5),
        stop=about(0.5),
        update=about(6),
        publish=about(1),
        steps=[1, 1, 2, 3],
        server_calls=chance.randint(1, 4),
        signal=chance.choice([0, 0.6, 1, 1, 1, 1]),
    )
    return Scenario(
        config=config,
        workload=workload,
        quota=chance.randint(1, 5),
        seed=seed,
        trouble=_with_machine_trouble(_trouble(chance, config), seed),
        time_limit=10_000,
    )


def _config(chance: Random, seed: int) -> Config:
    def flip(share: float = 0.5) -> bool:
        return chance.random() < share

    settings: dict[str, Any] = {
        "run": {"seed": seed, "outage_timeout": chance.choice([10, 60])},
        "tasks": {"names": [f"task-{number}" for number in range(chance.randint(2, 3))]},
        "env": {
            "kind": "simulated",
            "urls": [f"http://vms-{number}" for number in range(2 if flip(0.3) else 1)],
            "token": "token",
            "max_concurrent": chance.randint(1, 6),
            "max_starting": chance.randint(1, 3),
            "timeout": 20,
            "observe": "screenshot" if flip(0.25) else "text",
        },
        "osworld": {"boot_timeout": 30},
        "policy": {
            "model": "simulated",
            "urls": [f"http://model-{number}" for number in range(chance.randint(1, 3))],
            "max_concurrent": chance.randint(1, 6),
            "timeout": 20,
        },
        "rollout": {
            "group_size": chance.choice([2, 2, 3, 4]),
            "max_steps": chance.randint(2, 3),
            "passes": chance.choice([1, 1, 2, 2, 3]),
            "max_attempts": chance.randint(1, 4),
        },
    }
    if flip(0.85):
        settings["train"] = {
            "weights": "full" if flip(0.35) else "lora",
            "groups_per_update": chance.choice([1, 1, 2, 3]),
            "max_staleness": chance.randint(0, 2),
            "max_updates": 2 if flip(0.2) else None,
            "keep_checkpoints": 2,
            "timeout": 60,
        }
        settings["eval"] = {"episodes": chance.choice([0, 2]), "every": chance.randint(1, 4)}
        choices = ("dynamic_rollouts", "dynamic_steps", "pool", "drop_no_signal")
        settings["data"] = {name: flip(0.4) for name in choices}
    settings["data"] = settings.get("data", {}) | _plugins(seed, trains="train" in settings)
    return msgspec.convert(settings, Config)


def _plugins(seed: int, *, trains: bool) -> dict[str, str]:
    chance = Random(f"plug-ins {seed}")
    plugins = {}
    if chance.random() < 0.25:
        plugins["sampler"] = "dart.sim._method:any_task"
    if trains and chance.random() < 0.25:
        plugins["filter"] = "dart.sim._method:has_a_success"
    return plugins


def _with_machine_trouble(trouble: Trouble, seed: int) -> Trouble:
    """A few seeds have no other kind, so that every fault in them is known to be the machine's."""
    chance = Random(f"machine {seed}")
    chances = {name: highest * chance.random() for name, highest in MACHINE_CHANCES.items()}
    if chance.random() < 0.05:
        return Trouble(chances=chances, until=trouble.until)
    some = {name: drawn for name, drawn in chances.items() if chance.random() < 0.2}
    return replace(trouble, chances={**trouble.chances, **some})


def _trouble(chance: Random, config: Config) -> Trouble:
    """Each seed has only some kinds, since with all of them at once few runs would get far."""
    share = chance.choice([0.1, 0.25, 0.5])
    until = chance.uniform(30, 150)
    targets = [
        *(
            (kind, url.removeprefix("http://"))
            for kind in MODEL_OUTAGES
            for url in config.policy.urls
        ),
        *(
            (kind, url.removeprefix("http://"))
            for kind in EMULATOR_OUTAGES
            for url in config.env.urls
        ),
        *((kind, "") for kind in LOCAL_OUTAGES),
    ]
    outages = []
    for kind, target in chance.choices(targets, k=chance.randint(0, 4)):
        start = chance.uniform(0, 30)
        end = min(start + chance.choice([0.5, 5, 15, 80]), until)
        outages.append(Outage(kind, target, start, end))
    return Trouble(
        chances={
            name: highest * chance.random()
            for name, highest in CHANCES.items()
            if chance.random() < (0.5 if name in ("kill", "slow_io") else share)
        },
        outages=outages,
        broken_task="task-0" if chance.random() < 0.1 else "",
        until=until,
    )
