"""`dart plan`."""

import json
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from dart import app, sim
from dart.cli._exit import FINISHED
from dart.config import Config, load_config, with_plugin_defaults
from dart.sim import Forecast, Input

_HEADINGS = ("VMs", "servers", "learner GPUs", "episodes/h", "trained/h")
_PARTS = {"VMs": "VM use", "model servers": "server use", "learner": "learner use"}
_UNITS = {"steps": "", "server_calls": "", "signal": ""}
_REMEDIES = {
    "VMs": "Only more VMs (env.max_concurrent) would speed it up.",
    "boots": "VMs wait for their turn to boot. Raise env.max_starting if the host can take it.",
    "model servers": "More GPUs for the policy, or shorter prompts, would speed it up.",
    "model slots": "Episodes wait though the servers have room. Raise policy.max_concurrent.",
    "learner": "More GPUs for the learner, or fewer tokens for each step, would speed it up.",
    "publishing": "Loading weights takes longest. Train an adapter, or larger batches.",
    "staleness": "Sampling and training wait for each other. Raise train.max_staleness.",
    "turns": "Sampling and training take turns. Only more GPUs would speed it up much.",
}
_TOO_LARGE = "The learner would not fit these cards. See docs/gpus.md."
_ABOUT_AS_FAST = 0.96


def plan(config_file: Path, overrides: list[str], earlier: Path | None, as_json: bool) -> int:
    config = _with_local_card(with_plugin_defaults(load_config(config_file, overrides)))
    inputs, coming = sim.plan(config, earlier)
    forecasts = []
    if not as_json:
        print(f"Mean figures, which [plan] or --from RUN_DIR change:\n{_inputs(inputs)}\n")
        if any(one.source == "estimated" for one in inputs):
            print(f"Estimates are for {_hardware(config)}.")
        update = next((one.mean for one in inputs if one.name == "update"), 0)
        if config.train and update > config.train.timeout / 2:
            print(f"Raise train.timeout: a longer update would pass {config.train.timeout:g} s.")
        if config.warmup:
            print("The plan is for reinforcement learning, and leaves the warm-up out.")
        print("Simulated, with the config's own layout first:")
        print("  ".join([*_HEADINGS, *_PARTS.values(), "bottleneck"]), flush=True)
    for forecast in coming:
        forecasts.append(forecast)
        if not as_json:
            print(_row(forecast), flush=True)
    best = sim.best(forecasts)
    own = config.env.max_concurrent
    at_hand = sim.best([one for one in forecasts if one.vms <= own])
    if as_json:
        found = {"inputs": inputs, "layouts": forecasts, "best": best, "best_at_hand": at_hand}
        print(json.dumps(msgspec.to_builtins(found), indent=2))
        return FINISHED
    print(f"\nBest: {_advice(best)}")
    if at_hand != best:
        print(f"Best with at most {_count(own, 'VM')}: {_advice(at_hand)}")
    return FINISHED


def split_finding(config: Config) -> app.Finding | None:
    """For `dart doctor`: whether another split of the config's GPUs would idle less."""
    config = _with_local_card(with_plugin_defaults(config))
    forecasts = sim.compare_splits(config)
    if not forecasts:
        return None
    own = forecasts[0]
    best = sim.best(forecasts)
    basis = f"Simulated for {_hardware(config)}; see `dart plan`."
    assert own.trained_per_hour is not None and best.trained_per_hour is not None
    if own.fits == best.fits and own.trained_per_hour >= _ABOUT_AS_FAST * best.trained_per_hour:
        return app.Finding("split", f"none is faster than this one, {_busy(own)}. {basis}")
    gain = f"{best.trained_per_hour:.0f} episodes an hour, and this one {own.trained_per_hour:.0f}"
    if not own.fits and best.fits:
        gain = f"{best.trained_per_hour:.0f} episodes an hour, and fit in memory"
    return app.Finding("split", f"{_split(best)} would train {gain}. {basis}", warning=True)


def _with_local_card(config: Config) -> Config:
    if config.plan.card:
        return config
    card = anyio.run(app.local_card)
    return replace(config, plan=replace(config.plan, card=card))


def _hardware(config: Config) -> str:
    card = config.plan.card or sim.USUAL_CARD
    learner = f" and a learner at {config.plan.share_of_peak:.0%} of its peak"
    return f'plan.card = "{card}"{learner if config.train else ""}'


def _busy(one: Forecast) -> str:
    servers = one.use["model servers"]
    return f"whose servers work {servers:.0%} of the time and its learner {one.use['learner']:.0%}"


def _split(one: Forecast) -> str:
    split = _count(one.servers, "model server")
    if one.learner_gpus:
        split += f", {_count(one.learner_gpus, 'GPU')} for the learner"
    return f"{split}, in turns" if one.takes_turns else split


def _advice(one: Forecast) -> str:
    remedy = _REMEDIES[one.bottleneck] if one.fits else _TOO_LARGE
    return f"{_count(one.vms, 'VM')}, {_split(one)}. {remedy}"


def _inputs(inputs: list[Input]) -> str:
    lines = []
    for source in dict.fromkeys(one.source for one in inputs):
        figures = ", ".join(
            f"{one.name} {float(f'{one.mean:.3g}'):g}{_UNITS.get(one.name, ' s')}"
            for one in inputs
            if one.source == source
        )
        why = " (no server was full, so state it if you know it)" * (source == "at least")
        lines.append(f"  {source:<10}{figures}{why}")
    return "\n".join(lines)


def _row(one: Forecast) -> str:
    trained = "-" if one.trained_per_hour is None else round(one.trained_per_hour)
    cells = [one.vms, one.servers, one.learner_gpus or "-", round(one.episodes_per_hour), trained]
    cells += [f"{one.use[part]:.0%}" if part in one.use else "-" for part in _PARTS]
    widths = map(len, [*_HEADINGS, *_PARTS.values()])
    padded = [f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=True)]
    row = "  ".join([*padded, one.bottleneck])
    if one.learner_gib:
        row += f"; the learner needs {one.learner_gib:.0f} GiB a card"
    return row if one.fits else f"{row}, which is too much"


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"
