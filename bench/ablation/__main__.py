"""Trains a tiny model on 24 routes under each choice of data, and counts the episodes it needs.

Usage: python -m bench.ablation --out FOLDER [--seeds 0 1 2 3 4] [--only NAME...] [--table]

Each run's result is written to FOLDER as it comes, and is not measured again.
"""

import argparse
import shutil
import sys
from pathlib import Path

import anyio
import msgspec
import transformers

from bench.ablation._model import write_model
from bench.ablation._run import Result, measure
from bench.ablation._table import format_table

LEVEL = 0.7
BUDGET = 3000
"""Episodes after which a run is given up."""

_SAMPLER = ["sampler=frontier"]
_CHOICES = {
    "rollouts": ["dynamic_rollouts=true"],
    "steps": ["dynamic_steps=true"],
    "pool": ["pool=true"],
    "entropy": ["entropy_share=0.8"],
}
_FOUR = [setting for settings in _CHOICES.values() for setting in settings]
SET_UPS = {
    "defaults": [],
    "frontier": _SAMPLER,
    "four": _FOUR,
    "four+frontier": [*_FOUR, *_SAMPLER],
    **_CHOICES,
}


def result_file(out: Path, name: str, seed: int) -> Path:
    return out / f"{name}-{seed}.json"


def run(out: Path, name: str, seed: int) -> None:
    """Every set-up of one seed starts from the same weights."""
    folder = out / f"{name}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)  # of a run that was cut off
    settings = [f"policy.model={write_model(out / f'model-{seed}', seed)}", f"run.seed={seed}"]
    settings += [f"data.{setting}" for setting in SET_UPS[name]]
    result = anyio.run(measure, folder, settings, LEVEL, BUDGET)
    result_file(out, name, seed).write_bytes(msgspec.json.encode(result))
    print(f"{name}, seed {seed}: {result.first_at(LEVEL, BUDGET) or 'never'}", file=sys.stderr)


def read_results(out: Path, name: str, seeds: list[int]) -> dict[int, Result]:
    files = {seed: result_file(out, name, seed) for seed in seeds}
    return {
        seed: msgspec.json.decode(file.read_bytes(), type=Result)
        for seed, file in files.items()
        if file.exists()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--only", nargs="+", choices=SET_UPS, default=list(SET_UPS))
    parser.add_argument("--table", action="store_true", help="only print the results so far")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    transformers.logging.disable_progress_bar()
    for seed in arguments.seeds:
        for name in arguments.only:
            if not (arguments.table or result_file(out, name, seed).exists()):
                run(out, name, seed)
    results = {name: read_results(out, name, arguments.seeds) for name in SET_UPS}
    print(format_table(results, LEVEL, BUDGET))


if __name__ == "__main__":
    main()
