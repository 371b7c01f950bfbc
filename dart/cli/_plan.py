"""`dart plan`."""

import json
from pathlib import Path

import msgspec

from dart import sim
from dart.cli._exit import FINISHED
from dart.config import load_config, with_plugin_defaults
from dart.sim import Forecast, Input

_HEADINGS = ("VMs", "servers", "learner GPUs", "episodes/h", "trained/h")
_PARTS = {"VMs": "VM use", "model servers": "server use", "learner": "learner use"}
_UNITS = {"steps": "", "server_calls": "", "signal": ""}
_REMEDIES = {
    "VMs": "Only more VMs (env.max_concurrent) would speed it up.",
    "boots": "VMs wait for their turn to boot. Raise env.max_starting if the host can take it.",
    "model servers": "More GPUs for the policy, or shorter prompts, would speed it up.",
    "model slots": "Episodes wait though the servers have room. Raise policy.max_concurrent.",
    "learner": "More GPUs for the learner, or a lower train.max_samples, would speed it up.",
    "publishing": "Loading weights takes longest. Train an adapter, or larger batches.",
    "staleness": "Sampling and training wait for each other. Raise train.max_staleness.",
}


def plan(config_file: Path, overrides: list[str], earlier: Path | None, as_json: bool) -> int:
    config = with_plugin_defaults(load_config(config_file, overrides))
    inputs, coming = sim.plan(config, earlier)
    forecasts = []
    if not as_json:
        print(f"Mean figures, which [plan] or --from RUN_DIR change:\n{_inputs(inputs)}\n")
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


def _advice(one: Forecast) -> str:
    learner = f", {_count(one.learner_gpus, 'GPU')} for the learner" * bool(one.learner_gpus)
    layout = f"{_count(one.vms, 'VM')}, {_count(one.servers, 'model server')}{learner}"
    return f"{layout}. {_REMEDIES[one.bottleneck]}"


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
    return "  ".join([*(f"{c:>{w}}" for c, w in zip(cells, widths, strict=True)), one.bottleneck])


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"
